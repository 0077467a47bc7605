"""A form: a draft's parts beside their schema, with what is typed into them and what their buttons do."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import cached_property

from pydantic import JsonValue, ValidationError

from planloom.errors import DecisionError
from planloom.runtime.approvals.edits import Fault, Place
from planloom.state.schemas import Schema
from planloom.web.forms.drafts import Draft, blank, draft_of
from planloom.web.forms.shapes import Shape, Slot


@dataclass
class Control:
    draft: Draft
    slot: Slot
    name: str = "f"  # in the page
    place: Place = ()  # in the value
    parent: "Control | None" = None
    errors: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, schema: Schema, value: JsonValue) -> "Control":
        return cls(draft_of(slot := Slot.of(schema), value), slot)

    @classmethod
    def empty(cls, schema: Schema) -> "Control":
        return cls(blank(slot := Slot.of(schema)), slot)

    @classmethod
    def from_saved(cls, schema: Schema, saved: str) -> "Control":
        try:
            return cls(Draft.model_validate_json(saved), Slot.of(schema))
        except ValidationError:
            raise DecisionError("This form is out of date or damaged. Open the request again.") from None

    @property
    def saved(self) -> str:
        """In ASCII, which a hidden field gives back unchanged."""
        return json.dumps(self.draft.model_dump(exclude_defaults=True), separators=(",", ":"))

    @property
    def shape(self) -> Shape:
        if self.draft.shape in range(len(self.slot.shapes)):
            return self.slot.shapes[self.draft.shape or 0]
        return Shape.of_type(
            {"choice": "boolean", "list": "array", "object": "object"}.get(self.draft.kind, "string")
        )

    @cached_property
    def parts(self) -> list["Control"]:
        made, index = [], 0
        for number, part in enumerate(self.draft.parts):
            step = index if self.draft.kind == "list" else part.key
            made.append(
                Control(part, self.shape.slot(step), f"{self.name}-{number}", (*self.place, step), self)
            )
            index += not part.is_left_out
        return made

    @property
    def label(self) -> str:
        if not self.parent:
            return "value"
        if self.parent.draft.kind == "list":
            return f"{self.slot.schema.get('title', 'item')} {int(self.name.rpartition('-')[2]) + 1}"
        return self.draft.key or "new field"

    @property
    def full_label(self) -> str:
        return (
            f"{self.parent.full_label} \u203a {self.label}"
            if self.parent and self.parent.parent
            else self.label
        )

    @property
    def is_optional(self) -> bool:
        if not self.parent:
            return False
        if isinstance(step := self.place[-1], int):
            return step >= self.parent.shape.fixed_length
        return step not in self.parent.shape.required

    @property
    def is_dropped(self) -> bool:
        """Whether the model sent a key that the tool does not read."""
        if not self.parent or self.parent.shape.schema.get("additionalProperties") is not False:
            return False
        shape = self.parent.shape
        return self.draft.key not in (*shape.keys, *shape.other_names) and not shape.takes_other_keys

    @property
    def may_be_the_default(self) -> bool:
        """Models write null for "left out", so an MCP server is not sent one that its schema refuses."""
        return (
            self.draft.kind == "null"
            and self.draft.shape is None
            and any(d is not None for d in self.slot.default)
        )

    @property
    def can_grow(self) -> bool:
        if self.draft.kind == "object":
            return self.shape.takes_other_keys
        count = sum(not part.is_left_out for part in self.draft.parts)
        return self.draft.kind == "list" and count < self.shape.schema.get("maxItems", count + 1)

    @property
    def other_shapes(self) -> dict[int, Shape]:
        return {number: shape for number, shape in enumerate(self.slot.shapes) if number != self.draft.shape}

    @property
    def options(self) -> dict[str, JsonValue]:
        """By the text that each sends."""
        return {json.dumps(option): option for option in self.shape.options}

    @property
    def is_a_date(self) -> bool:
        """A date picker would blank any other text."""
        with suppress(ValueError):
            text = self.draft.text
            return self.shape.schema.get("format") == "date" and (
                not text or str(date.fromisoformat(text)) == text
            )
        return False

    def walk(self) -> Iterator["Control"]:
        yield self
        for part in () if self.draft.is_left_out else self.parts:
            yield from part.walk()

    def value(self, *, with_defaults: bool = False) -> JsonValue:
        """Text that cannot be read stands as it is, and leaves an error at its control."""
        sent = [
            p for p in self.parts if not p.draft.is_left_out and (with_defaults or not p.draft.is_default)
        ]
        if self.draft.kind == "list":
            return [part.value(with_defaults=with_defaults) for part in sent]
        if self.draft.kind == "object":
            fields, keys = dict[str, JsonValue](), Counter(part.draft.key for part in sent)
            for part in sent:
                fields[part.draft.key] = part.value(with_defaults=with_defaults)
                if part.draft.has_typed_key and (not part.draft.key or keys[part.draft.key] > 1):
                    part.errors = ["Give this field a name of its own."]
            return fields
        try:
            return self.draft.read()
        except ValueError as error:
            self.errors = [str(error)]
            return self.draft.text

    def mark(self, faults: Iterable[Fault]) -> None:
        """Put each at its control, or the nearest above. Text that could not be read is fault enough."""
        controls = [c for c in self.walk() if not (c.draft.is_left_out and c.is_optional)]
        unread, by_place = {c.name for c in controls if c.errors}, {c.place: c for c in controls}
        for place, message in faults:
            depth = max(n for n in range(len(place) + 1) if place[:n] in by_place)
            if (control := by_place[place[:depth]]).name not in unread:
                control.errors.append(str(Fault(place[depth:], message)))

    def fill(self, form: Mapping[str, str]) -> None:
        for control in list(self.walk()):
            draft = control.draft
            if draft.has_typed_key:
                draft.key = form.get(f"{control.name}-key", draft.key)
            if (typed := form.get(control.name, draft.text)) != draft.text:
                draft.write(typed)
                control._mark_changed()
        self._forget_parts()

    def press(self, button: str) -> str:
        """Do what it says, and name the control that should then have the focus."""
        match button.split(":"), {control.name: control for control in self.walk()}:
            case [verb, name, *shape], controls if control := controls.get(name):
                control._mark_changed()
                focus = control._do(verb, *shape[:1])
            case _:
                raise DecisionError("That button is not part of this form.")
        self._forget_parts()
        return focus

    def _do(self, verb: str, shape: str = "") -> str:
        draft = self.draft
        if verb == "add":
            step = sum(not part.is_left_out for part in draft.parts) if draft.kind == "list" else ""
            draft.parts.append(blank(self.shape.slot(step)).model_copy(update={"has_typed_key": step == ""}))
            return f"{self.name}-{len(draft.parts) - 1}"
        draft.is_left_out = verb == "remove" and self.is_optional
        if verb == "use" and shape in map(str, self.other_shapes):
            self._take_shape(int(shape))
        elif verb == "include" and draft.kind == "unchosen" and len(self.slot.shapes) == 1:
            self._take_shape(0)
        return self.name

    def _take_shape(self, number: int) -> None:
        old, old_shape = self.draft.model_copy(update={"earlier": None}), self.shape
        new = self.draft.earlier if self.draft.earlier and self.draft.earlier.shape == number else None
        if not new:
            new = blank(self.slot, number)
            if {old.kind, new.kind} <= {"text", "number", "decimal"}:
                new.text = old.text
            shape, kept = self.slot.shapes[number], {part.key: part for part in old.parts if part.key}
            new.parts = [
                kept[part.key]
                if part.key in kept and old_shape.slot(part.key) == shape.slot(part.key)
                else part
                for part in new.parts
            ]
        for name in ("kind", "shape", "text", "parts", "given"):
            setattr(self.draft, name, getattr(new, name))
        self.draft.earlier = old

    def _mark_changed(self) -> None:
        self.draft.is_default = False
        if self.parent:
            self.parent._mark_changed()

    def _forget_parts(self) -> None:
        vars(self).pop("parts", None)

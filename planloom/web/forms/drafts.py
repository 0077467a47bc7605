"""A value that is being edited. It holds text as typed, so it may not be readable yet."""

import json
import math
from decimal import Decimal, InvalidOperation
from typing import Literal

from pydantic import BaseModel, JsonValue

from planloom.plumbing.data import escape_controls, plain
from planloom.web.forms.shapes import Kind, Shape, Slot

MOST_DEPTH, MOST_CONTROLS = 12, 1000  # past these, a part is edited as JSON
_WIDEST_NUMBER = 400


class Draft(BaseModel):
    """What is taken out stays here, marked, so that it can be put back."""

    kind: Kind | Literal["json", "unchosen"]
    shape: int | None = None  # among its slot's; None for a value that fits none of them
    key: str = ""
    text: str = ""
    parts: list["Draft"] = []
    given: list[JsonValue] = []  # a number as it came, such as "5", until it is changed
    is_default: bool = False  # shown, but not sent until it is changed
    is_left_out: bool = False
    has_typed_key: bool = False
    earlier: "Draft | None" = None  # in the shape that it had before

    def read(self) -> JsonValue:
        """Of one with no parts. The message of its `ValueError` is for the person."""
        if self.given:
            return self.given[0]
        match self.kind:
            case "text":
                return self.text
            case "null":
                return None
            case "number":
                return _number(self.text)
            case "decimal":
                _exact_number(self.text)
                return self.text.strip()
            case "json" | "choice" if self.text.strip():
                return _json(self.text)
            case _:
                raise ValueError("Choose a value.")

    def write(self, typed: str) -> None:
        self.text, self.given = typed, []
        if self.kind == "text" and escape_controls(typed) != typed:
            self.kind, self.text = "json", as_json(typed)


def draft_of(slot: Slot, value: JsonValue, depth: int = 0) -> Draft:
    number = slot.closest(value)
    shape = Shape.of_value(value) if number is None else slot.shapes[number]
    draft = Draft(kind=shape.kind, shape=number)
    if shape.kind == "choice":
        draft.text = json.dumps(value)
    elif depth and isinstance(value, dict | list) and (depth > MOST_DEPTH or _size(value) > MOST_CONTROLS):
        draft.kind, draft.text = "json", as_json(value)
    elif isinstance(value, list):
        draft.parts = [draft_of(shape.slot(n), item, depth + 1) for n, item in enumerate(value)]
    elif isinstance(value, dict):
        renamed = {key: name for name, key in shape.other_names.items() if name in value and key not in value}
        for key in dict.fromkeys(renamed.get(key, key) for key in (*shape.keys, *shape.required, *value)):
            is_given = key in value
            part = (
                draft_of(shape.slot(key), value[key], depth + 1) if is_given else _absent(shape, key, depth)
            )
            part.key = key
            draft.parts.append(part)
    elif shape.kind == "text":
        draft.write(str(value))
    elif value is not None:
        draft.text = escape_controls(value).strip() if isinstance(value, str) else json.dumps(value)
        draft.given = [value]
    return draft


def blank(slot: Slot, number: int | None = None) -> Draft:
    """In this shape. Where there are several and none is named, the person must choose."""
    if number is None and len(slot.shapes) > 1:
        return Draft(kind="unchosen")
    shape = slot.shapes[number or 0]
    draft = Draft(kind=shape.kind, shape=number or 0)
    if shape.kind == "choice" and len(shape.options) == 1:
        draft.text = json.dumps(shape.options[0])
    elif shape.kind == "list":
        draft.parts = [_blank_part(shape.slot(n)) for n in range(shape.fixed_length)]
    elif shape.kind == "object":
        for key in dict.fromkeys([*shape.keys, *shape.required]):
            is_needed = key in shape.required or shape.slot(key).constant
            draft.parts.append(_blank_part(shape.slot(key)) if is_needed else _absent(shape, key, 0))
            draft.parts[-1].key = key
    return draft


def _blank_part(slot: Slot) -> Draft:
    """A schema that holds itself is opened one level at a time."""
    is_nested = any(shape.kind in ("object", "list") for shape in slot.shapes)
    return Draft(kind="unchosen") if is_nested and "$ref" in slot.schema else blank(slot)


def _absent(shape: Shape, key: str, depth: int) -> Draft:
    slot = shape.slot(key)
    if not slot.default:
        return Draft(kind="unchosen", is_left_out=True)
    return draft_of(slot, slot.default[0], depth + 1).model_copy(update={"is_default": True})


def _size(value: JsonValue) -> int:
    parts = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(_size, parts))


def as_json(value: JsonValue) -> str:
    """A text box would not give control characters back, so they are spelt out."""
    readable = json.dumps(value, indent=2, ensure_ascii=False)
    return readable if escape_controls(readable) == readable else json.dumps(value, indent=2)


def _json(text: str) -> JsonValue:
    try:
        value: JsonValue = plain(json.loads(text, parse_float=_number, parse_constant=_number))
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"This is not JSON: {error}.") from None
    return value


def _exact_number(text: str) -> Decimal:
    try:
        number = Decimal(text)
    except InvalidOperation:
        number = Decimal("NaN")
    if not number.is_finite() or abs(number.adjusted()) > _WIDEST_NUMBER:
        raise ValueError("Enter a number, such as 1250.5, with no commas or spaces.")
    return number


def _number(text: str) -> int | float:
    exact = _exact_number(text)
    if text.strip().lstrip("+-").isdecimal():
        return int(exact)
    if not math.isfinite(number := float(exact)) or Decimal(repr(number)) != exact:
        raise ValueError(f"This has more digits than a number can hold: it would be {number}.")
    return number

"""A request on its page, with what its reviewer has done so far.

An edit goes from its form to a difference, and only from there to a decision.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

from pydantic import JsonValue

from planloom.errors import DecisionError
from planloom.pages.layout import PlanLayout, plan_layout
from planloom.runtime.approvals.edits import value_faults
from planloom.runtime.approvals.requests import EditedAction, StoredRequest, untrusted_among
from planloom.state.plan import read_steps
from planloom.state.schemas import Schema
from planloom.web.forms.changes import Change, changes
from planloom.web.forms.controls import Control
from planloom.web.forms.drafts import Draft
from planloom.web.forms.numbered import numbered_edit
from planloom.web.forms.plans import plan_schema
from planloom.web.guard import LONGEST_BODY
from planloom.web.typed import RESTORE


@dataclass
class Review:
    stored: StoredRequest
    typed: Mapping[str, str]
    editor: Control | None = None  # of the arguments
    answer: Control | None = None
    is_confirming: bool = False
    focus: str = ""

    def __post_init__(self) -> None:
        schema = self.stored.terms.answer_schema
        if "answer" in self.stored.allowed and schema and schema != {"type": "string"}:
            refused = self.stored.refused_answer
            self.answer = Control.of(schema, refused.value) if refused else Control.empty(schema)

    @property
    def schema(self) -> Schema:
        stored = self.stored
        if stored.request.type == "plan_review":
            return plan_schema(stored.terms)
        is_the_same_tool = stored.shown.name == stored.request.name
        return (is_the_same_tool and stored.terms.args_schema) or {"type": "object"}

    @property
    def args(self) -> dict[str, Any]:
        """Those that the page's button would approve."""
        edited = self.editor.value() if self.editor and self.is_confirming else None
        return edited if isinstance(edited, dict) else self.stored.shown.args

    @property
    def shown(self) -> Control:
        return Control.of(self.schema, self.args)

    @property
    def untrusted_args(self) -> dict[str, str]:
        return untrusted_among(self.stored.request, self.args)

    @property
    def graph(self) -> PlanLayout | None:
        steps = self.stored.request.type == "plan_review" and self.args.get("steps") and read_steps(self.args)
        return plan_layout(steps) if steps else None

    @property
    def own_changes(self) -> list[Change]:
        return self._changes(self.stored.shown.args, self.args)

    @property
    def earlier_changes(self) -> list[Change]:
        """By the approver who edited it."""
        return self._changes(self.stored.request.args, self.stored.shown.args)

    @property
    def faulty(self) -> list[Control]:
        form = self.editor or self.answer
        return [control for control in form.walk() if control.errors] if form else []

    def start_editing(self) -> None:
        stored = self.stored
        if stored.status != "pending" or "edit" not in stored.allowed:
            return
        refused = stored.refused_edit and not stored.edit and stored.refused_edit.edited_action
        editor = Control.of(
            self.schema, refused.args if refused and refused.name == stored.shown.name else self.args
        )
        if 2 * len(quote(editor.saved)) > LONGEST_BODY:  # it is sent twice: as it was, and as typed
            raise DecisionError(
                "These arguments are too large for a form. Use `planloom inbox edit`, or the API."
            )
        self.editor = editor

    def read(self) -> dict[str, Any] | None:
        """The decision that was sent. None if the person is still at work on it."""
        kind, button, seen = self.typed.get("type"), self.typed.get("button", ""), self.typed.get("seen", "")
        if kind == "edit" and "draft" in self.typed:
            self.editor = self._form(self.schema)
        elif self.answer and "draft" in self.typed:
            self.answer = self._form(self.answer.slot.schema)
        if button == RESTORE:
            return None
        self.stored.require_pending()
        if button not in ("", "confirm") and (form := self.editor or self.answer):
            self.focus = "" if button == "back" else form.press(button)
            return None
        if not (seen.isdecimal() and len(seen) < 10):
            raise DecisionError("This form is out of date. Read the request again.")
        said = self._edit(self.editor, button) if self.editor else self._said(kind)
        return None if said is None else {"type": kind, "version": int(seen), **said}

    def _form(self, schema: Schema) -> Control:
        form = Control.from_saved(schema, self.typed.get("draft", ""))
        form.fill(self.typed)
        return form

    def _edit(self, editor: Control, button: str) -> dict[str, object] | None:
        if not isinstance(args := editor.value(), dict):
            raise DecisionError("The arguments must be named fields.")
        action = EditedAction(name=self.stored.shown.name, args=args)
        editor.mark(self.stored.edit_faults(action))
        if self.faulty:
            return None
        if not self._changes(self.stored.shown.args, args):
            raise DecisionError("Nothing is changed yet. To approve it as it stands, go back to the request.")
        self.is_confirming = True
        return {"edited_action": action} if button == "confirm" else None

    def _said(self, kind: str | None) -> dict[str, object] | None:
        if kind == "edit":
            args = numbered_edit(self.stored.terms.args_schema or {}, self.stored.shown.args, self.typed)
            return {"edited_action": EditedAction(name=self.stored.shown.name, args=args)}
        if kind == "answer" and self.answer and "draft" in self.typed:
            self.answer.mark(value_faults(self.answer.slot.schema, value := self.answer.value()))
            return None if self.faulty else {"value": value}
        text = self.typed.get("value" if kind == "answer" else "message", "")
        if kind in ("answer", "respond") and not text.strip():
            raise DecisionError("Your answer is empty. Write something, or reject the request.")
        return {"value": self._as_typed(text)} if kind == "answer" else {"message": text or None}

    def _as_typed(self, text: str) -> JsonValue:
        try:
            return Draft(kind="json" if self.typed.get("as") == "JSON" else "text", text=text).read()
        except ValueError as error:
            raise DecisionError(f"{error} Nothing was sent.") from None

    def _changes(self, before: JsonValue, after: JsonValue) -> list[Change]:
        old, new = (Control.of(self.schema, value).value(with_defaults=True) for value in (before, after))
        return changes(old, new)

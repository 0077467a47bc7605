"""A proposed tool call, and what came of it."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

UNKNOWN_OUTCOME = "unknown_outcome"


class Action(TypedDict):
    """One tool call. `id` is ours, and the same on every resume; `tool_call_id` is the model's."""

    id: str
    name: str
    args: dict[str, Any]
    tool_call_id: str
    reason: str
    continues: NotRequired[str]  # a halted child's namespace
    nth: NotRequired[int]  # its place among a program's calls
    shown_as: NotRequired[str]  # the id of the message that will hold its result


class Result(TypedDict):
    """A tool's return value as plain data, or for a failure `{"error", "type", "hint"}`."""

    ok: bool
    value: Any
    note: NotRequired[str]  # something the model must know besides, such as an edit by a person
    aside: NotRequired[str]  # the id of the stored whole, when `value` is only its head
    halted: NotRequired[str]  # the budget that ran out before a child could end
    found: NotRequired[list[str]]  # hidden tools that the model is shown from now on
    child_ns: NotRequired[str]  # where that child goes on from


def success(value: Any) -> Result:
    return {"ok": True, "value": value}


def failure(kind: str, error: str, hint: str) -> Result:
    return {"ok": False, "value": {"error": error, "type": kind, "hint": hint}}

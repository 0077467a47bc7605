"""What a run's tool calls gave, for whoever judges its answer or decides what to do next."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from pydantic import JsonValue

from planloom.plumbing.data import as_text, shorten
from planloom.state.messages import PERSON_REPLIED, Result, result_text

_ERROR = re.compile(
    r"\s*(?:error(?: \d{3}| (?:executing|calling|fetching|while|occurred)\b[^:\n]{0,80})?\s*(?::|- )"
    r'|\{\s*"error":\s*(?:"[^"]|\{"|true))',  # the head of a result that was too long to keep whole
    re.IGNORECASE,
)
_NOTHING = re.compile(
    r"\W*(?:null|not found|nothing(?: was)? found"
    r"|(?:no|0) (?:results?|match(?:es)?|hits)(?: were| was)?(?: found)?(?: for .{0,200})?)\W*",
    re.IGNORECASE,
)
# With any other key, a failed status may be that of a job or a payment that was looked up.
_ABOUT_AN_ERROR = {"status", "message", "code", "detail", "details", "reason"}
_AROUND_ERRORS = _ABOUT_AN_ERROR | {"errors", "warnings", "extensions", "meta", "request_id", "type", "title"}
_GOOD_IF_EMPTY = {"errors", "warnings", "failures", "failed"}
_ABOUT_A_SEARCH = {"query", "q", "ok", "success", "status", "message", "page", "limit", "per_page"}


@dataclass(frozen=True)
class Call:
    """`result` is a dict or a list if the tool returned one, and otherwise text.

    It is not `ok` if it failed, was rejected, returned an error, or a person replied in its place.
    """

    name: str
    args: dict[str, Any]
    result: JsonValue
    ok: bool

    @classmethod
    def of(cls, name: str, args: dict[str, Any], result: Result) -> "Call":
        return _read(name, args, result_text(result), result["ok"])


def calls_behind(record: Mapping[str, Any]) -> list[Call]:
    """Those that state keeps as plain data, under "calls"."""
    return [Call(**call) for call in record.get("calls", ())]


def calls_in(messages: Iterable[BaseMessage]) -> list[Call]:
    asked, calls = dict[str | None, ToolCall](), []
    for message in messages:
        if isinstance(message, AIMessage):
            asked |= {call["id"]: call for call in message.tool_calls}
        elif isinstance(message, ToolMessage) and (call := asked.get(message.tool_call_id)):
            calls.append(_read(call["name"], call["args"], str(message.text), message.status == "success"))
    return calls


def _read(name: str, args: dict[str, Any], text: str, has_run: bool) -> Call:
    value = as_data(text)
    has_failed = reports_an_error(value) or lists_errors(value)
    return Call(name, args, value, has_run and PERSON_REPLIED not in text and not has_failed)


def with_writes(calls: Sequence[Call], writes: Sequence[Call]) -> list[Call]:
    """The ledger also has a child's writes, and the arguments that ran after an approver's edit."""
    unlisted, merged, unmatched = list(writes), list(calls), list[int]()
    for at, call in enumerate(calls):
        if write := next((w for w in unlisted if replace(w, result=call.result) == call), None):
            unlisted.remove(write)
        elif call.ok:
            unmatched.append(at)
    for at in unmatched:
        if edited := next((w for w in unlisted if w.name == calls[at].name and w.ok), None):
            unlisted.remove(edited)
            merged[at] = replace(calls[at], args=edited.args)
    return merged + unlisted


def as_data(value: object) -> Any:
    """Tools often return JSON as text, and a note of ours may follow it."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        with suppress(ValueError, RecursionError):
            data, end = json.JSONDecoder().raw_decode(text := value.strip())
            if end == len(text) or text.startswith("\n\n[", end):
                return data
    return value


def reports_an_error(value: object) -> bool:
    """Whether a tool returned its failure, as many do in place of raising it."""
    if isinstance(value := as_data(value), dict):
        error = value.get("error") or value.get("Error")
        return (
            (bool(error) and not isinstance(error, float))  # which is a measurement
            or any(value.get(key) is False for key in ("ok", "success"))
            or any(value.get(key) is True for key in ("isError", "is_error"))
            or (value.get("status") in ("error", "failed", "failure") and value.keys() <= _ABOUT_AN_ERROR)
        )
    return isinstance(value, str) and bool(_ERROR.match(value))


def lists_errors(value: object) -> bool:
    """Errors and no data, as in GraphQL's `{"data": null, "errors": [...]}`."""
    value = as_data(value)
    if not (isinstance(value, dict) and isinstance(value.get("errors"), list | dict | str)):
        return False
    filled = {key for key, part in value.items() if (any(part.values()) if isinstance(part, dict) else part)}
    return "errors" in filled and filled <= _AROUND_ERRORS


def found_nothing(value: object) -> bool:
    """An empty list, alone or as in `{"query": "x", "results": [], "total": 0}`."""
    if isinstance(value := as_data(value), dict):
        empty = {key for key, part in value.items() if part == [] or _wraps_nothing(part)}
        filled = {key for key, part in value.items() if part} - empty
        return not value or (bool(empty - _GOOD_IF_EMPTY) and filled <= _ABOUT_A_SEARCH)
    return isinstance(value, list) and not value


def _wraps_nothing(part: object) -> bool:
    """As in `{"data": {"items": []}}`."""
    return isinstance(part, dict) and [] in part.values() and not any(part.values())


def gives_nothing(value: object) -> bool:
    """Nothing to use, as with `None`, `{"user": None}` or "Not found". A write may end so and have worked."""
    if isinstance(value := as_data(value), dict):
        return value.get("found") is False or all(part is None for part in value.values())
    if isinstance(value, str):
        return not value.strip() or bool(_NOTHING.fullmatch(value))
    return value is None


def listed(calls: Sequence[Call], characters: int) -> str:
    """For a model to read, within about this many characters."""
    each = max(characters // max(len(calls), 1), 200)
    lines = (
        f"- {call.name}({shorten(as_text(call.args), each // 2)}) "
        f"{'gave' if call.ok else 'FAILED'}: {shorten(as_text(call.result), each)}"
        for call in calls
    )
    return "\n".join(lines) or "(none)"

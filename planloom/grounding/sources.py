"""What an answer may rest on: what the user said, and the calls with their results."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Protocol

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from pydantic import JsonValue

from planloom.authoring import AgentState, PatternRun
from planloom.errors import ConfigError
from planloom.plumbing.data import plain
from planloom.state.messages import PERSON_REPLIED, conversation, is_note
from planloom.tools.tool import Tool

_FAILURE = re.compile(
    r"\W*(?:\w+ )?(?:error|failed|failure|rejected|declined|denied|refused|cannot|could not|unable|not found"
    r"|no (?:results?|match|such))",
    re.IGNORECASE,
)


class CallLike(Protocol):
    @property
    def name(self) -> str: ...
    @property
    def args(self) -> object: ...
    @property
    def result(self) -> object: ...
    @property
    def ok(self) -> bool: ...


@dataclass(frozen=True)
class Outcome:
    """A call as plain data. It has not `worked` if it raised, was rejected, or returned an error."""

    name: str
    args: JsonValue
    result: JsonValue
    worked: bool
    is_earlier: bool = False  # made in an earlier turn of the thread


@dataclass(frozen=True)
class Sources:
    said: list[str]  # by the user
    calls: list[Outcome]
    prompt: str = ""
    tools: dict[str, Tool[..., object]] = field(default_factory=dict)


def gather(task: str, calls: Iterable[CallLike]) -> Sources:
    """Inside a run, with its prompt, its tools and the thread's earlier turns."""
    made = [_outcome(call.name, call.args, call.result, call.ok) for call in calls]
    try:
        run = PatternRun.current()
    except ConfigError:
        return Sources([task], made)
    messages: list[AnyMessage] = []
    with suppress(KeyError):  # a user's graph need not have a pattern's state
        messages = run.read(AgentState)["messages"]
    said = [message.text for message in messages if message.type == "human" and not is_note(message)]
    tools = {tool.name: tool for tool in run.toolbox}
    return Sources([task, *said], [*_calls_in(conversation(messages)), *made], run.prompt, tools)


def as_data(value: object) -> JsonValue:
    """Text that holds a JSON object or array counts as that."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):
            value = json.loads(value)
    data: JsonValue = plain(value)
    return data


def walk(data: JsonValue, key: str = "") -> Iterator[tuple[str, JsonValue]]:
    """Every value at any depth, with the nearest key above it."""
    yield key, data
    if isinstance(data, dict):
        for name, value in data.items():
            yield from walk(value, name)
    elif isinstance(data, list):
        for value in data:
            yield from walk(value, key)


def text_in(data: JsonValue) -> str:
    """Keys and values, a line each. A key whose value is empty or false asserts nothing, and is left out."""
    lines: dict[str, None] = {}
    for key, value in walk(data):
        if value:
            lines[key] = None
        if isinstance(value, str):
            lines[value] = None
        elif isinstance(value, int | float) and not isinstance(value, bool):
            lines[format(Decimal(str(value)), "f")] = None
    return "\n".join(lines)


def statements(answer: JsonValue) -> str:
    """A structured answer's values, a line each. `{"refunded": true}` says "refunded"."""
    values = (key if value is True else value for key, value in walk(answer) if key != "confidence")
    return "\n".join(text_in(value).strip() for value in values if not isinstance(value, list | dict))


def _calls_in(messages: Sequence[AnyMessage]) -> Iterator[Outcome]:
    args: dict[str | None, object] = {}
    for message in messages:
        if isinstance(message, AIMessage):
            args = {call["id"]: call["args"] for call in message.tool_calls}
        elif isinstance(message, ToolMessage):
            sent, ok = args.get(message.tool_call_id), message.status == "success"
            yield _outcome(message.name or "", sent, str(message.text), ok, is_earlier=True)


def _outcome(name: str, args: object, result: object, ok: bool, *, is_earlier: bool = False) -> Outcome:
    data = as_data(result)
    return Outcome(name, as_data(args), data, ok and not _is_error(data), is_earlier)


def _is_error(result: JsonValue) -> bool:
    if isinstance(result, dict):
        is_denied = result.get("ok") is False or result.get("success") is False
        return is_denied or bool(result.get("error")) or _is_error(result.get("status"))
    return isinstance(result, str) and (bool(_FAILURE.match(result)) or PERSON_REPLIED in result)

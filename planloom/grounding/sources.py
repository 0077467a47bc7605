"""What an answer may rest on: what the user said, and the calls with their results."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal

from langchain_core.messages import AnyMessage
from pydantic import JsonValue

from planloom.authoring import AgentState, PatternRun
from planloom.errors import ConfigError
from planloom.plumbing.data import plain
from planloom.state.evidence import Call, as_data, calls_in, reports_an_error
from planloom.state.messages import conversation, is_note
from planloom.tools.tool import Tool

_FAILURE = re.compile(
    r"\W*(?:\w+ )?(?:error|failed|failure|rejected|declined|denied|refused|cannot|could not|unable|not found"
    r"|no (?:results?|match|such))",
    re.IGNORECASE,
)
_READS = re.compile(
    r"(?:get|list|search|find|look|read|fetch|check|query|show|view|calc|comput|think|retriev|describe)"
    r"|.*(?:lookup|status|policy|details|info|history|eligib\w+)$",
    re.IGNORECASE,
)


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

    def is_write(self, name: str) -> bool:
        """A tool is a write until it is declared a read, so its name counts too."""
        tool = self.tools.get(name)
        return not _READS.match(name) and (tool is None or (tool.writes and not tool.agent))


def gather(task: str, calls: Iterable[Call]) -> Sources:
    """Inside a run, with its prompt, its tools and the thread's earlier turns."""
    made = [_outcome(call) for call in calls]
    try:
        run = PatternRun.current()
    except ConfigError:
        return Sources([task], made)
    messages: list[AnyMessage] = []
    with suppress(KeyError):  # a user's graph need not have a pattern's state
        messages = run.read(AgentState)["messages"]
    said = [message.text for message in messages if message.type == "human" and not is_note(message)]
    tools = {tool.name: tool for tool in run.toolbox}
    earlier = [_outcome(call, is_earlier=True) for call in calls_in(conversation(messages))]
    return Sources([task, *said], [*earlier, *made], run.prompt, tools)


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


def statements(answer: object) -> str:
    """A structured answer's values, a line each. `{"refunded": true}` says "refunded"."""
    values = (
        key if value is True else value for key, value in walk(plain(as_data(answer))) if key != "confidence"
    )
    return "\n".join(text_in(value).strip() for value in values if not isinstance(value, list | dict))


def _outcome(call: Call, *, is_earlier: bool = False) -> Outcome:
    """Stricter than `ok`, which also decides whether a plan goes on: "Declined." bears out no refund."""
    result = as_data(call.result)
    status = result.get("status") if isinstance(result, dict) else result
    has_failed = reports_an_error(result) or (isinstance(status, str) and _FAILURE.match(status))
    return Outcome(call.name, plain(call.args), plain(result), call.ok and not has_failed, is_earlier)

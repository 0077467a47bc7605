"""Noticing a loop that makes no progress."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from planloom.plumbing.data import shorten
from planloom.state.messages import note_kind, this_run

NUDGE_AT = 3
STOP_AT = 5
LONGEST_CYCLE = 3


@dataclass(frozen=True)
class Stall:
    times: int
    reason: str


@dataclass(frozen=True)
class _Turn:
    calls: list[tuple[str, dict[str, Any], Any]]  # name, arguments and result
    error: str | None  # set when nothing in the turn worked


def find_stall(messages: Sequence[AnyMessage]) -> Stall | None:
    turns = _latest_turns(messages)
    if not turns:
        return None
    stalls = []
    for period in range(1, LONGEST_CYCLE + 1):
        matching = takewhile(lambda pair: pair[0] == pair[1], zip(turns, turns[period:], strict=False))
        times = 1 + sum(1 for _ in matching) // period
        if times >= NUDGE_AT and turns[0].calls:
            names = ", ".join(name for turn in reversed(turns[:period]) for name, _, _ in turn.calls)
            what = f"the same call to {names}" if period == 1 else f"the same cycle of calls ({names})"
            stalls.append(Stall(times, shorten(f"{what} gave the same result {times} times", 300)))
    if (errors := sum(1 for _ in takewhile(lambda turn: turn.error, turns))) >= NUDGE_AT:
        stalls.append(Stall(errors, f"{errors} turns in a row ended in errors; the last: {turns[0].error}"))
    return max(stalls, key=lambda stall: stall.times, default=None)


def _latest_turns(messages: Sequence[AnyMessage]) -> list[_Turn]:
    """Newest first. A turn's calls count once: the model had no result to learn from between them."""
    turns: list[_Turn] = []
    results: dict[str | None, ToolMessage] = {}
    unusable: str | None = None
    for message in this_run(messages):
        if isinstance(message, ToolMessage):
            results[message.tool_call_id] = message
        elif note_kind(message) == "unusable":
            unusable = message.text
        elif isinstance(message, AIMessage):
            answered = [(call, results[call["id"]]) for call in message.tool_calls if call["id"] in results]
            error = unusable
            if answered and all(result.status == "error" for _, result in answered):
                error = shorten(f"{answered[-1][0]['name']}: {answered[-1][1].text}", 300)
            if not (answered or error) or len(turns) == STOP_AT * LONGEST_CYCLE:
                break
            turns.append(
                _Turn([(call["name"], call["args"], result.content) for call, result in answered], error)
            )
            results, unusable = {}, None
    return turns

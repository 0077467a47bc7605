"""Noticing a loop that makes no progress."""

from collections import deque
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Any

from langchain_core.messages import AnyMessage, ToolCall

from planloom.plumbing.data import shorten
from planloom.state.messages import note_kind

NUDGE_AT = 3
STOP_AT = 5
LONGEST_CYCLE = 3


@dataclass(frozen=True)
class Stall:
    times: int
    reason: str


@dataclass
class _Turn:
    """A turn's calls count once: the model had no result to learn from between them."""

    calls: list[tuple[str, dict[str, Any], Any]] = field(default_factory=list)  # name, arguments and result
    error: str | None = None  # set while nothing in the turn has worked


class StallWatch:
    def __init__(self) -> None:
        self._turns: deque[_Turn] = deque(maxlen=STOP_AT * LONGEST_CYCLE)  # newest first

    def see(self, message: AnyMessage, answered: ToolCall | None) -> None:
        if message.type == "ai":
            self._turns.appendleft(_Turn())
        elif answered and self._turns:
            turn = self._turns[0]
            failed = getattr(message, "status", "") == "error" and (turn.error or not turn.calls)
            turn.error = shorten(f"{answered['name']}: {message.text}", 300) if failed else None
            turn.calls.append((answered["name"], answered["args"], message.content))
        elif note_kind(message) == "unusable" and self._turns:
            self._turns[0].error = message.text
        elif not note_kind(message):  # the user spoke, so a new run began
            self._turns.clear()

    def stall(self) -> Stall | None:
        turns = list(takewhile(lambda turn: turn.calls or turn.error, self._turns))
        stalls = []
        for period in range(1, LONGEST_CYCLE + 1):
            matching = takewhile(lambda pair: pair[0] == pair[1], zip(turns, turns[period:], strict=False))
            times = 1 + sum(1 for _ in matching) // period
            if times >= NUDGE_AT and turns[0].calls:
                names = ", ".join(name for turn in reversed(turns[:period]) for name, _, _ in turn.calls)
                what = f"the same call to {names}" if period == 1 else f"the same cycle of calls ({names})"
                stalls.append(Stall(times, f"{shorten(what, 300)} gave the same result {times} times"))
        if (errors := sum(1 for _ in takewhile(lambda turn: turn.error, turns))) >= NUDGE_AT:
            stalls.append(
                Stall(errors, f"{errors} turns in a row ended in errors; the last: {turns[0].error}")
            )
        return max(stalls, key=lambda stall: stall.times, default=None)

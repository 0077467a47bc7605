"""A timeline as rows, each with a bar that shows when in the run it took place."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass

from planloom.agents.timeline.spans import AskedCall, Span, walk

_THINNEST = 1.5  # percent


@dataclass(frozen=True)
class Bar:
    """In percent."""

    start: float
    width: float


@dataclass(frozen=True)
class Row:
    number: int
    depth: int
    span: Span
    unmade: list[AskedCall]  # the calls that its model asked for, which have no row of their own
    bar: Bar | None


def timeline_rows(spans: Sequence[Span], *, with_bars: bool = False) -> list[Row]:
    listed = list(walk(spans))
    made = {AskedCall(span.title, span.input) for _, span in listed if span.kind in ("tool", "agent")}
    clock = _WorkingTime([span for _, span in listed] if with_bars else [])
    return [
        Row(number, depth, span, [call for call in span.calls if call not in made], clock.bar(span))
        for number, (depth, span) in enumerate(listed, 1)
    ]


class _WorkingTime:
    """Counts only while some call is at work, or a day's wait for a person would leave no bar to see."""

    def __init__(self, spans: list[Span]) -> None:
        self._starts, self._ends, self._before, self._total = list[float](), list[float](), list[float](), 0.0
        for start, end in sorted(filter(None, (_interval(span) for span in spans if not span.children))):
            if not self._ends or start > self._ends[-1]:
                self._starts.append(start)
                self._ends.append(start)
                self._before.append(self._total)
            self._total += max(end - self._ends[-1], 0)
            self._ends[-1] = max(end, self._ends[-1])

    def bar(self, span: Span) -> Bar | None:
        if not (self._total and (interval := _interval(span))):
            return None
        start, end = map(self._percent, interval)
        width = max(end - start, _THINNEST)
        return Bar(round(min(start, 100 - width), 1), round(width, 1))

    def _percent(self, time: float) -> float:
        if (stretch := bisect_right(self._starts, time) - 1) < 0:
            return 0
        return (
            100
            * (self._before[stretch] + min(time, self._ends[stretch]) - self._starts[stretch])
            / self._total
        )


def _interval(span: Span) -> tuple[float, float] | None:
    if not span.started_at or span.seconds is None or span.kind in ("request", "wait"):
        return None
    return span.started_at.timestamp(), span.started_at.timestamp() + span.seconds

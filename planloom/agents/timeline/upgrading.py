"""The first release kept no events on its tapes. Those that a timeline shows are worked out from state."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from planloom.agents.timeline.record import Line, Record
from planloom.state.agent import RESERVED_CHANNELS
from planloom.storage.tapes import SENT
from planloom.storage.writes import Write

_SUPERSTEP = re.compile(r".*?\.(\d+)\.\d+")


def with_events(record: Record) -> list[Line]:
    """The run's tape, on which each superstep of that release is followed by its events."""
    lines = record.lines
    newer = next((n for n, line in enumerate(lines) if SENT in line or "clock" in line), len(lines))
    if not newer or any(write.channel == RESERVED_CHANNELS.run for write in record.writes):  # a user's graph
        return lines
    owed, upgraded, last = _events_by_superstep(record), list[Line](), 0
    for line in lines[:newer]:
        last = max(last, _superstep(line) or 0)
        upgraded += (event for step in [step for step in owed if step < last] for event in owed.pop(step))
        upgraded.append(line)
    resumed_at = next(filter(None, map(_superstep, lines[newer:])), None)
    if newer < len(lines):  # from there on, the tape has its own
        owed = {step: events for step, events in owed.items() if step < (resumed_at or last + 1)}
    return [*upgraded, *(event for events in owed.values() for event in events), *lines[newer:]]


def _superstep(line: Line) -> int | None:
    return int(found[1]) if (found := _SUPERSTEP.match(line.get("at", ""))) else None


def _events_by_superstep(record: Record) -> dict[int, list[Line]]:
    """Of the top agent. The run's input is its first superstep."""
    by_checkpoint = defaultdict[str, list[Write]](list)
    for write in record.writes:
        if write.ns == record.ns:
            by_checkpoint[write.checkpoint_id].append(write)
    return {
        step: [{SENT: event} for write in writes for event in _events_of(write, record)]
        for step, writes in enumerate(by_checkpoint.values(), 1)
        if step > 1
    }


def _events_of(write: Write, record: Record) -> Iterator[dict[str, Any]]:
    if write.channel == "plan" and any(plan.drafted is write.value for plan in record.plans):
        yield {"event": "planned", "steps": write.value}
    elif write.channel == "results":
        yield from (
            {"event": "step_finished", "id": i, "ok": r["ok"]} for i, r in write.value.items() if "@" not in i
        )
    elif write.channel in ("attempts", "checks") and write.value:
        yield {"event": "answer_checked"} | write.value[-1]
    elif write.channel == "lessons" and write.value:
        yield {"event": "lesson_learned", "lesson": write.value[-1]}

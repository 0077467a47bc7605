"""Pausing a task until a time or a signal. The wait's row is the truth; its interrupt only shows it."""

import copy
import time
from dataclasses import replace

from pydantic import JsonValue

from planloom.errors import ConfigError, InputError
from planloom.plumbing import pregel
from planloom.plumbing.data import shorten
from planloom.plumbing.failures import SignalTimeoutError
from planloom.runtime.approvals.resuming import WAITS_FOR
from planloom.runtime.calls.tool import action_id
from planloom.runtime.recording.tape import Cue
from planloom.runtime.scope import Scope
from planloom.runtime.task import Task
from planloom.storage import waits
from planloom.storage.waits import Draft, Wait, signal_name

LONGEST_WAIT = 10 * 365 * 86400  # which also catches a timestamp that is given for a length
MOST_SKIPPED = 100  # in an eval, where a loop of pauses might never end


async def pause_for(scope: Scope, seconds: float) -> None:
    await _wait(scope, None, _a_number("seconds", seconds))


async def wait_for_signal(scope: Scope, name: str, seconds: float | None) -> JsonValue:
    wait = await _wait(scope, signal_name(name), None if seconds is None else _a_number("timeout", seconds))
    if wait.status == "elapsed":
        raise SignalTimeoutError(f"No signal {name!r} came in time.")
    return copy.deepcopy(wait.value)  # a retry must get it as it was sent


async def _wait(scope: Scope, signal: str | None, seconds: float | None) -> Wait:
    """The wait, once it has ended. Until then, this pauses the task."""
    session, task = scope.session, Task.current()
    _require_a_database(scope, "wait_for_signal" if signal else "pause_for")
    # Not by its length, which code that starts again may work out anew from the clock.
    key = task.key_in_its_tool("wait", signal)
    draft = Draft(
        id=action_id(task, key),
        thread_id=session.thread_id,
        run_id=session.run["id"],
        signal=signal,
        seconds=seconds,
    )
    session.check()
    if session.waits is None:  # read together, so that a loop of waits costs one statement to go over again
        stored = await session.db.call(waits.of_run, session.db, draft.thread_id, draft.run_id)
        session.waits = stored | (session.waits or {})
    known = session.waits.get(draft.id)
    cue = session.tape and Cue.of(scope, session.tape, "fact", "wait", key, signal=signal or "")
    if recorded := cue and cue.played():
        draft = replace(draft, seconds=None, **recorded.get("got", {}))
    elif not known:
        draft = _as_new(scope, draft, skipped=len(session.waits))
    wait = session.waits[draft.id] = known if known and known.has_ended else await _reach(task, draft)
    if cue:
        cue.tape.add({**cue.entry, "wait": wait.id}, time.monotonic())
    if not wait.has_ended:
        session.sleeping_on[wait.id] = wait
        shown = {"signal": signal, "until": wait.due_at and wait.due_at.isoformat()}
        pregel.pause({WAITS_FOR: shown}, wait.id, None)
    session.sleeping_on.pop(wait.id, None)
    return wait


def _as_new(scope: Scope, draft: Draft, skipped: int) -> Draft:
    """Its length is checked only now: `deadline - time.time()` is below zero by the time the run wakes."""
    if draft.seconds is None:
        return draft
    if not 0 <= draft.seconds <= LONGEST_WAIT:
        raise InputError(
            f"A wait is 0 to {LONGEST_WAIT:,} seconds (ten years); got {shorten(repr(draft.seconds), 40)}. "
            "To wait until a time, pass max(0, that - time.time())."
        )
    is_skipped = scope.session.config.is_dry_run and skipped < MOST_SKIPPED
    return replace(draft, seconds=0) if is_skipped else draft


async def _reach(task: Task, draft: Draft) -> Wait:
    session = task.scope.session
    await task.save_journals()  # a signal that is taken by a step which a crash forgets would be lost
    await session.outbox.send()
    return await session.db.call(waits.reach, session.db, draft)


def _a_number(name: str, value: object) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InputError(
            f"{name}={shorten(repr(value), 60)} must be a number of seconds, "
            "as in timedelta(days=3).total_seconds()."
        )
    return value


def _require_a_database(scope: Scope, verb: str) -> None:
    if not scope.session.db.durable:
        raise ConfigError(
            f"{verb}() keeps its wait in the database. Build the agent with db=, as in db='sqlite:///agent.db'."
        )
    if scope.session.saver is None:
        raise ConfigError(
            f"{verb}() pauses the run, but nothing is saved to go on from. "
            "Give the graph that this agent is a node of a checkpointer."
        )

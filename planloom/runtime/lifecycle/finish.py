"""Leaving a run: its outcome, the record of how it stands, and the `Run` that its caller gets."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from langgraph.errors import GraphBubbleUp, ParentCommand, is_invalid_resume

from planloom.errors import LeaseLostError, StorageError
from planloom.plumbing.data import clean, shorten
from planloom.runtime import steering
from planloom.runtime.approvals import inbox
from planloom.runtime.lifecycle.saving import RunSaver, Saved
from planloom.runtime.recording import tape
from planloom.runtime.run import Run
from planloom.runtime.scope import Scope, Session
from planloom.state.agent import Outcome
from planloom.state.budget import Usage
from planloom.state.events import Event
from planloom.state.placeholders import concealed
from planloom.state.structured import as_written, validated
from planloom.storage import runs, waits
from planloom.storage.sqlite.database import Scratch

log = logging.getLogger("planloom")


async def finish(scope: Scope, error: BaseException | None) -> None:
    """`error` is what the run is raising.

    A pause, or a command, on its way to a parent graph is no failure.
    """
    session = scope.session
    if isinstance(error, ParentCommand) and not scope.outcome:
        scope.end("completed", "handed to the parent graph", None)
    failure = None if isinstance(error, GraphBubbleUp) or (error and is_invalid_resume(error)) else error
    await session.drain()
    status, reason = _standing(session, None, failure)
    if status == "failed" and not (scope.outcome or isinstance(failure, LeaseLostError)):
        tape.run_failed(scope, reason)
    # Requests have to be closed under the lease, and so do deps.
    if scope.outcome and session.outbox.saver and not (error or session.requests or session.live_deps):
        await _end_in_one_write(scope, scope.outcome)
        return
    try:
        await session.outbox.flush()
    except Exception:
        if failure is None:
            raise  # the caller must not be shown a pause that was never saved
    if (session.saver or session.db.durable) and not isinstance(failure, LeaseLostError):
        with _left_to_a_resume_in_an_outage(session):
            await _record(scope, failure, is_cut_short=bool(error) and not isinstance(error, GraphBubbleUp))


async def _end_in_one_write(scope: Scope, outcome: Outcome) -> None:
    session = scope.session
    spent, has_work_to_save = session.all_spent() | {"": outcome["usage"]}, session.outbox.holds_checkpoints
    standing = runs.Standing(outcome["status"], outcome["reason"], outcome["answer"], spent)
    with nullcontext() if has_work_to_save else _left_to_a_resume_in_an_outage(session):
        try:
            cancelled = await session.outbox.close(standing)
        except Exception as unsaved:
            if has_work_to_save:
                await finish(scope, unsaved)
            raise
        await _tidy_up(session, outcome, is_cancelled=cancelled)


@contextmanager
def _left_to_a_resume_in_an_outage(session: Session) -> Iterator[None]:
    try:
        yield
    except StorageError as lost:
        log.warning("Could not record how thread %r stands; a resume will: %s", session.thread_id, lost)


async def _record(scope: Scope, failure: BaseException | None, *, is_cut_short: bool) -> None:
    session = scope.session
    db, saver, run_id = session.db, session.saver, session.run["id"]
    if session.outbox.begin:  # the save that would have made its row has failed
        await db.call(session.outbox.begin, {}, db.query)
    outcome, saved, spent = None if failure else scope.outcome, None, session.all_spent()
    if not (outcome and db.durable):
        saved = await Saved.load(saver and RunSaver(saver.inner), session.thread_id, session.lease.ns)
        if saved and saved.run and saved.run["id"] == run_id:
            outcome = saved.outcome or (None if scope.config.graph.is_pattern else outcome)
        elif failure and session.outbox.saver and not session.is_resumed:
            spent = {}  # its first step was never taken, and would tell others that its input is saved
    spent |= {"": outcome["usage"]} if outcome else {}
    status, reason = _standing(session, outcome, failure)
    standing = runs.Standing(status, reason, outcome["answer"] if outcome else None, spent)
    if status == "waiting" and session.is_resumed and db.durable and not is_cut_short:
        await db.call(waits.close, db, session.thread_id, run_id, session.sleeping_on)
    cancelled = await db.call(runs.end, session.lease, standing)
    await _tidy_up(session, outcome, is_cancelled=cancelled, is_cut_short=is_cut_short)
    if saver and saved and isinstance(db, Scratch) and (not outcome or status == "budget"):
        await saved.keep_records(RunSaver(saver.inner), await db.call(db.dump))


async def _tidy_up(
    session: Session, outcome: Outcome | None, *, is_cancelled: bool, is_cut_short: bool = False
) -> None:
    db, run_id = session.db, session.run["id"]
    if session.lease.is_steered and outcome and not is_cancelled:
        await db.call(steering.settle, session)
    if is_cancelled or (session.requests and not is_cut_short):
        still_needed = () if is_cancelled or outcome else session.waiting_on
        await db.call(inbox.close, db, session.thread_id, run_id, "the run no longer needs it", still_needed)


def _standing(session: Session, outcome: Outcome | None, failure: BaseException | None) -> tuple[str, str]:
    if outcome:
        return outcome["status"], outcome["reason"]
    # A caller that walks away from the stream of a run that has paused has not made it fail.
    if failure is None or (session.is_waiting and not isinstance(failure, Exception)):
        return "waiting", waits.describe(session.sleeping_on.values()) if session.sleeping_on else ""
    if isinstance(failure, GeneratorExit | asyncio.CancelledError | KeyboardInterrupt):
        return "failed", "Its caller left before it ended. Resume the thread to go on."
    why = clean(f"{type(failure).__name__}: {failure}")
    return "failed", shorten(concealed(why, session.vault.values) if session.vault else why, 1000)


def ended_event(scope: Scope) -> Event:
    outcome = scope.outcome
    status, reason = _standing(scope.session, outcome, None)
    answer = outcome["answer"] if outcome else None
    return {
        "event": "run_ended",
        "status": status,
        "reason": reason,
        "answer": answer,
        "agent": scope.config.name,
    }


def read_run(scope: Scope, state: Any) -> Run[Any]:
    session, output, outcome = scope.session, scope.config.output, scope.outcome
    state = state if isinstance(state, dict) else {}
    if outcome := (state.get("outcome") if scope.config.graph.is_pattern else outcome):
        answer = outcome["answer"]
        if scope.answer is not None:
            answer = scope.answer
        elif output and answer is not None:
            answer = validated(output, as_written(outcome))
        return Run(
            thread_id=session.thread_id,
            status=outcome["status"],
            reason=scope.for_its_caller(outcome["reason"]),
            answer=scope.for_its_caller(answer),
            usage=Usage(**outcome["usage"]),
            pending=[],
            state=state,
        )
    pending = [
        stored.shown for request_id, stored in session.requests.items() if request_id in session.waiting_on
    ]
    slept_on = ("signal" if wait.signal else "timer" for wait in session.sleeping_on.values())
    return Run(
        thread_id=session.thread_id,
        status="waiting",
        reason=", ".join(dict.fromkeys([*(request.type for request in pending), *slept_on])) or "interrupt",
        answer=None,
        usage=Usage(**scope.meter.usage()),
        pending=sorted(pending, key=lambda request: request.created_at),
        state=state,
    )

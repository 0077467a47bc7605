"""On the way out of the door: recording how the run stands."""

import logging
from typing import Any

from langgraph.errors import GraphBubbleUp

from planloom.agents.saved import Saved
from planloom.errors import LeaseLostError, StorageError
from planloom.harness.scope import Scope
from planloom.plumbing.data import clean, shorten
from planloom.state.agent import Outcome
from planloom.storage import requests, runs
from planloom.storage.sqlite import Scratch

log = logging.getLogger("planloom")


async def settle(scope: Scope, conf: dict[str, Any], error: BaseException | None) -> None:
    """`error` is what is leaving the door. A pause on its way to a parent graph is no failure."""
    session = scope.session
    failure = None if isinstance(error, GraphBubbleUp) else error
    await session.drain()
    try:
        await session.outbox.close()
    except Exception:
        if failure is None:
            raise  # the caller must not be shown a pause that was never saved
    if (session.saver or session.db.durable) and not isinstance(failure, LeaseLostError):
        try:
            await _record(scope, conf, failure)
        except StorageError as lost:
            log.warning("Could not record how thread %r stands; a resume will: %s", session.thread_id, lost)


async def _record(scope: Scope, conf: dict[str, Any], failure: BaseException | None) -> None:
    session = scope.session
    db, saver, run_id = session.db, session.saver, session.run["id"]
    outcome, saved = None if failure else scope.outcome, None
    if not (outcome and db.durable):
        saved = await Saved.load(saver, conf, session.lease.ns)
        if saved and saved.run and saved.run["id"] == run_id:
            outcome = saved.outcome

    spent = session.all_spent() | ({"": outcome["usage"]} if outcome else {})
    status, reason = _standing(outcome, failure, is_waiting=bool(session.waiting_on))
    cancelled = await db.call(runs.end, session.lease, status, reason, outcome and outcome["answer"], spent)
    if cancelled or (session.tickets and not failure):
        still_needed = () if cancelled else session.waiting_on
        await db.call(
            requests.close, db, session.thread_id, run_id, "the run no longer needs it", still_needed
        )
    if saver and saved and isinstance(db, Scratch) and (not outcome or status == "budget"):
        await saved.keep_records(saver, await db.call(db.dump))


def _standing(outcome: Outcome | None, failure: BaseException | None, *, is_waiting: bool) -> tuple[str, str]:
    if outcome:
        return outcome["status"], outcome["reason"]
    # A caller that walks away from the stream of a run that has paused has not made it fail.
    if failure is None or (is_waiting and not isinstance(failure, Exception)):
        return "waiting", ""
    return "failed", shorten(clean(f"{type(failure).__name__}: {failure}"), 1000)

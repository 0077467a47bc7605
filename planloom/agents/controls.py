"""Cancelling and resuming one run, with the database alone. Its tape says who did."""

import time
from dataclasses import dataclass

from planloom.errors import PlanloomError
from planloom.runtime.approvals import inbox
from planloom.storage import queue, runs, steering, tapes, waits
from planloom.storage.database import Database
from planloom.storage.leases import stop_local_holders
from planloom.storage.listings import StoredRun


class OutOfDateError(PlanloomError):
    """The run no longer stands as it did when the operator saw it."""


@dataclass(frozen=True)
class Controls:
    can_cancel: bool
    can_resume: bool
    awaits_a_worker: bool


def controls_of(db: Database, run: StoredRun) -> Controls:
    if run.status not in runs.UNFINISHED_STATUSES:
        is_queued = run.status == "queued"
        return Controls(can_cancel=is_queued, can_resume=False, awaits_a_worker=is_queued)
    row, requests = runs.find(db, run.thread_id, run.id), inbox.current(db, run.thread_id, run.id)
    is_asking = run.status == "waiting" and any(stored.status == "pending" for stored in requests.values())
    is_asleep = run.status == "waiting" and bool(waits.still_open(db, run.thread_id, run.id))
    is_idle = run.is_stopped or (run.status != "running" and not (is_asking or is_asleep))
    is_owed = is_idle and queue.is_owed(db, run.thread_id, run.id)
    # An agent that is a node of the user's own graph goes on only when that graph is called.
    can_resume = is_idle and not is_owed and row is not None and not row.ns
    return Controls(can_cancel=True, can_resume=can_resume, awaits_a_worker=is_owed)


def cancel(db: Database, run: StoredRun, by: str) -> None:
    """Messages that are queued behind it stay, and start next."""
    thread_id = run.thread_id
    was_queued = queue.withdraw(db, thread_id, run.id) and run.status == "queued"
    if runs.cancel(db, thread_id, "id = ?", run.id):
        stop_local_holders(thread_id, db)
        _note(db, run, "cancelled", by)
        inbox.close(db, thread_id, run.id, "its run was cancelled")
    elif not was_queued:
        raise OutOfDateError("This run has already ended, so nothing was cancelled.")
    if not (queue.oldest(db, thread_id) or _has_unfinished_run(db, thread_id)):
        steering.remove(db, thread_id)
        waits.drop_kept_signals(db, thread_id)


def resume(db: Database, run: StoredRun, by: str) -> None:
    """The work is a worker's. It is safe to repeat until one has begun."""
    controls = controls_of(db, run)
    if controls.can_resume:
        _note(db, run, "handed to a worker", by)
        queue.hand_over(db, run.thread_id, run.id)
    elif not controls.awaits_a_worker:
        raise OutOfDateError(
            f"This run is {run.status}, and nothing was resumed. A worker takes a run that has failed, or "
            "stopped, or has nothing left to wait for; but not one inside a graph that your own code calls."
        )


def _has_unfinished_run(db: Database, thread_id: str) -> bool:
    return bool((last := runs.latest(db, thread_id)) and last.status in runs.UNFINISHED_STATUSES)


def _note(db: Database, run: StoredRun, did: str, by: str) -> None:
    tapes.add_line(db, run.thread_id, run.id, {"operator": {"did": did, "by": by, "time": time.time()}})

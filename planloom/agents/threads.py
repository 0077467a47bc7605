"""Looking after stored threads, with the database alone."""

import os
from datetime import timedelta

from planloom.agents.export import as_json, recording_of
from planloom.errors import ConfigError, UnknownThreadError
from planloom.plumbing.arguments import whole_number
from planloom.plumbing.files import write_text
from planloom.runtime.approvals import inbox
from planloom.runtime.lifecycle.inputs import checked_thread_id
from planloom.storage import listings, queue, retention, runs, steering
from planloom.storage.connect import connect
from planloom.storage.database import Database
from planloom.storage.leases import stop_local_holders
from planloom.storage.listings import StoredRun


class Threads:
    """Listing and deleting threads. The ledger and the audit trail are never deleted."""

    def __init__(self, db: str) -> None:
        self._db = connect(db)

    def runs(
        self, *, thread_id: str | None = None, status: str | None = None, limit: int = 100
    ) -> list[StoredRun]:
        """The stored runs, newest first."""
        return listings.runs(
            self._db, thread_id and checked_thread_id(thread_id), status, whole_number("limit", limit)
        )

    def export(self, thread_id: str, file: str | os.PathLike[str]) -> None:
        """Write the thread's last run to a file, for `planloom.testing.replay`."""
        write_text(file, as_json(recording_of(self._db, thread_id)))

    def delete(self, thread_id: str) -> None:
        """Delete a thread whose runs have all ended."""
        retention.delete_thread(self._db, checked_thread_id(thread_id))

    def prune(self, *, older_than: timedelta) -> list[str]:
        """Delete the threads whose last run ended this long ago, and return their ids."""
        if not isinstance(older_than, timedelta) or older_than < timedelta(0):
            raise ConfigError(f"older_than={older_than!r} must be a timedelta, as in timedelta(days=30).")
        return retention.prune(self._db, older_than.total_seconds())


def cancel_thread(db: Database, thread_id: str) -> bool:
    """Cancel the thread's unfinished and queued runs, and close its requests. False if none had begun."""
    withdrawn = queue.withdraw(db, thread_id)
    steering.remove(db, thread_id)
    if not (cancelled := runs.cancel(db, thread_id)):
        if not (withdrawn or runs.latest(db, thread_id)):
            raise UnknownThreadError(f"There is no thread {thread_id!r} in {db.label}.")
        return False
    stop_local_holders(thread_id, db)
    for run_id in cancelled:
        inbox.close(db, thread_id, run_id, "its run was cancelled")
    return True

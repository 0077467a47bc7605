"""Looking after stored threads, with the database alone."""

import builtins
import os
from datetime import datetime, timedelta

from langchain_core.messages import AnyMessage
from pydantic import JsonValue

from planloom.agents import erasing
from planloom.agents.conversation import conversation_on
from planloom.agents.export import as_json, recording_of
from planloom.errors import ConfigError, UnknownThreadError
from planloom.plumbing.arguments import whole_number
from planloom.plumbing.files import write_text
from planloom.plumbing.threads import async_twin
from planloom.runtime.approvals import inbox
from planloom.runtime.lifecycle.inputs import named_thread_id
from planloom.storage import listings, placeholders, queue, retention, runs, steering, waits, word_index
from planloom.storage.connect import connect
from planloom.storage.database import Database
from planloom.storage.leases import stop_local_holders
from planloom.storage.listings import StoredRun, ThreadSummary
from planloom.storage.owners import EVERYONE, Everyone, View


class Threads:
    """Stored threads: everyone's, a tenant's, or those that one user of it started.

    For a thread that is not theirs, whether or not it exists, a method raises `ThreadAccessError`.
    """

    def __init__(
        self, db: str, *, tenant: JsonValue | Everyone = EVERYONE, user: JsonValue | Everyone = EVERYONE
    ) -> None:
        self._view = View.of(tenant, user)
        self._db = connect(db)

    def list(
        self, *, limit: int = 100, before: ThreadSummary | str | datetime | None = None
    ) -> builtins.list[ThreadSummary]:
        """The threads, from the one with the newest message.

        For the next page, give as `before` this one's last row or its `cursor`. An id or a time also does.
        """
        position = None if before is None else listings.position_of(self._db, self._view, before)
        found = listings.threads(self._db, self._view, whole_number("limit", limit), position)
        return [placeholders.for_the_user(self._db, each.thread_id, each) for each in found]

    def messages(self, thread_id: str) -> builtins.list[AnyMessage]:
        """What the user, the model and its tools have said, and then what the user has sent since."""
        return conversation_on(self._db, self._reach(thread_id))

    def runs(
        self, *, thread_id: str | None = None, status: str | None = None, limit: int = 100
    ) -> builtins.list[StoredRun]:
        """The stored runs, newest first."""
        found = listings.runs(
            self._db, thread_id and self._reach(thread_id), status, whole_number("limit", limit), self._view
        )
        return [placeholders.for_the_user(self._db, each.thread_id, each) for each in found]

    def signal(self, thread_id: str, name: str, value: JsonValue = None) -> None:
        """End one `wait_for_signal(name)` on the thread, which returns `value`. One that is early is kept.

        A worker goes on with the run, or else `resume` does.
        """
        waits.signal(self._db, self._reach(thread_id), name, value)

    def export(self, thread_id: str, file: str | os.PathLike[str]) -> None:
        """Write the thread's last run to a file, for `planloom.testing.replay`."""
        write_text(file, as_json(recording_of(self._db, self._reach(thread_id))))

    def delete(self, thread_id: str) -> None:
        """Delete a thread whose runs have all ended. Its ledger, requests and audit trail stay."""
        retention.delete_thread(self._db, self._reach(thread_id))
        word_index.purge(self._db)

    def prune(self, *, older_than: timedelta) -> builtins.list[str]:
        """Delete the threads whose last run ended this long ago, and return their ids."""
        if not isinstance(older_than, timedelta) or older_than < timedelta(0):
            raise ConfigError(f"older_than={older_than!r} must be a timedelta, as in timedelta(days=30).")
        return retention.prune(self._db, older_than.total_seconds(), self._view)

    def erase(self, thread_id: str) -> None:
        """Cancel the thread's run, and remove all that was said in it, its forks and its memories.

        The audit trail keeps who decided, on which tool and when. It is safe to repeat.
        """
        if not retention.has_a_past(self._db, thread_id := self._reach(thread_id)):
            raise UnknownThreadError(f"There is no thread {thread_id!r} in {self._db.label}.")
        erasing.erase_threads(self._db, [thread_id])

    def erase_all(self) -> builtins.list[str]:
        """Erase all of this owner's memories, and every thread that they have or had. It returns the ids."""
        if self._view.is_all:
            raise ConfigError(
                "erase_all() needs an owner, as in Threads(db, tenant=...) or Threads(db, user=...). "
                "Nothing was erased."
            )
        return erasing.erase_owner(self._db, self._view)

    alist = async_twin(list)
    amessages = async_twin(messages)
    aruns = async_twin(runs)
    asignal = async_twin(signal)
    aexport = async_twin(export)
    adelete = async_twin(delete)
    aprune = async_twin(prune)
    aerase = async_twin(erase)
    aerase_all = async_twin(erase_all)

    def _reach(self, thread_id: str) -> str:
        self._view.require(self._db, thread_id := named_thread_id(thread_id))
        return thread_id


def cancel_thread(db: Database, thread_id: str) -> bool:
    """Cancel the thread's unfinished and queued runs, and close its requests. False if none had begun."""
    withdrawn = queue.withdraw(db, thread_id)
    steering.remove(db, thread_id)
    waits.drop_kept_signals(db, thread_id)
    if not (cancelled := runs.cancel(db, thread_id)):
        if not (withdrawn or runs.latest(db, thread_id)):
            raise UnknownThreadError(f"There is no thread {thread_id!r} in {db.label}.")
        return False
    stop_local_holders(thread_id, db)
    for run_id in cancelled:
        inbox.close(db, thread_id, run_id, "its run was cancelled")
    return True

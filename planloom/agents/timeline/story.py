"""A run as its page and `planloom runs show` tell it."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from planloom.agents.inspection import TimelineEntry, stored_state
from planloom.agents.timeline.reading import conversation_of, outcome_of, spans_of
from planloom.agents.timeline.record import Record
from planloom.agents.timeline.spans import Span, flattened, of_message
from planloom.errors import UnknownThreadError
from planloom.plumbing.data import clean, shorten
from planloom.runtime.approvals.requests import StoredRequest
from planloom.runtime.lifecycle.inputs import checked_thread_id
from planloom.storage import ledger, listings, runs
from planloom.storage.database import Database
from planloom.storage.listings import StoredRun
from planloom.storage.postgres.database import Postgres
from planloom.storage.sqlite.database import Sqlite


@dataclass(frozen=True)
class MadeWrite:
    """`outcome` is done, failed, under way or unknown; for one that has slept, also waiting or unfinished.

    Once anything of its run has been undone, `rollback` is undone, stands, or "undo" and the undo's outcome.
    """

    agent: str
    name: str
    args: dict[str, Any]
    is_undo: bool
    outcome: str
    rollback: str | None


@dataclass(frozen=True)
class Story:
    run: StoredRun
    record: Record
    earlier: list[Span]  # the thread's messages before it
    spans: list[Span]

    @property
    def entries(self) -> list[TimelineEntry]:
        return flattened([*self.earlier, *self.spans])

    @property
    def pending(self) -> list[StoredRequest]:
        return [stored for stored in self.record.requests.values() if stored.status == "pending"]

    @property
    def was_rolled_back(self) -> bool:
        return any(entry.undoes for entry in self.record.ledger)

    @cached_property
    def writes(self) -> list[MadeWrite]:
        """And their undos, in the ledger's order."""
        undos = {entry.undoes: self._outcome(entry) for entry in self.record.ledger if entry.undoes}

        def rollback(entry: ledger.Entry) -> str | None:
            if undo := undos.get(entry.id):
                return "undone" if undo == "done" else f"undo {undo}"
            return "stands" if undos and not entry.undoes and entry.happened is not False else None

        return [
            MadeWrite(e.agent, e.name, e.args, bool(e.undoes), self._outcome(e), rollback(e))
            for e in self.record.ledger
        ]

    def _outcome(self, entry: ledger.Entry) -> str:
        return "done" if (status := outcome_of(self.record, entry)) == "ok" else status


def find_run(db: Database, thread_id: str, run_id: str | None = None) -> StoredRun:
    """By default, the thread's latest."""
    thread_id = checked_thread_id(thread_id)
    if run_id is None:
        if found := listings.runs(db, thread_id, None, 1):
            return found[0]
        raise UnknownThreadError(f"There is no thread {thread_id!r} in {db.label}.")
    is_an_id = "\0" not in run_id and clean(run_id) == run_id
    if is_an_id and (run := listings.one_run(db, thread_id, run_id)):
        return run
    raise UnknownThreadError(f"Thread {thread_id!r} has no run {shorten(repr(run_id), 80)}.")


def story_of(db: Postgres | Sqlite, thread_id: str, run_id: str | None = None) -> Story:
    run = find_run(db, thread_id, run_id)
    record = Record(db, run.thread_id, run.id)
    earlier, given = conversation_of(record, run.task)
    if run.status == "queued" and (last := runs.latest(db, run.thread_id)):
        earlier = [*map(of_message, stored_state(db, run.thread_id, last.ns).get("messages", ()))]
    spans = spans_of(record, is_live=run.status == "running" and not run.is_stopped)
    return Story(run, record, earlier, [*given, *spans])

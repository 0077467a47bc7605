"""What an approver is shown of a run: all that it had seen and done when it asked."""

from dataclasses import dataclass

from planloom.agents.inspection import TimelineEntry
from planloom.agents.timeline.reading import conversation_of, spans_of
from planloom.agents.timeline.record import Record
from planloom.agents.timeline.spans import Span, flattened
from planloom.runtime.approvals.requests import StoredRequest
from planloom.storage.postgres.database import Postgres
from planloom.storage.sqlite.database import Sqlite


@dataclass(frozen=True)
class Evidence:
    earlier: list[Span]  # the thread's messages before the run
    spans: list[Span]

    @property
    def entries(self) -> list[TimelineEntry]:
        """As the API gives it."""
        return flattened([*self.earlier, *self.spans])


def evidence(db: Postgres | Sqlite, stored: StoredRequest) -> Evidence:
    """The same however far the run has gone on since. Empty once its thread is deleted or erased."""
    record = Record(db, stored.request.thread_id, stored.run_id)
    if not record.row:
        return Evidence([], [])
    earlier, given = conversation_of(record, stored.request.task)
    return Evidence(earlier, [*given, *spans_of(record, before=stored)])

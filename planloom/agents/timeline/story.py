"""A run as its page and `planloom runs show` tell it."""

from dataclasses import dataclass

from planloom.agents.inspection import TimelineEntry
from planloom.agents.timeline.reading import conversation_of, spans_of
from planloom.agents.timeline.record import Record
from planloom.agents.timeline.spans import Span, flattened
from planloom.storage.listings import StoredRun
from planloom.storage.postgres.database import Postgres
from planloom.storage.sqlite.database import Sqlite


@dataclass(frozen=True)
class Story:
    run: StoredRun
    record: Record
    earlier: list[Span]  # the thread's messages before it
    spans: list[Span]

    @property
    def entries(self) -> list[TimelineEntry]:
        return flattened([*self.earlier, *self.spans])


def story_of(db: Postgres | Sqlite, run: StoredRun) -> Story:
    record = Record(db, run.thread_id, run.id)
    earlier, given = conversation_of(record, run.task)
    spans = spans_of(record, is_live=run.status == "running" and not run.is_stopped)
    return Story(run, record, earlier, [*given, *spans])

"""What a run's tasks wrote to their graphs' state, read in one statement and with no checkpoint rebuilt."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ormsgpack

from planloom.state.agent import PATTERN_CHANNELS, RESERVED_CHANNELS
from planloom.storage.checkpoints import OpaqueSerializer
from planloom.storage.postgres.database import Postgres
from planloom.storage.sqlite.database import Sqlite

RUN_CHANNELS = (PATTERN_CHANNELS.run, RESERVED_CHANNELS.run)


class _FieldsSerializer(OpaqueSerializer):
    """Gives a value of one of the agent's own types as its fields."""

    def _object(self, code: int, data: bytes) -> Any:
        value = super()._object(code, data)
        return self._unpacked(data)[2] if isinstance(value, ormsgpack.Ext) else value  # module, name, fields


@dataclass(frozen=True)
class Write:
    ns: str
    checkpoint_id: str  # the one that its task started from
    task_id: str
    channel: str
    stored: tuple[str, bytes]

    @cached_property
    def value(self) -> Any:
        return _FieldsSerializer().loads_typed(self.stored)


def bounds_of_run(
    db: Postgres | Sqlite, thread_id: str, ns: str, run_id: str
) -> tuple[str | None, str | None]:
    """The checkpoint that holds the run's input, and the next run's. None where there is none in `db`."""
    first, starts = None, "thread_id = ? AND checkpoint_ns = ? AND channel IN (?, ?)"
    for write in _read(db, starts, thread_id, ns, *RUN_CHANNELS):
        run = write.value
        if not (isinstance(run, dict) and {"id", "shape"} <= run.keys()):  # a user's own channel of that name
            continue
        if run["id"] == run_id:
            first = first or write.checkpoint_id
        elif first:
            return first, write.checkpoint_id
    return first, None


def between(db: Postgres | Sqlite, thread_id: str, ns: str, first: str, end: str | None) -> list[Write]:
    """In this graph and those below it, oldest first. Routing is left out."""
    within = "thread_id = ? AND substr(checkpoint_ns, 1, ?) = ? AND substr(channel, 1, 7) <> 'branch:'"
    bounds, values = (
        ("checkpoint_id >= ? AND checkpoint_id < ?", [first, end]) if end else ("checkpoint_id >= ?", [first])
    )
    return _read(db, f"{within} AND {bounds}", thread_id, len(ns), ns, *values)


def _read(db: Postgres | Sqlite, condition: str, *params: object) -> list[Write]:
    table, blob = ("checkpoint_writes", "blob") if isinstance(db, Postgres) else ("writes", "value")
    rows = db.query(
        f"""SELECT checkpoint_ns, checkpoint_id, task_id, channel, type, {blob} AS blob FROM {table}
        WHERE {condition} ORDER BY checkpoint_id, task_id, idx""",
        *params,
    )
    return [
        Write(r["checkpoint_ns"], r["checkpoint_id"], r["task_id"], r["channel"], (r["type"], r["blob"]))
        for r in rows
    ]

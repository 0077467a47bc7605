"""LangGraph's Postgres saver on our pool. The tables and most reads are the library's.

The writes are ours: one statement that checks the lease too, so a frozen process holds no lock.
"""

from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_serializable_checkpoint_metadata,
    writes_sort_key,
)
from langgraph.checkpoint.postgres import PostgresSaver
from psycopg import Cursor
from psycopg.rows import tuple_row

from planloom.plumbing import pregel
from planloom.plumbing.data import clean
from planloom.plumbing.pregel import keys
from planloom.storage.checkpoints import (
    Batch,
    NewCheckpoint,
    OwnSaver,
    StrictSerializer,
    TaskWrites,
    Writes,
    address_of,
)
from planloom.storage.database import Database, Row, Rows, to_json
from planloom.storage.leases import RELEASE, Lease, fenced
from planloom.storage.postgres.database import Postgres

# Each takes its rows as one JSON parameter, which costs the driver far less than a parameter a value.
_BLOBS = """, blobs AS (
    INSERT INTO checkpoint_blobs (thread_id, checkpoint_ns, channel, version, type, blob)
    SELECT r->>0, r->>1, r->>2, r->>3, r->>4, decode(r->>5, 'base64')
    FROM allowed, jsonb_array_elements(?::jsonb) r ON CONFLICT DO NOTHING)"""
_CHECKPOINTS = """, checkpoints AS (
    INSERT INTO checkpoints
        (thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, checkpoint, metadata)
    SELECT r->>0, r->>1, r->>2, r->>3, r->4, r->5 FROM allowed, jsonb_array_elements(?::jsonb) r
    ON CONFLICT (thread_id, checkpoint_ns, checkpoint_id)
    DO UPDATE SET checkpoint = excluded.checkpoint, metadata = excluded.metadata)"""
# Only the control writes (errors, interrupts, resumes), which have negative indexes, are ever replaced.
_WRITES = """, writes AS (
    INSERT INTO checkpoint_writes AS old
        (thread_id, checkpoint_ns, checkpoint_id, task_id, idx, task_path, channel, type, blob)
    SELECT r->>0, r->>1, r->>2, r->>3, (r->>4)::int, r->>5, r->>6, r->>7, decode(r->>8, 'base64')
    FROM allowed, jsonb_array_elements(?::jsonb) r
    ON CONFLICT (thread_id, checkpoint_ns, checkpoint_id, task_id, idx)
    DO UPDATE SET channel = excluded.channel, type = excluded.type, blob = excluded.blob WHERE old.idx < 0)"""
_TAPE = ", tape AS (INSERT INTO planloom_tapes (thread_id, run_id, lines) SELECT ?, ?, ? FROM allowed)"
_RELEASE = f", released AS ({RELEASE} AND (SELECT may_release FROM allowed))"

Parameters = tuple[object, ...]

# A thread's checkpoints, then its writes to some channels; no rows if one of those has a snapshot.
# Two range scans, since a join would be planned from row estimates, which are worst for the longest threads.
_HISTORY = """
    SELECT * FROM (
        SELECT checkpoint_id, parent_checkpoint_id, NULL, NULL, NULL::int, NULL, NULL, NULL::bytea
        FROM checkpoints
        WHERE thread_id = %(thread)s AND checkpoint_ns = %(ns)s AND checkpoint_id <= %(head)s
            AND NOT checkpoint->'channel_values' ?| %(channels)s
        UNION ALL
        SELECT checkpoint_id, NULL, task_path, task_id, idx, channel, type, blob
        FROM checkpoint_writes
        WHERE thread_id = %(thread)s AND checkpoint_ns = %(ns)s AND checkpoint_id < %(head)s
            AND channel = ANY(%(channels)s)
    ) history WHERE NOT EXISTS (
        SELECT FROM checkpoint_blobs
        WHERE thread_id = %(thread)s AND checkpoint_ns = %(ns)s
            AND channel = ANY(%(channels)s) AND type <> 'empty')"""


class PostgresCheckpoints(OwnSaver, PostgresSaver):
    db: Postgres
    tables = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")
    server_run_id = "metadata->>'run_id'"

    def __init__(self, db: Postgres) -> None:
        BaseCheckpointSaver.__init__(self, serde=StrictSerializer())
        self.db = db
        self.pipe = None

    def setup(self) -> None:
        self.db.open()

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self.db.retrying(partial(super().get_tuple, config))

    def list(self, config: RunnableConfig | None, **filters: Any) -> Iterator[CheckpointTuple]:
        return iter(self.db.retrying(lambda: [*PostgresSaver.list(self, config, **filters)]))

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        walk = partial(super().get_delta_channel_history, config=config, channels=channels)
        return self.db.retrying(lambda: self._history_from_root(config, channels) or walk())

    def _history_from_root(
        self, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory] | None:
        """In one statement, where the library pages. None unless writes alone lead from the root to here."""
        conf = config["configurable"]
        if not (head := conf.get("checkpoint_id")):
            return None
        place = {"thread": str(conf["thread_id"]), "ns": conf.get("checkpoint_ns", ""), "head": head}
        with self.db.connection() as connection, connection.cursor(binary=True, row_factory=tuple_row) as sql:
            rows = sql.execute(_HISTORY, place | {"channels": [*channels]}).fetchall()
        parents, writes = dict[str, str | None](), defaultdict(list)
        for checkpoint_id, parent, path, task_id, index, channel, kind, blob in rows:
            if channel is None:
                parents[checkpoint_id] = parent
            else:
                order = writes_sort_key(path, task_id, index)
                writes[checkpoint_id].append((order, task_id, channel, kind, blob))
        chain = [head]
        while chain[-1] in parents:
            chain.append(parents.pop(chain[-1]))
        if chain[-1] is not None:
            return None
        histories: dict[str, DeltaChannelHistory] = {channel: {"writes": []} for channel in channels}
        for checkpoint_id in reversed(chain):
            for _, task_id, channel, kind, blob in sorted(writes.get(checkpoint_id, ())):
                histories[channel]["writes"].append((task_id, channel, self.serde.loads_typed((kind, blob))))
        return histories

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        self._put(Batch(checkpoints=[NewCheckpoint(config, checkpoint, metadata, new_versions)]))
        return address_of(config, checkpoint)

    def put_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        self._put(Batch(writes=[TaskWrites(config, [*writes], task_id, task_path)]))

    def save(self, batch: Batch, lease: Lease, statement: str, /, *params: object) -> Rows:
        parts = self._inserts(batch)
        if batch.tape:
            parts[_TAPE] = lease.thread_id, batch.run_id, batch.tape
        if batch.is_last:
            parts[_RELEASE] = (lease.holder,)
        return _if_allowed(lease.db, statement, params, parts)

    def _put(self, batch: Batch) -> None:
        _if_allowed(db := fenced(self.db), f"SELECT 1 WHERE {db.fence}", (), self._inserts(batch))

    def _inserts(self, batch: Batch) -> dict[str, Parameters]:
        blobs = [row for new in batch.checkpoints for row in self._blob_rows(new)]
        checkpoints = [_checkpoint_row(new) for new in batch.checkpoints]
        # One statement cannot touch a row twice, so a repeated write is settled here.
        writes: dict[tuple[Any, ...], tuple[Any, ...]] = {}
        for row in (row for task in batch.writes for row in self._write_rows(task)):
            if row[4] < 0 or row[:5] not in writes:
                writes[row[:5]] = row
        tables = (_BLOBS, blobs), (_CHECKPOINTS, checkpoints), (_WRITES, [*writes.values()])
        return {insert: (to_json(rows),) for insert, rows in tables if rows}

    def _blob_rows(self, new: NewCheckpoint) -> Iterator[tuple[Any, ...]]:
        for channel, version in new.new_versions.items():
            value = new.checkpoint["channel_values"].get(channel)
            if not _is_inline(value) and (value or channel != keys.TASKS):
                yield *_place(new.config), channel, str(version), *self._encoded(value)

    def _write_rows(self, task: TaskWrites) -> Iterator[tuple[Any, ...]]:
        task_key = (*_place(task.config), task.config["configurable"]["checkpoint_id"], task.task_id)
        for index, (channel, value) in enumerate(task.writes):
            yield (
                *task_key,
                WRITES_IDX_MAP.get(channel, index),
                task.task_path,
                channel,
                *self._encoded(value),
            )

    def _encoded(self, value: Any) -> tuple[str, str]:
        kind, blob = self.serde.dumps_typed(value)
        return kind, b64encode(blob).decode()

    @contextmanager
    def _cursor(self, *, pipeline: bool = False) -> Iterator[Cursor[Row]]:
        self.db.open()
        with self.db.connection() as connection, connection.cursor(binary=True) as cursor:
            yield cursor


def _if_allowed(db: Database, condition: str, params: Parameters, parts: dict[str, Parameters]) -> Rows:
    """Make these writes if the statement `condition` returns a row, and return that."""
    statement = f"WITH allowed AS ({condition}){''.join(parts)} SELECT * FROM allowed"
    return db.query(statement, *params, *chain.from_iterable(parts.values()))


def _checkpoint_row(new: NewCheckpoint) -> tuple[Any, ...]:
    values = new.checkpoint["channel_values"].items()
    # `true` in place of a snapshot is the library's mark for where a channel's history starts.
    inline = {
        k: v if _is_inline(v) else True
        for k, v in values
        if _is_inline(v) or isinstance(v, pregel.DeltaSnapshot)
    }
    return (
        *_place(new.config),
        new.checkpoint["id"],
        new.config["configurable"].get("checkpoint_id"),
        {**new.checkpoint, "channel_values": inline},
        get_serializable_checkpoint_metadata(new.config, new.metadata),
    )


def _is_inline(value: Any) -> bool:
    """Whether it can sit in the checkpoint's own jsonb, which rewrites floats and refuses some text."""
    if isinstance(value, str):
        return "\0" not in value and clean(value) == value
    return value is None or isinstance(value, int)


def _place(config: RunnableConfig) -> tuple[str, str]:
    return str(config["configurable"]["thread_id"]), config["configurable"]["checkpoint_ns"]

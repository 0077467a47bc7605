"""LangGraph's Postgres saver on our pool. The tables and the reads are the library's.

Each write is ours: one statement that checks the lease too, so a frozen process holds no lock.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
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
)
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.types import _DeltaSnapshot
from psycopg import Cursor

from planloom.storage.database import Row, to_json
from planloom.storage.postgres import Postgres
from planloom.storage.saver import OwnSaver, Writes
from planloom.storage.serde import StrictSerializer

_PUT = """
    , blobs AS (
        INSERT INTO checkpoint_blobs (thread_id, checkpoint_ns, channel, version, type, blob)
        SELECT thread_id, ns, blob.* FROM allowed, unnest(?::text[], ?::text[], ?::text[], ?::bytea[]) blob
        ON CONFLICT DO NOTHING
    ), checkpoint AS (
        INSERT INTO checkpoints
            (thread_id, checkpoint_ns, checkpoint_id, parent_checkpoint_id, checkpoint, metadata)
        SELECT thread_id, ns, ?, ?, ?::jsonb, ?::jsonb FROM allowed
        ON CONFLICT (thread_id, checkpoint_ns, checkpoint_id)
        DO UPDATE SET checkpoint = excluded.checkpoint, metadata = excluded.metadata
    )"""
# Only the control writes (errors, interrupts, resumes), which have negative indexes, are ever replaced.
_PUT_WRITES = """
    , writes AS (
        INSERT INTO checkpoint_writes AS old
            (thread_id, checkpoint_ns, checkpoint_id, task_id, task_path, idx, channel, type, blob)
        SELECT thread_id, ns, ?, ?, ?, write.*
        FROM allowed, unnest(?::int[], ?::text[], ?::text[], ?::bytea[]) write
        ON CONFLICT (thread_id, checkpoint_ns, checkpoint_id, task_id, idx)
        DO UPDATE SET channel = excluded.channel, type = excluded.type, blob = excluded.blob WHERE old.idx < 0
    )"""


class PostgresCheckpoints(OwnSaver, PostgresSaver):
    db: Postgres
    tables = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")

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

    def get_delta_channel_history(self, **where: Any) -> Mapping[str, DeltaChannelHistory]:
        return self.db.retrying(partial(super().get_delta_channel_history, **where))

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        conf = config["configurable"]
        inline, blobs = {}, []
        for channel, value in checkpoint["channel_values"].items():
            if value is None or isinstance(value, str | int | float):
                inline[channel] = value
                continue
            if isinstance(value, _DeltaSnapshot):
                inline[channel] = True  # the library's mark for where a history starts
            if channel in new_versions:
                blobs.append((channel, str(new_versions[channel]), *self.serde.dumps_typed(value)))
        self._write(
            config,
            _PUT,
            *_columns(blobs),
            checkpoint["id"],
            conf.get("checkpoint_id"),
            to_json({**checkpoint, "channel_values": inline}),
            to_json(get_serializable_checkpoint_metadata(config, metadata)),
        )
        address = {"thread_id": conf["thread_id"], "checkpoint_ns": conf["checkpoint_ns"]}
        return {"configurable": address | {"checkpoint_id": checkpoint["id"]}}

    def put_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        by_index = {WRITES_IDX_MAP.get(write[0], i): write for i, write in enumerate(writes)}
        rows = [(i, channel, *self.serde.dumps_typed(value)) for i, (channel, value) in by_index.items()]
        self._write(
            config, _PUT_WRITES, config["configurable"]["checkpoint_id"], task_id, task_path, *_columns(rows)
        )

    def _write(self, config: RunnableConfig, inserts: str, *params: Any) -> None:
        conf, lease = config["configurable"], self.lease(config)
        fence, holder = (f"WHERE {lease.fence}", [lease.holder]) if lease else ("", [])
        allowed = f"WITH allowed AS (SELECT ?::text AS thread_id, ?::text AS ns {fence})"
        address = (str(conf["thread_id"]), conf["checkpoint_ns"])
        if (
            not self.db.query(f"{allowed}{inserts} SELECT 1 FROM allowed", *address, *holder, *params)
            and lease
        ):
            raise lease.loss()

    @contextmanager
    def _cursor(self, *, pipeline: bool = False) -> Iterator[Cursor[Row]]:
        self.db.open()
        with self.db.connection() as connection, connection.cursor(binary=True) as cursor:
            yield cursor


def _columns(rows: list[Any]) -> list[list[Any]]:
    return [[row[column] for row in rows] for column in range(4)]

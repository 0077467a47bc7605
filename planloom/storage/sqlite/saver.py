"""LangGraph's SQLite saver on our connection."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.sqlite import SqliteSaver

from planloom.storage import tapes
from planloom.storage.checkpoints import Batch, OwnSaver, StrictSerializer, Writes
from planloom.storage.database import Rows, Sql
from planloom.storage.leases import RELEASE, Lease, fenced
from planloom.storage.sqlite.database import Sqlite


class SqliteCheckpoints(OwnSaver, SqliteSaver):
    db: Sqlite
    tables = ("checkpoints", "writes")
    server_run_id = "json_extract(CAST(metadata AS TEXT), '$.run_id')"

    def __init__(self, db: Sqlite) -> None:
        BaseCheckpointSaver.__init__(self, serde=StrictSerializer())
        self.db = db

    def setup(self) -> None:
        self.db.open()

    @contextmanager
    def cursor(self, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
        with self.db.locked(), closing(self.db.connection.cursor()) as cursor:
            self.conn = self.db.connection
            yield cursor

    def list(self, config: RunnableConfig | None, **filters: Any) -> Iterator[CheckpointTuple]:
        return iter([*super().list(config, **filters)])  # a slow reader must not keep the connection

    def put(self, config: RunnableConfig, *args: Any, **kwargs: Any) -> RunnableConfig:
        return fenced(self.db).transact(lambda sql: SqliteSaver.put(self, config, *args, **kwargs))

    def put_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        fenced(self.db).transact(lambda sql: SqliteSaver.put_writes(self, config, writes, task_id, task_path))

    def save(self, batch: Batch, lease: Lease, statement: str, /, *params: object) -> Rows:
        def work(sql: Sql) -> Rows:
            if not (rows := sql(statement, *params)):
                return rows
            for task in batch.writes:
                SqliteSaver.put_writes(self, *task)
            for new in batch.checkpoints:
                SqliteSaver.put(self, *new)
            tapes.append(lease.db, lease.thread_id, batch.run_id, batch.tape, sql)
            if batch.is_last and rows[0]["may_release"]:
                sql(RELEASE, lease.holder)
            return rows

        return lease.db.transact(work)

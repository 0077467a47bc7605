"""LangGraph's SQLite saver on our connection."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.sqlite import SqliteSaver

from planloom.storage.database import Sql, T
from planloom.storage.saver import OwnSaver, Writes
from planloom.storage.serde import StrictSerializer
from planloom.storage.sqlite import Sqlite


class SqliteCheckpoints(OwnSaver, SqliteSaver):
    db: Sqlite
    tables = ("checkpoints", "writes")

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
        return self._fenced(config, partial(super().put, config, *args, **kwargs))

    def put_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        self._fenced(config, partial(super().put_writes, config, writes, task_id, task_path))

    def _fenced(self, config: RunnableConfig, write: Callable[[], T]) -> T:
        def work(sql: Sql) -> T:
            if lease := self.lease(config):
                lease.check(sql)
            return write()

        return self.db.transact(work)

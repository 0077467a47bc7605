"""LangGraph's store, in our database. Its tables are made when it is first used."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from functools import partial

from langgraph.store.base import BaseStore, Op, Result
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import SqliteStore
from psycopg import Cursor

from planloom.storage.database import Row, Sql
from planloom.storage.migrations import migrate_library
from planloom.storage.postgres import Postgres, lock_migrations
from planloom.storage.sqlite import Sqlite


class _OnPostgres(PostgresStore):
    def __init__(self, db: Postgres) -> None:
        super().__init__(None)  # type: ignore[arg-type]
        self.db = db
        self._is_set_up = False

    def setup(self) -> None:
        self.db.transact(
            lambda sql: migrate_library(lock_migrations(sql), "store_migrations", self.MIGRATIONS)
        )
        self._is_set_up = True

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        if not self._is_set_up:
            self.setup()
        return self.db.retrying(partial(super().batch, list(ops)))

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await self.db.call(self.batch, ops)

    @contextmanager
    def _cursor(self, *, pipeline: bool = False) -> Iterator[Cursor[Row]]:
        with self.db.connection() as connection, connection.cursor(binary=True) as cursor:
            yield cursor


class _Joined(SqliteStore):
    """Works inside the transaction that its caller has begun."""

    @contextmanager
    def _cursor(self, *, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
        with closing(self.conn.cursor()) as cursor:
            yield cursor


class _OnSqlite(BaseStore):
    def __init__(self, db: Sqlite) -> None:
        self.db = db

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        def work(sql: Sql) -> list[Result]:
            migrate_library(sql, "store_migrations", SqliteStore.MIGRATIONS)
            return _Joined(self.db.connection).batch(ops)

        return self.db.transact(work)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await self.db.call(self.batch, ops)


def store_for(db: Postgres | Sqlite) -> BaseStore:
    return _OnPostgres(db) if isinstance(db, Postgres) else _OnSqlite(db)

"""LangGraph's store, in our database. Its tables are made when it is first used."""

import math
import operator
import sqlite3
from array import array
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from typing import Any

from langchain_core.embeddings import Embeddings
from langgraph.store.base import BaseStore, GetOp, Op, PutOp, Result, SearchOp
from langgraph.store.postgres import PostgresStore
from langgraph.store.sqlite import SqliteStore

from planloom.errors import ConfigError
from planloom.plumbing.threads import in_thread
from planloom.storage import runs
from planloom.storage.database import Database, Sql
from planloom.storage.leases import WRITING_FOR, Lease, fenced
from planloom.storage.migrations import migrate_library
from planloom.storage.postgres.database import Connection, Postgres, lock_migrations
from planloom.storage.sqlite.database import Sqlite

# For this transaction only: pgvector may be installed in another schema than ours.
_FIND_PGVECTOR = """SELECT set_config('search_path', concat(current_setting('search_path'), ',',
    extnamespace::regnamespace), true) FROM pg_extension WHERE extname = 'vector'"""


class Reindexed(dict[str, object]):
    """A value that is put again only for its vector. It is not its writer's, and revives no deleted item."""


class _Store(BaseStore):
    """With `embeddings`, an item's "text" is indexed, and a search with a query goes by meaning."""

    def __init__(self, embeddings: Embeddings | None) -> None:
        self.embeddings = embeddings

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await in_thread(self.batch, ops)

    def _index(self, ops: list[Op]) -> Any:
        """Embed now, so that no connection or lock is held while the model works."""
        if not self.embeddings:
            return None
        texts = [op.value["text"] for op in ops if isinstance(op, PutOp) and op.value]
        queries = [op.query for op in ops if isinstance(op, SearchOp) and op.query]
        vectors = dict(zip(texts, self.embeddings.embed_documents(texts) if texts else (), strict=True))
        vectors |= {query: self.embeddings.embed_query(query) for query in queries}
        return {
            "fields": ["text"],
            "embed": lambda asked: [list(map(float, vectors[text])) for text in asked],
        }


class _OnPostgres(_Store):
    def __init__(self, db: Postgres, embeddings: Embeddings | None) -> None:
        super().__init__(embeddings)
        self.db = db
        self._is_set_up = False

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        if not self._is_set_up:
            self.db.transact(self._set_up)
            self._is_set_up = True
        index = self._index(ops := list(ops))
        db, lease = _for_these(self.db, ops), WRITING_FOR.get()

        def work(sql: Sql, connection: Connection) -> list[Result]:
            db.require_lease(sql)
            _record_writers(self.db, sql, ops, lease)
            if index:
                sql(_FIND_PGVECTOR)
            return PostgresStore(connection, index=index).batch([*_without_revivals(self.db, sql, ops)])

        return self.db.transact_on(work)

    def _set_up(self, sql: Sql) -> None:
        migrate_library(lock_migrations(sql), "store_migrations", PostgresStore.MIGRATIONS)
        if not self.embeddings:
            return
        if not sql("SELECT 1 FROM pg_available_extensions WHERE name = 'vector'"):
            raise ConfigError(
                f"Recall by meaning needs pgvector, which {self.db.label} does not have. Install it on the "
                "server, or leave embeddings= out to recall by words."
            )
        # No fixed size, so that the model can change. No approximate index, which would lose one user's
        # memories among everyone else's.
        extension, table = (migration.sql for migration in PostgresStore.VECTOR_MIGRATIONS[:2])
        sql(_FIND_PGVECTOR)
        migrate_library(
            sql, "vector_migrations", [extension, table.replace("%(vector_type)s(%(dims)s)", "vector")]
        )


class _OnSqlite(_Store):
    def __init__(self, db: Sqlite, embeddings: Embeddings | None) -> None:
        super().__init__(embeddings)
        self.db = db

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        index, lease = self._index(ops := list(ops)), WRITING_FOR.get()

        def work(sql: Sql) -> list[Result]:
            _record_writers(self.db, sql, ops, lease)
            migrate_library(sql, "store_migrations", SqliteStore.MIGRATIONS)
            migrate_library(sql, "vector_migrations", SqliteStore.VECTOR_MIGRATIONS)
            # Many builds of Python cannot load the extension that has this function.
            self.db.connection.create_function("vec_distance_cosine", 2, _cosine_distance)
            for op in ops:
                if isinstance(op, PutOp):  # SQLite does not cascade by default
                    sql(
                        "DELETE FROM store_vectors WHERE prefix = ? AND key = ?",
                        ".".join(op.namespace),
                        op.key,
                    )
            return _Joined(self.db.connection, index=index).batch([*_without_revivals(self.db, sql, ops)])

        return _for_these(self.db, ops).transact(work)


class _Joined(SqliteStore):
    """Works inside the transaction that its caller has begun."""

    @contextmanager
    def _cursor(self, *, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
        with closing(self.conn.cursor()) as cursor:
            yield cursor


def _for_these(db: Database, ops: list[Op]) -> Database:
    return fenced(db) if any(isinstance(op, PutOp) for op in ops) else db


def _record_writers(db: Database, sql: Sql, ops: list[Op], lease: Lease | None) -> None:
    """So that erasing a thread finds what its runs have put in the store."""
    while lease and lease.unfenced is not db:  # an agent with no database writes for the run that called it
        lease = lease.outer
    for op in (op for op in ops if isinstance(op, PutOp)):
        item = ".".join(op.namespace), op.key
        if op.value is None:
            sql("DELETE FROM planloom_memories WHERE prefix = ? AND key = ?", *item)
        elif lease and not isinstance(op.value, Reindexed):
            # No fence stops code that has outlived its run.
            if not sql(
                f"SELECT 1 FROM planloom_runs WHERE thread_id = ? LIMIT 1{db.for_share}", lease.thread_id
            ):
                runs.require_not_erased(sql, lease.thread_id)
            sql(
                "INSERT INTO planloom_memories VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                lease.thread_id,
                *item,
            )


def _without_revivals(db: Database, sql: Sql, ops: list[Op]) -> Iterator[Op]:
    exists = f"SELECT 1 FROM store WHERE prefix = ? AND key = ?{db.for_update}"
    for op in ops:
        if isinstance(op, PutOp) and isinstance(op.value, Reindexed):
            yield op if sql(exists, ".".join(op.namespace), op.key) else GetOp(op.namespace, op.key)
        else:
            yield op


def written_by(db: Database, thread_id: str) -> list[tuple[tuple[str, ...], str]]:
    """The namespace and key of each item that the thread's runs have written."""
    rows = db.query("SELECT prefix, key FROM planloom_memories WHERE thread_id = ?", thread_id)
    return [(tuple(row["prefix"].split(".")), row["key"]) for row in rows]


def _cosine_distance(first: bytes, second: bytes) -> float:
    a, b = array("f", first), array("f", second)
    product: float = sum(map(operator.mul, a, b))
    return 1 - product / (math.hypot(*a) * math.hypot(*b) or 1)


def store_for(db: Postgres | Sqlite, embeddings: Embeddings | None = None) -> BaseStore:
    return _OnPostgres(db, embeddings) if isinstance(db, Postgres) else _OnSqlite(db, embeddings)

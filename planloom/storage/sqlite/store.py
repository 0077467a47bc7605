"""LangGraph's SQLite store on our connection."""

import math
import operator
import sqlite3
from array import array
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager

from langchain_core.embeddings import Embeddings
from langgraph.store.base import Op, PutOp, Result
from langgraph.store.sqlite import SqliteStore

from planloom.storage.database import Sql
from planloom.storage.leases import WRITING_FOR
from planloom.storage.migrations import migrate_library
from planloom.storage.sqlite.database import Sqlite
from planloom.storage.store import OwnStore, for_these, record_writers, without_revivals


class StoreOnSqlite(OwnStore):
    def __init__(self, db: Sqlite, embeddings: Embeddings | None) -> None:
        super().__init__(embeddings)
        self.db = db

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        index, lease = self._index(ops := list(ops)), WRITING_FOR.get()

        def work(sql: Sql) -> list[Result]:
            record_writers(self.db, sql, ops, lease)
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
            return _Joined(self.db.connection, index=index).batch([*without_revivals(self.db, sql, ops)])

        return for_these(self.db, ops).transact(work)


class _Joined(SqliteStore):
    """Works inside the transaction that its caller has begun."""

    @contextmanager
    def _cursor(self, *, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
        with closing(self.conn.cursor()) as cursor:
            yield cursor


def _cosine_distance(first: bytes, second: bytes) -> float:
    a, b = array("f", first), array("f", second)
    product: float = sum(map(operator.mul, a, b))
    return 1 - product / (math.hypot(*a) * math.hypot(*b) or 1)

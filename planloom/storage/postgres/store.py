"""LangGraph's Postgres store on our pool."""

from collections.abc import Iterable

from langchain_core.embeddings import Embeddings
from langgraph.store.base import Op, Result
from langgraph.store.postgres import PostgresStore

from planloom.errors import ConfigError
from planloom.storage.database import Sql
from planloom.storage.leases import WRITING_FOR
from planloom.storage.migrations import migrate_library
from planloom.storage.postgres.database import Connection, Postgres, lock_migrations
from planloom.storage.store import OwnStore, for_these, record_writers, without_revivals

# For this transaction only: pgvector may be installed in another schema than ours.
_FIND_PGVECTOR = """SELECT set_config('search_path', concat(current_setting('search_path'), ',',
    extnamespace::regnamespace), true) FROM pg_extension WHERE extname = 'vector'"""


class StoreOnPostgres(OwnStore):
    def __init__(self, db: Postgres, embeddings: Embeddings | None) -> None:
        super().__init__(embeddings)
        self.db = db
        self._is_set_up = False

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        if not self._is_set_up:
            self.db.transact(self._set_up)
            self._is_set_up = True
        index = self._index(ops := list(ops))
        db, lease = for_these(self.db, ops), WRITING_FOR.get()

        def work(sql: Sql, connection: Connection) -> list[Result]:
            db.require_lease(sql)
            record_writers(self.db, sql, ops, lease)
            if index:
                sql(_FIND_PGVECTOR)
            return PostgresStore(connection, index=index).batch([*without_revivals(self.db, sql, ops)])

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

"""SQLite: one connection a process, shared under a lock."""

import functools
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from langgraph.checkpoint.sqlite import SqliteSaver

from planloom.errors import StorageError
from planloom.storage import migrations
from planloom.storage.database import Database, Row, Sql, T
from planloom.storage.list_tables import Dialect

BUSY_SECONDS = 30.0


class Sqlite(Database):
    workers = 1
    has_fts = True
    connection: sqlite3.Connection

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path
        self.label = f"sqlite:///{path}"

    def query(self, statement: str, /, *params: Any) -> list[Row]:
        with self.locked():
            return _execute(self.connection, statement, *params)

    def transact(self, work: Callable[[Sql], T]) -> T:
        with self.locked():
            return _transact(self.connection, work)

    @contextmanager
    def locked(self) -> Iterator[None]:
        try:
            self.open()
            with self._lock:
                yield
        except (sqlite3.Error, OSError) as error:
            raise StorageError(
                f"Cannot use {self.label}: {error}. Check that it is an SQLite file in a folder that you can "
                "write to, and that no stopped process has it locked."
            ) from error

    def _open(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._connect(self.path)
        deadline = time.monotonic() + BUSY_SECONDS
        while True:
            try:
                SqliteSaver(self.connection).setup()
                break
            except sqlite3.OperationalError as error:  # switching to WAL does not wait for a lock by itself
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.02)
        self.connection.execute("PRAGMA synchronous = FULL")
        _migrate(self.connection, dialect="sqlite")

    def _connect(self, path: Path) -> None:
        self._lock = threading.RLock()
        self.connection = sqlite3.connect(path, BUSY_SECONDS, isolation_level=None, check_same_thread=False)
        self.connection.create_function("planloom_now", 0, time.time)
        weakref.finalize(self, self.connection.close).atexit = False


class Scratch(Sqlite):
    """Holds one call's records in memory when there is no `db`, so that the runtime has one code path."""

    durable = False
    has_fts = False
    _TABLES = ("planloom_runs", "planloom_requests", "planloom_ledger", "planloom_results")

    def __init__(self, *, inline: bool) -> None:
        super().__init__(Path(":memory:"))
        self._inline = inline

    async def call(self, function: Callable[..., T], /, *args: Any) -> T:
        # LangGraph's server forbids any sqlite3 call on its loop, even one that cannot block.
        return function(*args) if self._inline else await super().call(function, *args)

    def dump(self) -> dict[str, list[Row]]:
        return {table: self.query(f"SELECT * FROM {table}") for table in self._TABLES}

    def restore(self, dumped: dict[str, list[Row]]) -> None:
        for table in self._TABLES:
            known = [column["name"] for column in self.query(f"PRAGMA table_info({table})")]
            for row in dumped.get(table, ()):
                columns = [column for column in known if column in row]
                marks = ", ".join("?" * len(columns))
                self.query(
                    f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({marks})", *map(row.get, columns)
                )

    def _open(self) -> None:
        self._connect(self.path)
        self.connection.deserialize(_empty_tables())


@functools.cache
def _empty_tables() -> bytes:
    with closing(sqlite3.connect(":memory:", isolation_level=None)) as connection:
        connection.execute("PRAGMA page_size = 1024")
        _migrate(connection, dialect=None)
        return connection.serialize()


def _migrate(connection: sqlite3.Connection, dialect: Dialect | None) -> None:
    writes = "SELECT thread_id, type, value AS blob FROM writes"
    _transact(
        connection,
        functools.partial(
            migrations.migrate, serial="INTEGER PRIMARY KEY", blob="BLOB", writes=writes, dialect=dialect
        ),
    )


def _transact(connection: sqlite3.Connection, work: Callable[[Sql], T]) -> T:
    connection.execute("BEGIN IMMEDIATE")
    with connection:
        return work(functools.partial(_execute, connection))


def _execute(connection: sqlite3.Connection, statement: str, /, *params: Any) -> list[Row]:
    cursor = connection.execute(statement, params)
    columns = [column[0] for column in cursor.description or ()]
    return [dict(zip(columns, row, strict=True)) for row in cursor.fetchall()]

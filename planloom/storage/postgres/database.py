"""Postgres: a pool that outlives restarts, and works behind PgBouncer in transaction mode."""

import functools
import logging
import re
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from urllib.parse import unquote

import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from psycopg.conninfo import conninfo_to_dict
from psycopg.rows import dict_row
from psycopg_pool import ConnectionPool

from planloom.errors import ConfigError, StorageError
from planloom.storage import migrations
from planloom.storage.database import Database, Row, Sql, T

OUTAGE_SECONDS = 30.0  # how long a statement waits for a database that has gone away
_MIGRATION_LOCK = 0x706C616E6C6F6F6D  # "planloom"
_NOW = "extract(epoch FROM statement_timestamp())::float8"
# Channels are shared by a whole database. A table's oid is one schema's, however the URL reaches it.
CHANNEL = "'planloom_' || 'planloom_runs'::regclass::oid"
PAYLOAD_CHARACTERS = 1000  # of an agent's name. Postgres refuses a payload of 8,000 bytes

Connection = psycopg.Connection[Row]

log = logging.getLogger("planloom")


class Postgres(Database):
    resends = True
    head = "planloom_head(thread_id, ns)"
    for_update = " FOR UPDATE"
    for_share = " FOR KEY SHARE"
    notifying = f" RETURNING pg_notify({CHANNEL}, left(agent, {PAYLOAD_CHARACTERS}))"
    is_behind_a_pooler = False  # known once it is open
    outlasts_outages = False  # a worker sets it: it has no caller to raise to, and may hold a write's result

    def __init__(self, url: str) -> None:
        super().__init__()
        url, schema = _take_parameter(url, "schema")
        url, pool_size = _take_parameter(url, "pool_size")
        if schema is not None and not re.fullmatch(r"[A-Za-z_][\w-]{0,62}", schema):
            raise ConfigError("The URL's schema= must be a name of letters, digits, _ and -.")
        if pool_size is not None and not (pool_size.isdecimal() and int(pool_size) > 0):
            raise ConfigError("The URL's pool_size= must be a whole number, 1 or more.")
        self._schema = schema and f'"{schema}"'
        self.workers = int(pool_size or 10)
        self.settings = {"connect_timeout": "5", "application_name": "planloom"} | _parse(url)
        place = ":".join(filter(None, (self.settings.get(key) for key in ("host", "port"))))
        self.label = f"postgresql://{place}/{self.settings.get('dbname', '')}"

    def query(self, statement: str, /, *params: Any) -> list[Row]:
        def work() -> list[Row]:
            with self.connection() as connection:
                return _execute(connection, statement, *params)

        return self.retrying(work)

    def transact(self, work: Callable[[Sql], T]) -> T:
        return self.transact_on(lambda sql, connection: work(sql))

    def transact_on(self, work: Callable[[Sql, Connection], T]) -> T:
        """For a library that wants the connection itself."""

        def attempt() -> T:
            with self._pool.connection() as connection, self._transaction(connection):
                return work(functools.partial(_execute, connection), connection)

        return self.retrying(attempt)

    @contextmanager
    def connection(self) -> Iterator[Connection]:
        connection = self._pool.getconn()
        try:
            if self._schema:
                with self._transaction(connection):
                    yield connection
            else:
                yield connection
        finally:
            self._pool.putconn(connection)

    def retrying(self, work: Callable[[], T]) -> T:
        self.open()
        deadline = time.monotonic() + OUTAGE_SECONDS
        while True:
            try:
                return work()
            except psycopg.Error as error:
                is_overdue = time.monotonic() > deadline
                if not _is_outage(error) or (is_overdue and not self.outlasts_outages):
                    raise self.failed(error) from None
                if is_overdue:
                    log.warning("Still waiting. %s", self.failed(error))
                    deadline += OUTAGE_SECONDS
                time.sleep(0.05)
                self._pool.check()  # after a restart, the idle connections are dead too

    @contextmanager
    def _transaction(self, connection: Connection) -> Iterator[None]:
        with connection.transaction():
            # A process that freezes in here must not keep its row locks for longer than its lease.
            settings = "SET LOCAL idle_in_transaction_session_timeout = '5s'"
            connection.execute(
                f"{settings}; SET LOCAL search_path = {self._schema}" if self._schema else settings
            )
            yield

    def _open(self) -> None:
        options: dict[str, Any] = {"autocommit": True, "prepare_threshold": None, "row_factory": dict_row}
        options |= self.settings
        try:
            with Connection.connect(**options) as connection:
                self._migrate(connection)
                # A transaction pooler may refuse prepared statements. It gives itself away by a made-up pid.
                backend = _execute(connection, "SELECT pg_backend_pid() AS pid")[0]["pid"]
                self.is_behind_a_pooler = backend != connection.info.backend_pid
                options["prepare_threshold"] = None if self.is_behind_a_pooler else 2
        except psycopg.Error as error:
            raise self.failed(error) from None
        self._pool = ConnectionPool[Connection](
            kwargs=options,
            min_size=0,
            max_size=self.workers,
            max_idle=60,
            timeout=2,
            reconnect_timeout=2,
            open=True,
        )
        weakref.finalize(self, self._pool.close, 0.1)

    def _migrate(self, connection: Connection) -> None:
        sql = functools.partial(_execute, connection)
        library = PostgresSaver.MIGRATIONS
        try:
            with self._transaction(connection):
                ours_are_current = migrations.applied(sql) == len(migrations.MIGRATIONS)
                if ours_are_current and migrations.library_applied(sql, "checkpoint_migrations") >= len(
                    library
                ):
                    return
        except psycopg.errors.UndefinedTable:
            pass
        with self._transaction(connection):
            lock_migrations(sql)
            if self._schema and not sql("SELECT to_regnamespace(?) AS found", self._schema)[0]["found"]:
                sql(f"CREATE SCHEMA {self._schema}")
            migrations.migrate_library(sql, "checkpoint_migrations", library)
            migrations.migrate(
                sql,
                serial="BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY",
                blob="BYTEA",
                writes="SELECT thread_id, type, blob FROM checkpoint_writes",
                dialect="postgres",
            )

    def failed(self, error: psycopg.Error) -> StorageError:
        cause = " ".join(str(error).split())
        if password := self.settings.get("password"):
            cause = cause.replace(password, "***")
        return StorageError(
            f"Cannot use {self.label}: {cause}. Check that the server is running, that the database exists, "
            "and the URL's user and password."
        )


def lock_migrations(sql: Sql) -> Sql:
    sql("SELECT pg_advisory_xact_lock(?)", _MIGRATION_LOCK)
    return sql


def _execute(connection: Connection, statement: str, /, *params: Any) -> list[Row]:
    cursor = connection.execute(_translate(statement, bool(params)), params or None)
    return cursor.fetchall() if cursor.rownumber is not None else []


@functools.lru_cache(maxsize=512)
def _translate(statement: str, has_params: bool) -> str:
    return (statement.replace("?", "%s") if has_params else statement).replace("planloom_now()", _NOW)


def _is_outage(error: psycopg.Error) -> bool:
    if isinstance(error, psycopg.errors.IdleInTransactionSessionTimeout):
        return True
    if error.diag.constraint_name == "planloom_receipts_pkey":  # the first sending committed meanwhile
        return True
    # No code at all, or: connection, deadlock, shutdown.
    return isinstance(error, psycopg.OperationalError) and (error.sqlstate or "08").startswith(
        ("08", "40", "57P")
    )


def _take_parameter(url: str, name: str) -> tuple[str, str | None]:
    base, _, query = url.partition("?")
    pairs = query.split("&")
    ours = [pair.partition("=")[2] for pair in pairs if pair.startswith(f"{name}=")]
    rest = "&".join(pair for pair in pairs if not pair.startswith(f"{name}="))
    return (f"{base}?{rest}" if rest else base), (unquote(ours[-1]) if ours else None)


def _parse(url: str) -> dict[str, str]:
    """Parse the URL, and never repeat any of a bad one: a password may be anywhere in it."""
    try:
        settings = {key: str(value) for key, value in conninfo_to_dict(url).items()}
    except psycopg.Error:
        settings = {"port": "bad"}
    strays = any("@" in settings.get(key, "") for key in ("host", "dbname"))
    if strays or not re.fullmatch(r"[\d,]*", settings.get("port", "")):
        raise ConfigError(
            "The database URL is malformed. Write postgresql://user:password@host:5432/database, with any "
            "of @ : / ? % in the password percent-encoded, and only libpq's parameters, schema or pool_size."
        )
    return settings

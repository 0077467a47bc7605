"""The tables, as numbered migrations. A released migration is never edited: add another."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

from planloom.errors import IncompatibleThreadError
from planloom.state.agent import PATTERN_CHANNELS, RESERVED_CHANNELS, Ownership
from planloom.storage import list_tables
from planloom.storage.checkpoints import OpaqueSerializer
from planloom.storage.database import Sql
from planloom.storage.owners import NOBODY, OPERATOR, Caller

MIGRATIONS = [
    """
    CREATE TABLE planloom_leases (
        thread_id TEXT NOT NULL, ns TEXT NOT NULL, holder TEXT NOT NULL UNIQUE, expires_at {time} NOT NULL,
        PRIMARY KEY (thread_id, ns)
    );
    CREATE TABLE planloom_runs (
        seq {serial}, id TEXT NOT NULL, thread_id TEXT NOT NULL, ns TEXT NOT NULL,
        parent TEXT NOT NULL, agent TEXT NOT NULL, pattern TEXT NOT NULL, task TEXT NOT NULL,
        status TEXT NOT NULL, reason TEXT, answer TEXT, cancelled INTEGER NOT NULL DEFAULT 0,
        limits TEXT NOT NULL, spent TEXT NOT NULL, holder TEXT,
        decided INTEGER NOT NULL DEFAULT 0, decided_seen INTEGER NOT NULL DEFAULT 0,
        background INTEGER NOT NULL DEFAULT 0, failures INTEGER NOT NULL DEFAULT 0,
        created_at {time} NOT NULL, saved_at {time} NOT NULL, seen_at {time} NOT NULL,
        UNIQUE (thread_id, id)
    );
    CREATE INDEX planloom_runs_held ON planloom_runs (holder) WHERE holder IS NOT NULL;
    CREATE INDEX planloom_runs_unfinished ON planloom_runs (agent)
        WHERE status IN ('running', 'waiting', 'failed');
    CREATE TABLE planloom_submissions (
        seq {serial}, run_id TEXT NOT NULL UNIQUE, thread_id TEXT NOT NULL, agent TEXT NOT NULL,
        message TEXT NOT NULL, created_at {time} NOT NULL
    );
    CREATE INDEX planloom_submissions_by_thread ON planloom_submissions (thread_id, seq);
    CREATE TABLE planloom_approvers (name TEXT PRIMARY KEY, token_hash TEXT NOT NULL UNIQUE);
    CREATE TABLE planloom_sessions (
        id_hash TEXT PRIMARY KEY, token_hash TEXT NOT NULL, expires_at {time} NOT NULL
    );
    CREATE TABLE planloom_requests (
        seq {serial}, id TEXT NOT NULL UNIQUE, thread_id TEXT NOT NULL, run_id TEXT NOT NULL,
        agent TEXT NOT NULL, status TEXT NOT NULL, expires_at {time}, ticket TEXT NOT NULL
    );
    CREATE INDEX planloom_requests_by_run ON planloom_requests (thread_id, run_id);
    CREATE INDEX planloom_requests_pending ON planloom_requests (seq) WHERE status = 'pending';
    CREATE INDEX planloom_requests_by_agent ON planloom_requests (agent, seq) WHERE status = 'pending';
    CREATE INDEX planloom_requests_expiring ON planloom_requests (expires_at)
        WHERE status = 'pending' AND expires_at IS NOT NULL;
    CREATE TABLE planloom_audit (
        seq {serial}, at {time} NOT NULL, thread_id TEXT NOT NULL, request_id TEXT NOT NULL,
        event TEXT NOT NULL, detail TEXT NOT NULL, write_id TEXT NOT NULL
    );
    CREATE INDEX planloom_audit_by_thread ON planloom_audit (thread_id, seq);
    CREATE INDEX planloom_audit_by_request ON planloom_audit (request_id, seq);
    CREATE TABLE planloom_ledger (
        seq {serial}, id TEXT NOT NULL UNIQUE, thread_id TEXT NOT NULL, run_id TEXT NOT NULL,
        ns TEXT NOT NULL, checkpoint_id TEXT NOT NULL, agent TEXT NOT NULL,
        name TEXT NOT NULL, args TEXT NOT NULL, fingerprint TEXT NOT NULL, keyed INTEGER NOT NULL,
        undoes TEXT, attempt INTEGER NOT NULL, claim TEXT NOT NULL, result TEXT, happened INTEGER,
        started_at {time} NOT NULL, finished_at {time}
    );
    CREATE INDEX planloom_ledger_by_call ON planloom_ledger (thread_id, fingerprint);
    CREATE TABLE planloom_results (
        thread_id TEXT NOT NULL, id TEXT NOT NULL, is_json INTEGER NOT NULL, body {bytes} NOT NULL,
        PRIMARY KEY (thread_id, id)
    );
    CREATE TABLE planloom_tapes (
        seq {serial}, thread_id TEXT NOT NULL, run_id TEXT NOT NULL, lines {bytes} NOT NULL
    );
    CREATE INDEX planloom_tapes_by_thread ON planloom_tapes (thread_id);
    CREATE TABLE planloom_daily (
        tenant TEXT NOT NULL, day TEXT NOT NULL, steps BIGINT NOT NULL, tokens BIGINT NOT NULL,
        usd DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (tenant, day)
    )
    """,
    """
    CREATE TABLE planloom_receipts (
        id TEXT PRIMARY KEY,
        holder TEXT NOT NULL REFERENCES planloom_leases (holder) ON UPDATE CASCADE ON DELETE CASCADE
    );
    CREATE INDEX planloom_receipts_by_holder ON planloom_receipts (holder);
    ALTER TABLE planloom_runs ADD COLUMN configurable TEXT;
    ALTER TABLE planloom_ledger ADD COLUMN tool_call_id TEXT
    """,
    """
    CREATE TABLE planloom_owners (
        thread_id TEXT PRIMARY KEY, tenant TEXT NOT NULL, user_id TEXT NOT NULL, private_to TEXT NOT NULL
    );
    CREATE INDEX planloom_owners_by_name ON planloom_owners (tenant, user_id);
    ALTER TABLE planloom_approvers ADD COLUMN tenant TEXT;
    CREATE TABLE planloom_followers (thread_id TEXT PRIMARY KEY, until {time} NOT NULL);
    CREATE TABLE planloom_steering (
        seq {serial}, id TEXT NOT NULL UNIQUE, thread_id TEXT NOT NULL, message TEXT NOT NULL,
        created_at {time} NOT NULL
    );
    CREATE INDEX planloom_steering_by_thread ON planloom_steering (thread_id);
    CREATE INDEX planloom_runs_by_time ON planloom_runs (created_at, thread_id) WHERE id <> '';
    CREATE TABLE planloom_forks (
        source_id TEXT NOT NULL, fork_id TEXT NOT NULL, PRIMARY KEY (source_id, fork_id)
    );
    CREATE TABLE planloom_memories (
        thread_id TEXT NOT NULL, prefix TEXT NOT NULL, key TEXT NOT NULL, PRIMARY KEY (prefix, key, thread_id)
    );
    CREATE INDEX planloom_memories_by_thread ON planloom_memories (thread_id);
    ALTER TABLE planloom_runs ADD COLUMN tenant TEXT;
    ALTER TABLE planloom_runs ADD COLUMN user_id TEXT;
    ALTER TABLE planloom_runs ADD COLUMN tokens BIGINT NOT NULL DEFAULT 0;
    ALTER TABLE planloom_runs ADD COLUMN usd DOUBLE PRECISION NOT NULL DEFAULT 0;
    ALTER TABLE planloom_runs ADD COLUMN words TEXT NOT NULL DEFAULT '';
    ALTER TABLE planloom_runs ADD COLUMN last_tools TEXT NOT NULL DEFAULT '[]';
    ALTER TABLE planloom_submissions ADD COLUMN tenant TEXT;
    ALTER TABLE planloom_submissions ADD COLUMN user_id TEXT;
    ALTER TABLE planloom_submissions ADD COLUMN words TEXT NOT NULL DEFAULT '';
    ALTER TABLE planloom_requests ADD COLUMN tenant TEXT;
    ALTER TABLE planloom_requests ADD COLUMN user_id TEXT;
    ALTER TABLE planloom_requests ADD COLUMN created_at {time} NOT NULL DEFAULT 0;
    ALTER TABLE planloom_requests ADD COLUMN type TEXT NOT NULL DEFAULT '';
    ALTER TABLE planloom_requests ADD COLUMN name TEXT NOT NULL DEFAULT '';
    ALTER TABLE planloom_requests ADD COLUMN words TEXT NOT NULL DEFAULT '';
    ALTER TABLE planloom_audit ADD COLUMN tenant TEXT;
    ALTER TABLE planloom_audit ADD COLUMN user_id TEXT;
    ALTER TABLE planloom_audit ADD COLUMN agent TEXT;
    ALTER TABLE planloom_audit ADD COLUMN name TEXT;
    ALTER TABLE planloom_audit ADD COLUMN type TEXT;
    CREATE TABLE planloom_run_tools (
        tool TEXT NOT NULL, created_at {time} NOT NULL, seq BIGINT NOT NULL, thread_id TEXT NOT NULL,
        agent TEXT NOT NULL, tenant TEXT NOT NULL, user_id TEXT NOT NULL,
        PRIMARY KEY (tool, created_at, seq, agent, tenant, user_id)
    );
    CREATE INDEX planloom_run_tools_by_thread ON planloom_run_tools (thread_id);
    CREATE TABLE planloom_totals (
        tenant TEXT NOT NULL, day INTEGER NOT NULL, agent TEXT NOT NULL,
        runs BIGINT NOT NULL, failed BIGINT NOT NULL, cut_short BIGINT NOT NULL,
        tokens BIGINT NOT NULL, usd DOUBLE PRECISION NOT NULL,
        PRIMARY KEY (tenant, day, agent)
    );
    CREATE TABLE planloom_waits (
        seq {serial}, id TEXT NOT NULL UNIQUE, thread_id TEXT NOT NULL, run_id TEXT NOT NULL, signal TEXT,
        status TEXT NOT NULL, value TEXT NOT NULL, created_at {time} NOT NULL, due_at {time}, ended_at {time}
    );
    CREATE INDEX planloom_waits_by_run ON planloom_waits (thread_id, run_id);
    CREATE INDEX planloom_waits_due ON planloom_waits (due_at) WHERE status = 'open' AND due_at IS NOT NULL;
    CREATE TABLE planloom_signals (
        seq {serial}, id TEXT NOT NULL UNIQUE, thread_id TEXT NOT NULL, name TEXT NOT NULL, value TEXT,
        created_at {time} NOT NULL
    );
    CREATE INDEX planloom_signals_by_thread ON planloom_signals (thread_id, name);
    DROP INDEX planloom_runs_unfinished;
    CREATE INDEX planloom_runs_awake ON planloom_runs (agent) WHERE status IN ('running', 'waiting', 'failed')
        AND CASE WHEN status = 'waiting' AND decided <= decided_seen THEN 0 ELSE 1 END = 1;
    CREATE TABLE planloom_placeholders (
        thread_id TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (thread_id, name)
    );
    DROP INDEX planloom_tapes_by_thread;
    CREATE INDEX planloom_tapes_by_thread ON planloom_tapes (thread_id, seq)
    """,
]
_ADDS_OWNERS = _ADDS_LISTS = _ADDS_HEAD = 3
_THREADS_AT_ONCE = 500
# A volatile function sees what was committed while its statement waited for the lease. A subquery would not.
_HEAD = """CREATE FUNCTION planloom_head(thread TEXT, namespace TEXT) RETURNS TEXT
    LANGUAGE plpgsql VOLATILE AS $$ BEGIN
        RETURN (SELECT max(checkpoint_id) FROM checkpoints
            WHERE thread_id = thread AND checkpoint_ns = namespace);
    END $$"""


def applied(sql: Sql) -> int:
    version: int = sql("SELECT coalesce(max(version), 0) AS version FROM planloom_migrations")[0]["version"]
    if version > len(MIGRATIONS):
        raise IncompatibleThreadError(
            f"This database is at migration {version}, and this Planloom knows only {len(MIGRATIONS)}. "
            "Upgrade Planloom."
        )
    return version


def migrate(sql: Sql, *, serial: str, blob: str, writes: str, dialect: list_tables.Dialect | None) -> None:
    """Apply what is missing, under the caller's lock.

    `writes` selects LangGraph's, as `type` and `blob`. `dialect` is None for a database in memory.
    """
    sql("CREATE TABLE IF NOT EXISTS planloom_migrations (version INTEGER PRIMARY KEY)")
    for version in range(applied(sql), len(MIGRATIONS)):
        script = MIGRATIONS[version].format(serial=serial, bytes=blob, time="DOUBLE PRECISION")
        for statement in script.split(";"):
            sql(statement)
        if version + 1 == _ADDS_OWNERS:
            _record_owners_and_forks(sql, writes)
        if version + 1 == _ADDS_LISTS and dialect:
            list_tables.build(sql, dialect)
        if version + 1 == _ADDS_HEAD and dialect == "postgres":
            sql(_HEAD)
        sql("INSERT INTO planloom_migrations VALUES (?)", version + 1)


class _Start(NamedTuple):
    caller: Caller
    forked_from: list[str]


def _record_owners_and_forks(sql: Sql, writes: str) -> None:
    every = "SELECT thread_id FROM planloom_runs UNION SELECT thread_id FROM planloom_submissions"
    thread_ids = [row["thread_id"] for row in sql(every)]
    for at in range(0, len(thread_ids), _THREADS_AT_ONCE):
        for thread_id, starts in _starts_on(sql, writes, thread_ids[at : at + _THREADS_AT_ONCE]).items():
            if owner := _sole_owner([start.caller for start in starts if start.caller != OPERATOR]):
                sql("INSERT INTO planloom_owners VALUES (?, ?, ?, ?)", thread_id, *owner.values())
            for source_id in {source_id for start in starts for source_id in start.forked_from}:
                sql("INSERT INTO planloom_forks VALUES (?, ?)", source_id, thread_id)


def _sole_owner(callers: list[Caller]) -> Ownership | None:
    """The tenant that they all named; or where none named a tenant, the user."""
    names = {caller if caller.tenant == NOBODY else caller.tenant for caller in callers}
    return callers[0].as_owner("tenant") if len(names) == 1 else None


def _starts_on(sql: Sql, writes: str, thread_ids: list[str]) -> dict[str, list[_Start]]:
    """Oldest first. Only a run's checkpoints, or its queued message, say who started it."""
    among, serde = f"thread_id IN ({', '.join('?' * len(thread_ids))})", OpaqueSerializer()
    channels = PATTERN_CHANNELS.run, RESERVED_CHANNELS.run
    started = sql(
        f"{writes} WHERE channel IN (?, ?) AND {among} ORDER BY checkpoint_id", *channels, *thread_ids
    )
    queued = sql(
        f"SELECT thread_id, message FROM planloom_submissions WHERE {among} ORDER BY seq", *thread_ids
    )
    starts = defaultdict[str, list[_Start]](list)
    for row in (*started, *queued):
        with suppress(IncompatibleThreadError, LookupError, TypeError):  # a user's own channel of that name
            run = (
                json.loads(row["message"])["caller"]
                if "message" in row
                else serde.loads_typed((row["type"], row["blob"]))
            )
            caller = Caller.of(run["tenant"], run["user"])
            starts[row["thread_id"]].append(_Start(caller, run.get("forked_from", [])))
    return starts


def migrate_library(sql: Sql, table: str, statements: Sequence[str]) -> None:
    """Apply LangGraph's own migrations. Its `setup()` takes no lock, and cannot run inside ours."""
    sql(f"CREATE TABLE IF NOT EXISTS {table} (v INTEGER PRIMARY KEY)")
    for version in range(library_applied(sql, table), len(statements)):
        sql(statements[version].replace("CONCURRENTLY", ""))
        sql(f"INSERT INTO {table} VALUES (?)", version)


def library_applied(sql: Sql, table: str) -> int:
    count: int = sql(f"SELECT coalesce(max(v), -1) + 1 AS applied FROM {table}")[0]["applied"]
    return count

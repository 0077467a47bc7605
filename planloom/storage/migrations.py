"""The tables, as numbered migrations. A released migration is never edited: add another."""

from collections.abc import Sequence

from planloom.errors import IncompatibleThreadError
from planloom.storage.database import Sql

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
]


def applied(sql: Sql) -> int:
    version: int = sql("SELECT coalesce(max(version), 0) AS version FROM planloom_migrations")[0]["version"]
    if version > len(MIGRATIONS):
        raise IncompatibleThreadError(
            f"This database is at migration {version}, and this Planloom knows only {len(MIGRATIONS)}. "
            "Upgrade Planloom."
        )
    return version


def migrate(sql: Sql, *, serial: str, blob: str) -> None:
    """Apply what is missing. The caller holds a lock and a transaction."""
    sql("CREATE TABLE IF NOT EXISTS planloom_migrations (version INTEGER PRIMARY KEY)")
    for version in range(applied(sql), len(MIGRATIONS)):
        script = MIGRATIONS[version].format(serial=serial, bytes=blob, time="DOUBLE PRECISION")
        for statement in script.split(";"):
            sql(statement)
        sql("INSERT INTO planloom_migrations VALUES (?)", version + 1)


def migrate_library(sql: Sql, table: str, statements: Sequence[str]) -> None:
    """Apply LangGraph's own migrations. Its `setup()` takes no lock, and cannot run inside ours."""
    sql(f"CREATE TABLE IF NOT EXISTS {table} (v INTEGER PRIMARY KEY)")
    for version in range(library_applied(sql, table), len(statements)):
        sql(statements[version].replace("CONCURRENTLY", ""))
        sql(f"INSERT INTO {table} VALUES (?)", version)


def library_applied(sql: Sql, table: str) -> int:
    count: int = sql(f"SELECT coalesce(max(v), -1) + 1 AS applied FROM {table}")[0]["applied"]
    return count

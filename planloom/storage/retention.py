"""Deleting finished threads. The ledger, the requests and the audit trail are never deleted."""

from planloom.errors import ThreadBusyError, ThreadWaitingError, UnknownThreadError
from planloom.storage.connect import saver_for
from planloom.storage.database import Sql
from planloom.storage.owners import View
from planloom.storage.postgres.database import Postgres
from planloom.storage.runs import UNFINISHED
from planloom.storage.sqlite.database import Sqlite

_OUR_TABLES = ("planloom_results", "planloom_tapes", "planloom_steering", "planloom_runs")
_IDLE = f"""SELECT thread_id FROM planloom_runs {{where}} GROUP BY thread_id
    HAVING max(saved_at) <= planloom_now() - ? AND sum(CASE WHEN {UNFINISHED} THEN 1 ELSE 0 END) = 0"""


def delete_thread(db: Postgres | Sqlite, thread_id: str, idle_seconds: float = 0) -> None:
    def work(sql: Sql) -> None:
        # Taking the lease's row keeps a new run from starting halfway through.
        sql("DELETE FROM planloom_leases WHERE thread_id = ? AND expires_at < planloom_now()", thread_id)
        take = "INSERT INTO planloom_leases VALUES (?, '', ?, 0) ON CONFLICT DO NOTHING"
        sql(take, thread_id, holder := f"delete {thread_id}")
        _require_unwanted(sql, thread_id, holder)
        # A thread on which agents ran only as nodes belongs to the user's graph, which may itself be paused.
        if not sql("SELECT 1 FROM planloom_runs WHERE thread_id = ? AND ns = ''", thread_id):
            raise UnknownThreadError(f"No agent has a thread {thread_id!r} of its own in {db.label}.")
        if not sql(_IDLE.format(where="WHERE thread_id = ?"), thread_id, idle_seconds):
            raise ThreadWaitingError(
                f"Thread {thread_id!r} has an unfinished run. Cancel it, then delete it."
            )
        for table in (*saver_for(db).tables, *_OUR_TABLES):
            sql(f"DELETE FROM {table} WHERE thread_id = ?", thread_id)
        _require_unwanted(sql, thread_id, holder)  # `submit` takes no lease, so a message may have come since
        sql("DELETE FROM planloom_leases WHERE holder = ?", holder)

    db.transact(work)


def prune(db: Postgres | Sqlite, idle_seconds: float, view: View) -> list[str]:
    deleted, (owned, owner) = [], view.condition()
    for row in db.query(_IDLE.format(where=f"WHERE {owned}"), *owner, idle_seconds):
        try:
            delete_thread(db, row["thread_id"], idle_seconds)
        except (ThreadBusyError, ThreadWaitingError, UnknownThreadError):
            continue  # it came back to life, or another pruner took it
        deleted.append(row["thread_id"])
    return deleted


def _require_unwanted(sql: Sql, thread_id: str, holder: str) -> None:
    if sql("SELECT 1 FROM planloom_leases WHERE thread_id = ? AND holder <> ?", thread_id, holder):
        raise ThreadBusyError(f"Thread {thread_id!r} is busy. Let it finish or cancel it, then delete it.")
    if sql("SELECT 1 FROM planloom_submissions WHERE thread_id = ? LIMIT 1", thread_id):
        raise ThreadWaitingError(f"Thread {thread_id!r} has a message queued. Cancel it, then delete it.")

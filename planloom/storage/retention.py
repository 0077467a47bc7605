"""Deleting finished threads, and erasing any. The ledger, requests and audit trail keep their rows."""

import json
import uuid
from collections.abc import Callable
from typing import TYPE_CHECKING

from planloom.errors import ThreadBusyError, ThreadWaitingError, UnknownThreadError
from planloom.storage import audit, ledger, waits, word_index
from planloom.storage.connect import saver_for
from planloom.storage.database import Database, Sql, to_json
from planloom.storage.discarding import RUN_TABLES, delete_rows
from planloom.storage.owners import View
from planloom.storage.runs import UNFINISHED
from planloom.storage.sqlite.database import Sqlite

if TYPE_CHECKING:
    from planloom.storage.postgres.database import Postgres

_IDLE = f"""SELECT thread_id FROM planloom_runs {{where}} GROUP BY thread_id
    HAVING max(saved_at) <= planloom_now() - ? AND sum(CASE WHEN {UNFINISHED} THEN 1 ELSE 0 END) = 0"""


def delete_thread(db: "Postgres | Sqlite", thread_id: str, idle_seconds: float = 0) -> None:
    """Its words stay in SQLite's index until `word_index.purge`, which many deletions can share."""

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
        delete_rows(saver_for(db), sql, thread_id)
        _require_unwanted(sql, thread_id, holder)  # `submit` takes no lease, so a message may have come since
        sql("DELETE FROM planloom_leases WHERE holder = ?", holder)

    db.transact(work)


def prune(db: "Postgres | Sqlite", idle_seconds: float, view: View) -> list[str]:
    deleted, (owned, owner) = [], view.condition()
    for row in db.query(_IDLE.format(where=f"WHERE {owned}"), *owner, idle_seconds):
        try:
            delete_thread(db, row["thread_id"], idle_seconds)
        except (ThreadBusyError, ThreadWaitingError, UnknownThreadError):
            continue  # it came back to life, or another pruner took it
        deleted.append(row["thread_id"])
    if deleted:
        word_index.purge(db)
    return deleted


def erase_thread(db: "Postgres | Sqlite", thread_id: str, blanked: Callable[[str, float], str]) -> None:
    """All at once, whoever holds it. `blanked` gives what is kept of a stored request, at this time."""
    holder = uuid.uuid4().hex

    def work(sql: Sql) -> None:
        # With its lease gone a holder can write nothing, and while the row is ours no run can start.
        sql("DELETE FROM planloom_leases WHERE thread_id = ?", thread_id)
        sql(
            """INSERT INTO planloom_leases VALUES (?, '', ?, 0)
            ON CONFLICT (thread_id, ns) DO UPDATE SET holder = excluded.holder""",
            *(thread_id, holder),
        )
        ledger.erase(sql, thread_id)
        waits.remove(db, sql, thread_id)
        requests = "SELECT id, ticket, planloom_now() AS now FROM planloom_requests WHERE thread_id = ?"
        for row in sql(f"{requests} ORDER BY id{db.for_update}", thread_id):
            update = "UPDATE planloom_requests SET status = 'closed', words = '', ticket = ? WHERE id = ?"
            sql(update, blanked(row["ticket"], row["now"]), row["id"])
        had_runs = sql("DELETE FROM planloom_runs WHERE thread_id = ? RETURNING seq", thread_id)
        for table in (*saver_for(db).tables, *RUN_TABLES, "planloom_submissions", "planloom_followers"):
            sql(f"DELETE FROM {table} WHERE thread_id = ?", thread_id)
        sql("DELETE FROM planloom_placeholders WHERE thread_id = ?", thread_id)
        _erase_audit_trail(sql, thread_id, holder, is_news=bool(had_runs))
        sql("DELETE FROM planloom_leases WHERE holder = ?", holder)

    db.transact(work)


def _erase_audit_trail(sql: Sql, thread_id: str, write_id: str, *, is_news: bool) -> None:
    rows = sql("SELECT seq, event, detail FROM planloom_audit WHERE thread_id = ? ORDER BY seq", thread_id)
    for row in rows:
        if row["event"] not in ("expired", "erased"):  # those hold only our own words
            kept = {key: value for key, value in json.loads(row["detail"]).items() if key in ("by", "name")}
            update = "UPDATE planloom_audit SET detail = ? WHERE seq = ?"
            sql(update, to_json(kept | {"args": {}, "message": ledger.ERASED}), row["seq"])
    if is_news or not rows or rows[-1]["event"] != "erased":
        sql(audit.ADD_LINE, thread_id, "", "erased", "{}", write_id)


def has_a_past(db: Database, thread_id: str) -> bool:
    ours = ("runs", "submissions", "audit", "ledger", "memories", "owners", "placeholders")
    places = [f"{table} WHERE thread_id" for table in ("checkpoints", *(f"planloom_{name}" for name in ours))]
    return any(
        db.query(f"SELECT 1 FROM {place} = ? LIMIT 1", thread_id)
        for place in (*places, "planloom_forks WHERE source_id")
    )


def with_offshoots(db: Database, thread_id: str) -> list[str]:
    """The thread, its forks, the threads that its runs started, and theirs."""
    rows = db.query(
        """WITH RECURSIVE family (id) AS (
            SELECT CAST(? AS TEXT) UNION SELECT fork_id FROM planloom_forks JOIN family ON source_id = id
        ) SELECT id FROM family""",
        thread_id,
    )
    return [row["id"] for row in rows]


def _require_unwanted(sql: Sql, thread_id: str, holder: str) -> None:
    if sql("SELECT 1 FROM planloom_leases WHERE thread_id = ? AND holder <> ?", thread_id, holder):
        raise ThreadBusyError(f"Thread {thread_id!r} is busy. Let it finish or cancel it, then delete it.")
    if sql("SELECT 1 FROM planloom_submissions WHERE thread_id = ? LIMIT 1", thread_id):
        raise ThreadWaitingError(f"Thread {thread_id!r} has a message queued. Cancel it, then delete it.")

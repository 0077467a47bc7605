"""Deleting through a saver, as LangGraph's server does. It asks nobody, so a run under way is cut off."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from planloom.storage import placeholders, queue, runs, waits, word_index
from planloom.storage.database import Database, Sql
from planloom.storage.leases import fenced, stop_local_holders

if TYPE_CHECKING:
    from planloom.storage.checkpoints import OwnSaver

CloseRequests = Callable[[Database, str, str, str], None]  # of this thread's run, for this reason
RUN_TABLES = (
    "planloom_results",
    "planloom_tapes",
    "planloom_steering",
    "planloom_run_tools",
    "planloom_runs",
)


def delete_rows(saver: "OwnSaver", sql: Sql, thread_id: str) -> None:
    """The thread's runs and all that they saved. Its ledger, requests and audit trail stay."""
    waits.remove(saver.db, sql, thread_id)
    for table in (*saver.tables, *RUN_TABLES):
        sql(f"DELETE FROM {table} WHERE thread_id = ?", thread_id)
    placeholders.delete(sql, thread_id)


def delete_thread(saver: "OwnSaver", thread_id: str) -> None:
    queue.withdraw(db := fenced(saver.db), thread_id)
    _cut_off(saver, thread_id, "its thread was deleted")
    db.transact(lambda sql: delete_rows(saver, sql, thread_id))
    word_index.purge(saver.db)


def delete_server_run(saver: "OwnSaver", server_run: str) -> None:
    """Take its thread back to where it began. If later runs rest on its checkpoints, they stay."""
    ours = f"FROM checkpoints WHERE thread_id = ? AND {saver.server_run_id} = ?"

    def work(sql: Sql) -> None:
        writes = f"{saver.tables[-1]} WHERE thread_id = ? AND checkpoint_id IN (SELECT checkpoint_id {ours})"
        sql(f"DELETE FROM {writes}", thread_id, thread_id, server_run)
        sql(f"DELETE {ours}", thread_id, server_run)

    found = f"""SELECT thread_id, min(checkpoint_id) AS first FROM checkpoints
        WHERE {saver.server_run_id} = ? GROUP BY thread_id"""
    later = f"""SELECT 1 FROM checkpoints
        WHERE thread_id = ? AND checkpoint_id > ? AND coalesce({saver.server_run_id}, '') <> ? LIMIT 1"""
    for row in saver.db.query(found, server_run):
        if not saver.db.query(later, thread_id := row["thread_id"], row["first"], server_run):
            _cut_off(saver, thread_id, "its run was rolled back")
            fenced(saver.db).transact(work)


def _cut_off(saver: "OwnSaver", thread_id: str, because: str) -> None:
    """With its lease gone, a run can only record the result of a write that is under way."""
    db = fenced(saver.db)
    db.query("DELETE FROM planloom_leases WHERE thread_id = ?", thread_id)
    stop_local_holders(thread_id, saver.db)
    for run_id in runs.cancel(db, thread_id):
        saver.close_requests(db, thread_id, run_id, because)

"""Large tool results, stored once, outside the checkpoints."""

import json
from typing import Any

from planloom.storage.database import Database


def put(db: Database, thread_id: str, result_id: str, text: str, is_json: bool, run_id: str = "") -> None:
    """A write's result may come with no lease. Given its `run_id`, it is dropped once that run has gone."""
    its_run = f"AND EXISTS (SELECT 1 FROM planloom_runs WHERE thread_id = ? AND id = ?{db.for_share})"
    condition, params = (its_run, (thread_id, run_id)) if run_id and db.durable else ("", ())
    statement = f"""INSERT INTO planloom_results SELECT ?, ?, ?, ? WHERE {db.fence} {condition}
        ON CONFLICT (thread_id, id) DO UPDATE SET id = excluded.id RETURNING id"""
    db.query(statement, thread_id, result_id, int(is_json), text.encode(), *params)


def with_prefix(db: Database, thread_id: str, prefix: str) -> list[Any]:
    """The values whose ids start so."""
    statement = "SELECT body FROM planloom_results WHERE thread_id = ? AND substr(id, 1, ?) = ? ORDER BY id"
    return [json.loads(bytes(row["body"])) for row in db.query(statement, thread_id, len(prefix), prefix)]


def get(db: Database, thread_id: str, result_id: str, as_value: bool = False) -> Any:
    """The result's text, or the value that the tool returned. None if there is no such result."""
    statement = "SELECT is_json, body FROM planloom_results WHERE thread_id = ? AND id = ?"
    if not (result_id.isalnum() and (rows := db.query(statement, thread_id, result_id))):
        return None
    text = bytes(rows[0]["body"]).decode()
    return json.loads(text) if as_value and rows[0]["is_json"] else text

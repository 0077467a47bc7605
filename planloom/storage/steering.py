"""Messages for a run under way. Each stays here until a run that has read it ends."""

import json
from collections.abc import Collection
from typing import Any

from typing_extensions import TypedDict

from planloom.storage.database import Database, to_json
from planloom.storage.runs import UNFINISHED


class Steer(TypedDict):
    id: str
    content: Any  # text, or content blocks


def add(db: Database, thread_id: str, steer: Steer) -> bool:
    """False if the thread has no run that is unfinished or queued."""
    return bool(
        db.query(
            f"""INSERT INTO planloom_steering (id, thread_id, message, created_at)
            SELECT ?, ?, ?, planloom_now()
            WHERE EXISTS (SELECT 1 FROM planloom_runs WHERE thread_id = ? AND {UNFINISHED})
                OR EXISTS (SELECT 1 FROM planloom_submissions WHERE thread_id = ?)
            ON CONFLICT (id) DO UPDATE SET id = excluded.id RETURNING id""",
            *(steer["id"], thread_id, to_json(steer), thread_id, thread_id),
        )
    )


def waiting(db: Database, thread_id: str) -> list[Steer]:
    rows = db.query("SELECT message FROM planloom_steering WHERE thread_id = ? ORDER BY seq", thread_id)
    return [json.loads(row["message"]) for row in rows]


def sent_before(db: Database, thread_id: str, run_id: str) -> list[Steer]:
    """Those that are older than the message which starts this run."""
    rows = db.query(
        """SELECT message FROM planloom_steering WHERE thread_id = ? AND created_at < coalesce(
            (SELECT created_at FROM planloom_submissions WHERE run_id = ?), planloom_now()) ORDER BY seq""",
        *(thread_id, run_id),
    )
    return [json.loads(row["message"]) for row in rows]


def remove(db: Database, thread_id: str, ids: Collection[str] | None = None) -> None:
    """These, or all of the thread's."""
    among = "" if ids is None else f" AND id IN ({', '.join(['NULL', *'?' * len(ids)])})"
    db.query(f"DELETE FROM planloom_steering WHERE thread_id = ?{among}", thread_id, *ids or ())

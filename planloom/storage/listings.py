"""Runs as people want to read them."""

import json
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import get_args

from pydantic import JsonValue

from planloom.errors import InputError
from planloom.plumbing.data import choices, shorten
from planloom.state.agent import Status
from planloom.state.budget import Limits, Usage
from planloom.storage.database import Database, Row
from planloom.storage.runs import UNFINISHED_STATUSES

STATUSES = ("queued", *UNFINISHED_STATUSES, *get_args(Status))


@dataclass(frozen=True, kw_only=True)
class StoredRun:
    """`status` is an outcome's, or else queued, running, waiting or failed."""

    id: str
    thread_id: str
    agent: str
    pattern: str
    task: str
    status: str
    reason: str
    answer: JsonValue
    usage: Usage
    budget: Limits
    created_at: datetime


def runs(db: Database, thread_id: str | None, status: str | None, limit: int) -> list[StoredRun]:
    """Newest first."""
    if status and status not in STATUSES:
        raise InputError(f"There is no status {shorten(repr(status), 40)}. {choices(status, STATUSES)}")
    given = {column: value for column, value in (("thread_id", thread_id), ("status", status)) if value}
    where = " AND ".join(["1 = 1", *(f"{column} = ?" for column in given)])
    queued = """(SELECT *, 'queued' AS status FROM planloom_submissions s
        WHERE NOT EXISTS (SELECT 1 FROM planloom_runs WHERE thread_id = s.thread_id AND id = s.run_id)) q"""
    waiting, started = (
        db.query(f"SELECT * FROM {table} WHERE {where} ORDER BY seq DESC LIMIT ?", *given.values(), limit)
        for table in (queued, "planloom_runs")
    )
    # A long queue must not push the runs under way off the list.
    room = max(limit - len(started), limit // 5)
    return [*map(_queued, waiting[:room]), *map(_started, started)][:limit]


def _started(row: Row) -> StoredRun:
    task, reason, answer, limits, spent = (
        json.loads(row[column] or "null") for column in ("task", "reason", "answer", "limits", "spent")
    )
    return StoredRun(
        **{column: row[column] for column in ("id", "thread_id", "agent", "pattern", "status")},
        task=task,
        reason=reason or "",
        answer=answer,
        usage=Usage(**spent.get("", {})),
        budget=limits,
        created_at=datetime.fromtimestamp(row["created_at"], UTC),
    )


def _queued(row: Row) -> StoredRun:
    task = json.dumps(json.loads(row["message"])["task"][:2000])
    blank = {"pattern": "", "reason": None, "answer": None, "limits": "{}", "spent": "{}"}
    return _started(row | blank | {"id": row["run_id"], "task": task})

"""Runs and threads as people want to read them."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import get_args

from pydantic import JsonValue

from planloom.errors import InputError
from planloom.plumbing.data import choices, shorten
from planloom.state.agent import Status
from planloom.state.budget import Limits, Usage
from planloom.storage.database import Database, Row, Rows
from planloom.storage.owners import ALL_THREADS, View
from planloom.storage.runs import UNFINISHED_STATUSES

STATUSES = ("queued", *UNFINISHED_STATUSES, *get_args(Status))
TITLE_CHARACTERS = 100

Position = tuple[float, str]  # in the list of threads: a time, and a thread's id to break ties

IS_STOPPED = """(status = 'running' AND NOT EXISTS (SELECT 1 FROM planloom_leases l
    WHERE l.holder = planloom_runs.holder AND l.expires_at > planloom_now()))"""

_HALF_A_MICROSECOND = 5e-7  # by which a datetime may be later than the stored time that it shows
QUEUED = """(SELECT *, 'queued' AS status FROM planloom_submissions s
    WHERE NOT EXISTS (SELECT 1 FROM planloom_runs WHERE thread_id = s.thread_id AND id = s.run_id))"""
SELECT_QUEUED = f"SELECT * FROM {QUEUED} q"
SELECT_STARTED = f"SELECT *, {IS_STOPPED} AS is_stopped FROM planloom_runs"
# Each thread's last message: the last in its queue, or else that of its last run.
_LAST_QUEUED = f"""{QUEUED} m
    WHERE NOT EXISTS (SELECT 1 FROM planloom_submissions WHERE thread_id = m.thread_id AND seq > m.seq)"""
# Every run has an id. Only this query says so, which keeps the pages' lists off `planloom_runs_by_time`.
_LAST_STARTED = f"""planloom_runs m WHERE id <> ''
    AND NOT EXISTS (SELECT 1 FROM planloom_runs WHERE thread_id = m.thread_id AND seq > m.seq)
    AND NOT EXISTS (SELECT 1 FROM {QUEUED} q WHERE thread_id = m.thread_id)"""


@dataclass(frozen=True, kw_only=True)
class StoredRun:
    """`status` is an outcome's, or else queued, running, waiting or failed.

    A run `is_stopped` if it says running but no live process holds it, as after a crash.
    """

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
    is_stopped: bool = False


@dataclass(frozen=True, kw_only=True)
class ThreadSummary:
    """`title` is the start of its first task, and `updated_at` the time of its last.

    `status` is its last run's, or queued. `cursor` stands for this row in `Threads.list(before=)`.
    """

    thread_id: str
    title: str
    agent: str
    status: str
    updated_at: datetime
    cursor: str


def threads(
    db: Database, view: View, limit: int, before: Position | None = None, thread_id: str | None = None
) -> list[ThreadSummary]:
    """The thread with the newest message first."""
    where, owner = view.condition()
    params: list[object] = [*owner]
    if before:
        where, params = f"{where} AND (created_at, thread_id) < (?, ?)", [*params, *before]
    if thread_id:
        where, params = f"{where} AND thread_id = ?", [*params, thread_id]
    newest = "ORDER BY created_at DESC, thread_id DESC LIMIT ?"
    queued, started = (
        f"SELECT * FROM (SELECT thread_id, agent, status, created_at FROM {last} AND {where} {newest}) part"
        for last in (_LAST_QUEUED, _LAST_STARTED)
    )
    its = "WHERE thread_id = page.thread_id"
    rows = db.query(
        f"""SELECT *, (SELECT task FROM planloom_runs {its} ORDER BY seq LIMIT 1) AS task,
            (SELECT message FROM planloom_submissions {its} ORDER BY seq LIMIT 1) AS message,
            (SELECT min(status) FROM planloom_runs {its} AND status IN ('running', 'waiting')) AS under_way
        FROM ({queued} UNION ALL {started}) page {newest}""",
        *(*params, limit, *params, limit, limit),
    )
    return [_summary(row) for row in rows]


def position_of(db: Database, view: View, before: object) -> Position:
    if isinstance(before, datetime):
        return before.timestamp() - _HALF_A_MICROSECOND, ""
    cursor = before.cursor if isinstance(before, ThreadSummary) else before
    if isinstance(cursor, str) and "\0" not in cursor:
        if parts := re.fullmatch(r"(\d+\.\d+)~(.+)", cursor, re.DOTALL):
            return float(parts[1]), parts[2]
        if cursor and (named := threads(db, view, 1, thread_id=cursor)):
            return position_of(db, view, named[0])
    raise InputError(
        f"before={shorten(repr(before), 60)} is no place in the list. Give the last row of the page before, "
        "or its cursor."
    )


def _summary(row: Row) -> ThreadSummary:
    task = json.loads(row["task"]) if row["task"] else json.loads(row["message"])["task"]
    return ThreadSummary(
        thread_id=row["thread_id"],
        title=shorten(" ".join(task[:2000].split()), TITLE_CHARACTERS),
        agent=row["agent"],
        status=row["under_way"] or row["status"],
        updated_at=datetime.fromtimestamp(row["created_at"], UTC),
        cursor=f"{row['created_at']!r}~{row['thread_id']}",
    )


def runs(
    db: Database, thread_id: str | None, status: str | None, limit: int, view: View = ALL_THREADS
) -> list[StoredRun]:
    """Newest first."""
    if status and status not in STATUSES:
        raise InputError(f"There is no status {shorten(repr(status), 40)}. {choices(status, STATUSES)}")
    given = {column: value for column, value in (("thread_id", thread_id), ("status", status)) if value}
    owned, owner = view.condition()
    where, params = " AND ".join([owned, *(f"{column} = ?" for column in given)]), [*owner, *given.values()]
    queued, started = _newest(db, limit, where, *params)
    # A long queue must not push the runs under way off the list.
    room = max(limit - len(started), limit // 5)
    return [as_run(row) for row in (*queued[:room], *started)][:limit]


def as_run(row: Row) -> StoredRun:
    return _queued(row) if row["status"] == "queued" else _started(row)


def one_run(db: Database, thread_id: str, run_id: str) -> StoredRun | None:
    # The queue first, or a run that starts meanwhile would be in neither answer.
    queued = db.query(f"{SELECT_QUEUED} WHERE thread_id = ? AND run_id = ?", thread_id, run_id)
    started = db.query(f"{SELECT_STARTED} WHERE thread_id = ? AND id = ?", thread_id, run_id)
    return _started(started[0]) if started else _queued(queued[0]) if queued else None


def runs_of_thread(db: Database, thread_id: str, skip: int, limit: int) -> list[StoredRun]:
    """Newest first."""
    queued, started = _newest(db, skip + limit, "thread_id = ?", thread_id)
    return [as_run(row) for row in (*queued, *started)][skip : skip + limit]


def _newest(db: Database, limit: int, where: str, *params: object) -> list[Rows]:
    """Those that are queued, and those that have started."""
    return [
        db.query(f"{select} WHERE {where} ORDER BY seq DESC LIMIT ?", *params, limit)
        for select in (SELECT_QUEUED, SELECT_STARTED)
    ]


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
        is_stopped=bool(row.get("is_stopped")),
    )


def _queued(row: Row) -> StoredRun:
    task = json.dumps(json.loads(row["message"])["task"][:2000])
    blank = {"pattern": "", "reason": None, "answer": None, "limits": "{}", "spent": "{}"}
    return _started(row | blank | {"id": row["run_id"], "task": task})

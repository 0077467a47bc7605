"""What workers owe. It is all read from the runs' own rows, so no crash can lose a wake-up."""

import json
import uuid
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from planloom.storage.database import Database, Row, to_json, to_words
from planloom.storage.leases import LEASE_SECONDS
from planloom.storage.owners import TENANT, USER
from planloom.storage.runs import MOST_FAILURES, UNFINISHED

RETRY_SECONDS = 10.0  # times the number of failures so far
MOST_AT_ONCE = 1000  # threads in one claim, whose statement has two parameters for each

_IN_ORDER = "SELECT * FROM planloom_submissions WHERE thread_id = ? ORDER BY seq"
_WILL_BE_RETRIED = f"background = 1 AND status = 'failed' AND failures < {MOST_FAILURES}"
# Decided since it last looked; dead, and a worker's or in a message's way; or a worker's, failed a while ago.
_NEEDS_WAKING = f"""ns = '' AND (
    (status = 'waiting' AND decided > decided_seen)
    OR (status = 'running' AND seen_at < planloom_now() - {LEASE_SECONDS} AND (background = 1
        OR EXISTS (SELECT 1 FROM planloom_submissions q WHERE q.thread_id = planloom_runs.thread_id)))
    OR ({_WILL_BE_RETRIED} AND saved_at < planloom_now() - failures * ?))"""
_UNMERGED = f"LIMIT {2**31}"  # keeps the planner from merging a subquery into its query
# A claim is a lease under the empty id, which no thread has, with its thread's id as the namespace.
# So nothing but a sweep sees it.
_IS_FREE = """NOT EXISTS (SELECT 1 FROM planloom_leases l
        WHERE l.thread_id = {0}.thread_id AND l.expires_at > planloom_now())
    AND NOT EXISTS (SELECT 1 FROM planloom_leases l
        WHERE l.thread_id = '' AND l.ns = {0}.thread_id AND l.expires_at > planloom_now())"""


@dataclass(frozen=True)
class Submission:
    run_id: str
    agent: str
    message: dict[str, Any]  # the task, the caller's data and the limits


def submit(db: Database, thread_id: str, submission: Submission) -> None:
    db.query(
        f"""INSERT INTO planloom_submissions
            (run_id, thread_id, agent, message, tenant, user_id, words, created_at)
        VALUES (?, ?, ?, ?, {TENANT}, {USER}, ?, planloom_now()) ON CONFLICT DO NOTHING{db.notifying}""",
        *(submission.run_id, thread_id, submission.agent, to_json(submission.message)),
        *(thread_id, thread_id, to_words(submission.run_id, thread_id, submission.message["task"])),
    )


def oldest(db: Database, thread_id: str) -> Submission | None:
    rows = db.query(f"{_IN_ORDER} LIMIT 1", thread_id)
    return _read(rows[0]) if rows else None


def next_in_line(db: Database, thread_id: str) -> tuple[Submission, bool] | None:
    """The oldest message, and whether it plainly can start: it has no run yet, and none is unfinished."""
    rows = db.query(
        f"""SELECT *, NOT EXISTS (SELECT 1 FROM planloom_runs
            WHERE thread_id = s.thread_id AND (id = s.run_id OR {UNFINISHED})) AS is_clear
        FROM planloom_submissions s WHERE thread_id = ? ORDER BY seq LIMIT 1""",
        thread_id,
    )
    return (_read(rows[0]), bool(rows[0]["is_clear"])) if rows else None


def waiting(db: Database, thread_id: str) -> list[Submission]:
    """Oldest first. A message stays here until its run has stopped."""
    return [_read(row) for row in db.query(_IN_ORDER, thread_id)]


def withdraw(db: Database, thread_id: str, run_id: str | None = None) -> int:
    statement = "DELETE FROM planloom_submissions WHERE thread_id = ? AND run_id = coalesce(?, run_id)"
    return len(db.query(f"{statement} RETURNING seq", thread_id, run_id))


def needs_waking(db: Database, thread_id: str, agent: str) -> bool:
    statement = f"SELECT 1 FROM planloom_runs WHERE thread_id = ? AND agent = ? AND {_NEEDS_WAKING}"
    return bool(db.query(statement, thread_id, agent, RETRY_SECONDS))


def hand_over(db: Database, thread_id: str, run_id: str) -> None:
    """Make an unfinished run a worker's to go on with, as soon as no live process has it."""
    db.query(
        f"""UPDATE planloom_runs SET background = 1, failures = 0, decided = decided + 1
        WHERE thread_id = ? AND id = ? AND {UNFINISHED}{db.notifying}""",
        *(thread_id, run_id),
    )


def is_owed(db: Database, thread_id: str, run_id: str) -> bool:
    """Whether a worker will go on with this run, which no process has, with nobody's doing."""
    owed = f"({_NEEDS_WAKING}) OR (ns = '' AND background = 1 AND status = 'running') OR ({_WILL_BE_RETRIED})"
    statement = f"SELECT 1 FROM planloom_runs WHERE thread_id = ? AND id = ? AND ({owed})"
    return bool(db.query(statement, thread_id, run_id, RETRY_SECONDS))


def due(db: Database, agents: Collection[str], limit: int = MOST_AT_ONCE) -> list[tuple[str, str]]:
    """Threads that these agents have work on, and that nobody has taken. Runs under way come first."""
    ours = f"agent IN ({', '.join('?' * len(agents))})"
    # Runs that wait are put aside first, by a test that the planner takes to leave few. It is that of the
    # index `planloom_runs_awake`, word for word, so they are not even read.
    # Otherwise it charges each for the subqueries, and from about 10,000 compiles the query at every sweep.
    waking = f"""SELECT 0 AS turn, seq, thread_id, agent FROM (
            SELECT * FROM planloom_runs WHERE {UNFINISHED} AND {ours}
            AND CASE WHEN status = 'waiting' AND decided <= decided_seen THEN 0 ELSE 1 END = 1 {_UNMERGED}
        ) planloom_runs WHERE {_NEEDS_WAKING} AND {_IS_FREE.format("planloom_runs")}"""
    # Only a message that can start: those that cannot would take every sweep's places from the rest.
    # They are ordered first, so that a sweep stops at the first few of a backlog that has no statistics yet.
    starting = f"""SELECT 1 AS turn, seq, thread_id, agent FROM (
            SELECT seq, thread_id, agent FROM planloom_submissions WHERE {ours} ORDER BY seq {_UNMERGED}) s
        WHERE NOT EXISTS (SELECT 1 FROM planloom_submissions WHERE thread_id = s.thread_id AND seq < s.seq)
        AND NOT EXISTS (SELECT 1 FROM planloom_runs WHERE thread_id = s.thread_id
            AND (status IN ('running', 'waiting') OR ({_WILL_BE_RETRIED})))
        AND {_IS_FREE.format("s")}"""
    rows = db.query(
        f"""{waking} UNION ALL SELECT * FROM ({starting} ORDER BY seq LIMIT ?) starting
        ORDER BY turn, seq LIMIT ?""",
        *(*agents, RETRY_SECONDS, *agents, limit, limit),
    )
    return list(dict.fromkeys((row["thread_id"], row["agent"]) for row in rows))


def claim(db: Database, thread_ids: Collection[str]) -> dict[str, str]:
    """Keep other workers off these threads, and return each that was won with its claim's holder.

    This only saves work: it is the run's own lease that keeps a second writer out. So it is never renewed.
    """
    token, ordered = uuid.uuid4().hex, sorted(thread_ids)  # one lock order, so no deadlock
    values = ", ".join([f"('', ?, ?, planloom_now() + {LEASE_SECONDS})"] * len(ordered))
    rows = db.query(
        f"""INSERT INTO planloom_leases VALUES {values}
        ON CONFLICT (thread_id, ns) DO UPDATE SET holder = excluded.holder, expires_at = excluded.expires_at
        WHERE planloom_leases.expires_at < planloom_now() OR planloom_leases.holder = excluded.holder
        RETURNING ns, holder""",
        *(value for n, thread_id in enumerate(ordered) for value in (thread_id, f"{token}{n}")),
    )
    return {row["ns"]: row["holder"] for row in rows}


def release(db: Database, holder: str) -> None:
    db.query("DELETE FROM planloom_leases WHERE holder = ?", holder)


def drop_lapsed_claims(db: Database) -> None:
    """Of workers that died. One whose thread never came due again would stay for ever."""
    db.query("DELETE FROM planloom_leases WHERE thread_id = '' AND expires_at < planloom_now()")


def is_queued(db: Database, run_id: str) -> bool:
    return bool(db.query("SELECT 1 FROM planloom_submissions WHERE run_id = ?", run_id))


def _read(row: Row) -> Submission:
    return Submission(row["run_id"], row["agent"], json.loads(row["message"]))

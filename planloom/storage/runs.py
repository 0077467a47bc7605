"""One row a run: its status, its limits and what it has spent."""

import json
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import JsonValue

from planloom.errors import UnknownThreadError
from planloom.plumbing.data import escape_controls, shorten
from planloom.state.agent import RunInfo
from planloom.state.budget import Limits, Usage
from planloom.storage.database import Database, Row, Sql, to_json, to_words
from planloom.storage.leases import NOTICES, STEERED, Lease
from planloom.storage.owners import TENANT, USER

UNFINISHED_STATUSES = ("running", "waiting", "failed")
UNFINISHED = f"status IN {UNFINISHED_STATUSES}"
# What a run waited for is no longer its reason once it has stopped waiting.
_UNLESS_WAITING = "CASE WHEN planloom_runs.status = 'waiting' THEN NULL ELSE planloom_runs.reason END"
MOST_FAILURES = 3  # in a row, after which workers leave a run alone
# A cancel or a steer that came at the last moment is dealt with under the lease.
_MAY_RELEASE = f"cancelled = 0 AND NOT {STEERED}"
Spent = dict[str, dict[str, Any]]  # usage by namespace: the run's under "", and each unfinished child's


@dataclass(frozen=True)
class RunRow:
    id: str
    ns: str
    status: str
    reason: str
    cancelled: bool
    limits: Limits
    spent: Spent
    decided: int
    configurable: dict[str, JsonValue]
    will_be_retried: bool

    @property
    def has_begun(self) -> bool:
        return bool(self.spent.get("", {}).get("steps"))


def find(db: Database, thread_id: str, run_id: str) -> RunRow | None:
    rows = db.query("SELECT * FROM planloom_runs WHERE thread_id = ? AND id = ?", thread_id, run_id)
    return _read(rows[0]) if rows else None


def latest(db: Database, thread_id: str, agent: str | None = None) -> RunRow | None:
    statement = (
        "SELECT * FROM planloom_runs WHERE thread_id = ? AND agent = coalesce(?, agent) ORDER BY seq DESC"
    )
    rows = db.query(f"{statement} LIMIT 1", thread_id, agent)
    return _read(rows[0]) if rows else None


@dataclass(frozen=True, kw_only=True)
class Opening:
    """What a run's row is told each time the run is entered."""

    run: RunInfo
    parent: str  # the checkpoint of the user's graph, if the agent is a node of one
    agent: str
    pattern: str
    limits: Limits
    spent: Spent
    decided: int  # how many decisions it has seen
    background: bool  # whether a worker is running it, and so must pick it up if it dies
    configurable: dict[str, JsonValue]  # the caller's own keys
    has_ended: bool  # its checkpoint has an outcome, so it is entered only to be read


def begin(lease: Lease, opening: Opening, sql: Sql | None = None) -> bool:
    """Mark the run as running under this lease, and say whether its thread has other unfinished runs."""
    run_id, task = opening.run["id"], to_json(shorten(opening.run["task"], 2000))
    # If this process died, nothing might come to mark an ended run as ended again.
    status = "planloom_runs.status" if opening.has_ended else "'running'"
    rows = (sql or lease.db.query)(
        f"""INSERT INTO planloom_runs
            (id, thread_id, ns, parent, agent, pattern, task, status, limits, spent, holder,
            decided_seen, background, configurable, tenant, user_id, words, created_at, saved_at, seen_at)
        SELECT ?, ?, ?, ?, ?, ?, ?, 'running', ?, ?, ?, ?, ?, ?, {TENANT}, {USER}, ?,
            planloom_now(), planloom_now(), planloom_now() WHERE {lease.db.fence}
        ON CONFLICT (thread_id, id) DO UPDATE SET status = {status}, limits = excluded.limits,
            reason = {_UNLESS_WAITING}, spent = excluded.spent,
            holder = excluded.holder, decided_seen = excluded.decided_seen,
            background = planloom_runs.background | excluded.background, configurable = excluded.configurable,
            saved_at = planloom_now(), seen_at = planloom_now()
        RETURNING (SELECT count(*) FROM planloom_runs WHERE thread_id = ? AND id <> ? AND {UNFINISHED})
            AS others, {NOTICES}""",
        *(run_id, lease.thread_id, lease.ns, opening.parent, opening.agent, opening.pattern, task),
        *(to_json(opening.limits), to_json(opening.spent), lease.holder),
        *(opening.decided, int(opening.background), to_json(opening.configurable)),
        *(lease.thread_id, lease.thread_id, to_words(run_id, lease.thread_id, opening.run["task"])),
        *(lease.thread_id, run_id),
    )
    lease.heed(rows[0])
    if (outer := lease.outer) and outer.unfenced is lease.unfenced and outer.thread_id != lease.thread_id:
        _record_origin(lease, outer.thread_id, run_id)
    return bool(rows[0]["others"])


def _record_origin(lease: Lease, source_id: str, run_id: str) -> None:
    """A thread that a run's code starts has that run's words, as a fork has. Another tenant's is its own."""
    lease.db.query(
        """INSERT INTO planloom_forks SELECT ?, thread_id FROM planloom_runs r WHERE thread_id = ? AND id = ?
            AND NOT EXISTS (SELECT 1 FROM planloom_runs WHERE thread_id = r.thread_id AND id <> r.id)
            AND NOT EXISTS (SELECT 1 FROM planloom_owners WHERE thread_id = r.thread_id
                AND tenant NOT IN (SELECT tenant FROM planloom_owners WHERE thread_id = ?))
        ON CONFLICT DO NOTHING""",
        *(source_id, lease.thread_id, run_id, source_id),
    )


def require_not_erased(sql: Sql, thread_id: str) -> None:
    """For what is left of a run that has no row: checkpoints in another database, or code still running."""
    if sql("SELECT 1 FROM planloom_audit WHERE thread_id = ? AND event = 'erased' LIMIT 1", thread_id):
        raise UnknownThreadError(
            f"Thread {thread_id!r} was erased, so its runs cannot go on. Start a new one."
        )


def save_spent(lease: Lease, spent: Spent, sql: Sql | None = None) -> bool:
    """Record the spending, and say whether the run has been cancelled."""
    rows = (sql or lease.db.query)(
        f"""UPDATE planloom_runs SET spent = ?, saved_at = planloom_now(), seen_at = planloom_now()
        WHERE holder = ? AND {lease.db.fence} RETURNING {NOTICES}""",
        to_json(spent),
        lease.holder,
    )
    if not rows:
        raise lease.loss()
    return lease.heed(rows[0])


class Standing(NamedTuple):
    """What a run's row is told each time the run is left."""

    status: str
    reason: str
    answer: JsonValue
    spent: Spent


def end(lease: Lease, standing: Standing, sql: Sql | None = None) -> bool:
    """Record how the run stands, and say whether it has been cancelled."""
    status, reason, answer, spent = standing
    usage = Usage(**spent.get("", {}))
    tools = sorted(shorten(escape_controls(name), 255) for name in list(lease.tools))
    rows = (sql or lease.db.query)(
        f"""UPDATE planloom_runs SET reason = ?, answer = ?, spent = ?, tokens = ?, usd = ?, holder = NULL,
            saved_at = planloom_now(), failures = (failures + 1) * ?, last_tools = ?,
            status = CASE WHEN cancelled = 1 AND ? IN ('waiting', 'failed') THEN 'cancelled' ELSE ? END
        WHERE holder = ? AND {lease.db.fence} RETURNING {NOTICES}, {_MAY_RELEASE} AS may_release""",
        *(to_json(reason), to_json(answer), to_json(spent), usage.tokens, usage.usd, int(status == "failed")),
        *(to_json(tools), status, status, lease.holder),
    )
    return bool(rows) and lease.heed(rows[0])


def ended_as(lease: Lease, run_id: str, standing: Standing) -> Row | None:
    """Its `NOTICES` and `is_held`, if `end` has recorded this. Its seconds tell it from another process's."""
    rows = lease.db.query(
        f"""SELECT {NOTICES}, EXISTS (SELECT 1 FROM planloom_leases WHERE holder = ?) AS is_held
        FROM planloom_runs WHERE thread_id = ? AND id = ? AND holder IS NULL AND spent = ?""",
        *(lease.holder, lease.thread_id, run_id, to_json(standing.spent)),
    )
    return rows[0] if rows else None


def cancel(db: Database, thread_id: str, condition: str = "1 = 1", *params: Any) -> list[str]:
    """Flag the thread's unfinished runs as cancelled, and return their ids.

    So that it is safe to repeat, it also returns those cancelled earlier whose requests are still open.
    """
    rows = db.query(
        f"""UPDATE planloom_runs SET cancelled = 1, status = 'cancelled', reason = {_UNLESS_WAITING}
        WHERE thread_id = ? AND {condition} AND ({UNFINISHED} OR (status = 'cancelled' AND EXISTS (
            SELECT 1 FROM planloom_requests q WHERE q.thread_id = planloom_runs.thread_id
            AND q.run_id = planloom_runs.id AND q.status = 'pending'))) RETURNING id""",
        thread_id,
        *params,
    )
    return [row["id"] for row in rows]


def replace_others(lease: Lease, run_id: str, parent: str = "") -> list[str]:
    """Cancel the runs that this one follows: in its own place, or at another step of the user's graph."""
    is_held = "EXISTS (SELECT 1 FROM planloom_leases l WHERE l.holder = planloom_runs.holder)"
    left_behind = f"id <> ? AND (ns = ? OR (parent <> ? AND NOT {is_held}))"
    return cancel(lease.db, lease.thread_id, left_behind, run_id, lease.ns, parent)


def _read(row: Row) -> RunRow:
    spent: Spent = json.loads(row["spent"])
    if row["holder"] and "" in spent:  # its process died; it was alive until its last heartbeat
        spent[""]["seconds"] += max(0, row["seen_at"] - row["saved_at"])
    return RunRow(
        id=row["id"],
        ns=row["ns"],
        status=row["status"],
        reason=json.loads(row["reason"] or '""'),
        cancelled=bool(row["cancelled"]),
        limits=json.loads(row["limits"]),
        spent=spent,
        decided=row["decided"],
        configurable=json.loads(row["configurable"] or "{}"),
        will_be_retried=bool(row["background"])
        and row["status"] == "failed"
        and row["failures"] < MOST_FAILURES,
    )

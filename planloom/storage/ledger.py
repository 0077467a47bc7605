"""The ledger: each write is claimed before it starts, and its result recorded after it ends."""

import json
import logging
import re
import uuid
from dataclasses import dataclass, replace
from typing import Any

from planloom.plumbing.data import as_text, digest
from planloom.state.messages import UNKNOWN_OUTCOME, Result, failure, failure_in
from planloom.storage.audit import ADD_LINE
from planloom.storage.database import Database, Row, Sql, to_json
from planloom.storage.leases import Lease

ERASED = "erased"  # in place of an entry's fingerprint, and of what it and the audit trail said

log = logging.getLogger("planloom")


@dataclass(frozen=True)
class Entry:
    id: str
    run_id: str
    ns: str  # of the task that made the call
    checkpoint_id: str  # the top graph's, which tells on which branch of the thread this ran
    agent: str
    name: str
    args: dict[str, Any]
    fingerprint: str
    keyed: bool = False
    tool_call_id: str | None = None  # the model's; the first release did not keep it
    undoes: str | None = None
    attempt: int = 0
    result: Result | None = None
    happened: bool | None = None  # None: nobody knows
    started_at: float | None = None  # of its first attempt, as read
    finished_at: float | None = None

    @property
    def is_unknown(self) -> bool:
        """Whether no answer ever came back, as opposed to an error."""
        return self.result is None or (
            not self.result["ok"] and failure_in(self.result)["type"] == UNKNOWN_OUTCOME
        )

    @property
    def request_id(self) -> str:
        """Of the request that asks a person how this attempt ended."""
        return digest(self.id, UNKNOWN_OUTCOME, self.attempt)


def find(db: Database, action_id: str) -> Entry | None:
    rows = db.query("SELECT * FROM planloom_ledger WHERE id = ?", action_id)
    return _read(rows[0]) if rows else None


def twins(db: Database, thread_ids: list[str], fingerprint: str) -> list[Entry]:
    """These threads' actions with this tool and these arguments that happened, or may have."""
    rows = db.query(
        f"""SELECT * FROM planloom_ledger WHERE thread_id IN ({", ".join("?" * len(thread_ids))})
        AND fingerprint = ? AND coalesce(happened, 1) = 1 ORDER BY seq""",
        *thread_ids,
        fingerprint,
    )
    return [_read(row) for row in rows]


def of_run(db: Database, thread_id: str, run_id: str, within: str = "") -> list[Entry]:
    """The run's entries in the order they started, from one graph's namespace down.

    `x|1` and `x|10` are not below `x`, nor below each other: they are the next graphs that its task invoked.
    """
    is_below = re.compile(rf"{re.escape(within)}($|\|(?!\d+(\||$)))" if within else "").match
    return [entry for entry in with_prefix(db, thread_id, run_id, within) if is_below(entry.ns)]


def with_prefix(db: Database, thread_id: str, run_id: str, prefix: str) -> list[Entry]:
    rows = db.query(
        """SELECT * FROM planloom_ledger WHERE thread_id = ? AND run_id = ? AND substr(ns, 1, ?) = ?
        ORDER BY seq""",
        *(thread_id, run_id, len(prefix), prefix),
    )
    return [_read(row) for row in rows]


def being_attempted(db: Database, thread_id: str, run_id: str) -> set[str]:
    """The ids of the entries with no result that a live process may be at: the run's own, or a rollback."""
    rows = db.query(
        """SELECT e.id FROM planloom_ledger e
        JOIN planloom_runs r ON r.thread_id = e.thread_id AND r.id = e.run_id
        JOIN planloom_leases l ON l.thread_id = e.thread_id AND l.expires_at > planloom_now()
        WHERE e.thread_id = ? AND e.run_id = ? AND e.result IS NULL AND (l.holder = r.holder
            OR (e.undoes IS NOT NULL AND NOT EXISTS (SELECT 1 FROM planloom_runs WHERE holder = l.holder))
        )""",
        *(thread_id, run_id),
    )
    return {row["id"] for row in rows}


def claim(lease: Lease, entry: Entry) -> Entry | None:
    """Claim the next attempt at an action. None if the run has been cancelled."""
    follows_an_error = int(entry.result is not None)
    entry, token = replace(entry, attempt=entry.attempt + 1, result=None, happened=None), uuid.uuid4().hex
    if lease.db.query(
        f"""INSERT INTO planloom_ledger AS old (id, thread_id, run_id, ns, checkpoint_id, agent, name, args,
            fingerprint, keyed, undoes, attempt, claim, tool_call_id, started_at)
        SELECT ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, planloom_now() WHERE {lease.db.fence}
            AND NOT EXISTS (SELECT 1 FROM planloom_runs WHERE holder = ? AND cancelled = 1)
        ON CONFLICT (id) DO UPDATE SET attempt = excluded.attempt, claim = excluded.claim, result = NULL,
            happened = NULL
        WHERE old.fingerprint <> '{ERASED}' AND (old.claim = excluded.claim
            OR (old.attempt = excluded.attempt - 1 AND (old.result IS NULL OR old.happened = 0
                OR (old.happened IS NULL AND ? = 1))))
        RETURNING id""",
        *(entry.id, lease.thread_id, entry.run_id, entry.ns, entry.checkpoint_id, entry.agent, entry.name),
        *(to_json(entry.args), entry.fingerprint, int(entry.keyed), entry.undoes, entry.attempt, token),
        *(entry.tool_call_id and to_json(entry.tool_call_id), lease.holder, follows_an_error),
    ):
        return entry
    # A process that lost the lease may have just recorded the result after all.
    current = find(lease.db, entry.id)
    return current if current and current.result else None


def record(db: Database, entry: Entry, result: Result, happened: bool | None) -> bool:
    """Record how an attempt ended, unless the entry has changed since it was read."""
    return bool(
        db.query(
            f"""UPDATE planloom_ledger SET result = ?, happened = ?, finished_at = planloom_now()
            WHERE id = ? AND attempt = ? AND (result IS NULL OR result IN (?, ?)) AND {db.fence}
                AND fingerprint <> '{ERASED}' RETURNING id""",
            *(text := to_json(result), None if happened is None else int(happened), entry.id, entry.attempt),
            *(to_json(entry.result), text),
        )
    )


def report(lease: Lease, entry: Entry, result: Result, happened: bool | None) -> Entry:
    """Record what a tool or an undo gave.

    This is the one write that needs no lease, since only this process knows what happened. It replaces
    nothing: if the action has been settled or tried again meanwhile, it goes in the audit trail instead.
    """

    def audit(sql: Sql) -> None:
        detail: dict[str, object] = {"args": entry.args, "message": as_text(result["value"])}
        locked = f"SELECT 1 FROM planloom_ledger WHERE id = ? AND fingerprint <> '{ERASED}'{db.for_update}"
        if not sql(locked, entry.id):
            detail = {"args": {}, "message": ERASED}
            update = "UPDATE planloom_ledger SET happened = ?, finished_at = planloom_now() WHERE id = ?"
            sql(f"{update} AND happened IS NULL", None if happened is None else int(happened), entry.id)
        sql(
            f"""{ADD_LINE} WHERE NOT EXISTS (SELECT 1 FROM planloom_audit a
                WHERE a.request_id = said.request_id AND a.write_id = said.write_id)""",
            *(lease.thread_id, entry.request_id, "late_result"),
            *(to_json({"name": entry.name} | detail), lease.holder),
        )

    if not record(db := lease.unfenced, entry, result, happened):
        db.transact(audit)
        log.warning("%s ended after thread %r had gone on; see its audit trail", entry.name, lease.thread_id)
    return replace(entry, result=result, happened=happened)


def erase(sql: Sql, thread_id: str) -> None:
    """Each entry stays, with its tool, its times and whether it happened. None can be claimed again."""
    sql(
        f"""UPDATE planloom_ledger SET args = '{{}}', fingerprint = '{ERASED}', tool_call_id = NULL,
            result = ? WHERE thread_id = ?""",
        *(to_json(failure(ERASED, "This action was erased.", "Do not call it again.")), thread_id),
    )


def _read(row: Row) -> Entry:
    text = {key: row[key] for key in ("id", "run_id", "ns", "checkpoint_id", "agent", "name", "fingerprint")}
    return Entry(
        **text,
        args=json.loads(row["args"]),
        keyed=bool(row["keyed"]),
        tool_call_id=row["tool_call_id"] and json.loads(row["tool_call_id"]),
        undoes=row["undoes"],
        attempt=row["attempt"],
        result=row["result"] and json.loads(row["result"]),
        happened=None if row["happened"] is None else bool(row["happened"]),
        started_at=row["started_at"],
        finished_at=row["finished_at"],
    )

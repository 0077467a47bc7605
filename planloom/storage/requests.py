"""Requests and their audit trail. Each change locks the request's row, so the first decision wins."""

import json
import uuid
from collections.abc import Callable, Collection, Mapping
from datetime import UTC, datetime, timedelta
from typing import Any

from planloom.errors import UnknownRequestError
from planloom.plumbing.data import shorten
from planloom.state.requests import Decision
from planloom.state.tickets import Ticket
from planloom.storage.database import Database, Row, Sql, to_json
from planloom.storage.leases import Lease

# Changes a ticket at the given time, and returns the audit event with its detail, if there was a change.
Change = Callable[[Ticket, datetime], tuple[str, dict[str, Any]] | None]


def open_ticket(lease: Lease, draft: Ticket, expires_after: float | None) -> Ticket:
    def work(sql: Sql) -> Ticket:
        lease.check(sql)
        now = _time(sql("SELECT planloom_now() AS now")[0]["now"])
        expires_at = now + timedelta(seconds=expires_after) if expires_after else None
        request = draft.request.model_copy(update={"created_at": now, "expires_at": expires_at})
        ticket = draft.model_copy(update={"request": request})
        if sql(
            """INSERT INTO planloom_requests (id, thread_id, run_id, agent, status, expires_at, ticket)
            VALUES (?, ?, ?, ?, 'pending', ?, ?) ON CONFLICT (id) DO NOTHING RETURNING id""",
            *(request.id, request.thread_id, ticket.run_id, request.agent),
            *(expires_at and expires_at.timestamp(), ticket.model_dump_json()),
        ):
            _audit(sql, ticket, "opened", request.model_dump(include={"name", "args"}), request.id)
            return ticket
        return _read(sql("SELECT ticket FROM planloom_requests WHERE id = ?", request.id)[0])

    return lease.db.transact(work)


def decide(db: Database, decisions: Mapping[str, Decision]) -> None:
    """Record all of these decisions, or none."""

    def deciding(decision: Decision) -> Change:
        def change(ticket: Ticket, now: datetime) -> tuple[str, dict[str, Any]]:
            if ticket.is_overdue(now):
                ticket.expire()
            action = decision.edited_action or ticket.shown
            ticket.decide(decision, now)
            said = decision.model_dump(include={"by", "message"}, exclude_none=True)
            return decision.type, said | {"name": action.name, "args": action.args}

        return change

    _apply(db, {request_id: deciding(decision) for request_id, decision in decisions.items()})


def reopen(db: Database, request_id: str, warning: str) -> Ticket:
    def change(ticket: Ticket, now: datetime) -> tuple[str, dict[str, Any]]:
        ticket.reopen(warning)
        return "reopened", {"message": warning}

    return _apply(db, {request_id: change})[0]


def mark_announced(db: Database, request_id: str) -> None:
    _apply(db, {request_id: lambda ticket, now: setattr(ticket, "announced", True)})


def close(db: Database, thread_id: str, run_id: str, because: str, sparing: Collection[str] = ()) -> None:
    def change(ticket: Ticket, now: datetime) -> tuple[str, dict[str, Any]] | None:
        if ticket.status != "pending":
            return None
        ticket.close(because, now)
        return "closed", {"message": because}

    waiting = "SELECT id FROM planloom_requests WHERE thread_id = ? AND run_id = ? AND status = 'pending'"
    _apply(
        db, {row["id"]: change for row in db.query(waiting, thread_id, run_id) if row["id"] not in sparing}
    )


def expire(db: Database) -> list[Ticket]:
    """Settle every request whose time is up."""
    overdue = db.query(
        "SELECT id FROM planloom_requests WHERE status = 'pending' AND expires_at <= planloom_now()"
    )
    return _apply(db, {row["id"]: _expire for row in overdue})


def _expire(ticket: Ticket, now: datetime) -> tuple[str, dict[str, Any]] | None:
    if not ticket.is_overdue(now):
        return None
    ticket.expire()
    return "expired", {"by": "expiry", "message": f"settled as: {ticket.terms.on_expiry}"}


def get(db: Database, request_id: str) -> Ticket:
    return _read(_row(db.query, request_id))


def find(db: Database, request_id: str) -> Ticket | None:
    rows = db.query("SELECT ticket FROM planloom_requests WHERE id = ?", request_id)
    return _read(rows[0]) if rows else None


def current(db: Database, thread_id: str, run_id: str) -> dict[str, Ticket]:
    """A run's requests in the order they were opened, with any that are overdue settled."""
    rows = db.query(
        "SELECT id, ticket FROM planloom_requests WHERE thread_id = ? AND run_id = ? ORDER BY seq",
        thread_id,
        run_id,
    )
    tickets = {row["id"]: _read(row) for row in rows}
    expiring = [
        i for i, ticket in tickets.items() if ticket.status == "pending" and ticket.request.expires_at
    ]
    return tickets | {ticket.request.id: ticket for ticket in _apply(db, dict.fromkeys(expiring, _expire))}


def pending(db: Database, agent: str | None, thread_id: str | None, limit: int) -> list[Ticket]:
    where, values = _matching(agent=agent, thread_id=thread_id)
    statement = f"SELECT ticket FROM planloom_requests WHERE status = 'pending'{where} ORDER BY seq LIMIT ?"
    return [_read(row) for row in db.query(statement, *values, limit)]


def audit_trail(db: Database, thread_id: str | None, request_id: str | None, limit: int) -> list[Row]:
    where, values = _matching(thread_id=thread_id, request_id=request_id)
    rows = db.query(
        f"SELECT * FROM planloom_audit WHERE 1 = 1{where} ORDER BY seq DESC LIMIT ?", *values, limit
    )
    return [
        {key: row[key] for key in ("thread_id", "request_id", "event")}
        | {"at": _time(row["at"])}
        | json.loads(row["detail"])
        for row in reversed(rows)
    ]


def _apply(db: Database, changes: Mapping[str, Change]) -> list[Ticket]:
    write_id = uuid.uuid4().hex

    def work(sql: Sql) -> list[Ticket]:
        tickets = []
        for request_id in sorted(changes):  # one lock order, so no deadlock
            row = _row(sql, request_id, db.for_update)
            tickets.append(ticket := _read(row))
            if sql(
                "SELECT 1 FROM planloom_audit WHERE request_id = ? AND write_id = ?", request_id, write_id
            ):
                continue  # this very change was committed just before the connection dropped
            if event := changes[request_id](ticket, _time(row["now"])):
                _audit(sql, ticket, *event, write_id)
                if ticket.status == "decided":  # this is what wakes the run, so it commits with the decision
                    wake = "UPDATE planloom_runs SET decided = decided + 1 WHERE thread_id = ? AND id = ?"
                    sql(wake, ticket.request.thread_id, ticket.run_id)
            update = "UPDATE planloom_requests SET status = ?, ticket = ? WHERE id = ?"
            sql(update, ticket.status, ticket.model_dump_json(), request_id)
        return tickets

    return db.transact(work) if changes else []


def _row(sql: Sql, request_id: str, lock: str = "") -> Row:
    statement = f"SELECT ticket, planloom_now() AS now FROM planloom_requests WHERE id = ?{lock}"
    if isinstance(request_id, str) and request_id.isalnum() and (rows := sql(statement, request_id)):
        return rows[0]
    raise UnknownRequestError(
        f"There is no request {shorten(repr(request_id), 80)}. Take an id from the list of pending ones."
    )


def _audit(sql: Sql, ticket: Ticket, event: str, detail: dict[str, Any], write_id: str) -> None:
    sql(
        """INSERT INTO planloom_audit (at, thread_id, request_id, event, detail, write_id)
        VALUES (planloom_now(), ?, ?, ?, ?, ?)""",
        *(ticket.request.thread_id, ticket.request.id, event, to_json(detail), write_id),
    )


def _matching(**columns: str | None) -> tuple[str, list[str]]:
    given = {column: str(value) for column, value in columns.items() if value is not None}
    return "".join(f" AND {column} = ?" for column in given), list(given.values())


def _read(row: Row) -> Ticket:
    return Ticket.model_validate_json(row["ticket"])


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)

"""The inbox, and the tables behind it. Each change locks the request's row, so the first decision wins."""

import uuid
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic import JsonValue

from planloom.errors import DecisionError, ThreadAccessError, UnknownRequestError
from planloom.plumbing.arguments import whole_number
from planloom.plumbing.data import as_text, escape_controls, shorten
from planloom.plumbing.threads import async_twin
from planloom.runtime.approvals.requests import Decision, Request, StoredRequest, parse_decision
from planloom.storage import audit
from planloom.storage.connect import connect
from planloom.storage.database import Database, Row, Sql, to_json, to_words
from planloom.storage.owners import ALL_THREADS, EVERYONE, TENANT, USER, Everyone, View


class RequestAccessError(ThreadAccessError, UnknownRequestError):
    """This tenant has no request with this id. Whether another has one is not told."""


@dataclass(frozen=True, kw_only=True)
class AuditEntry:
    """One line of the audit trail.

    `event` is opened, a decision's type, expired, reopened, closed, late_result or erased.
    """

    at: datetime
    event: str
    thread_id: str
    request_id: str
    run_id: str | None = None
    agent: str | None = None
    by: str | None = None
    name: str | None = None
    args: dict[str, Any] | None = None
    message: str | None = None


class Inbox:
    """What waits for a person, across all threads. A decision takes effect when its thread is resumed.

    Each decision takes the `version` of the request that its maker saw, and is refused if that is stale.
    With `tenant`, it sees and decides only the requests of that tenant's threads.
    """

    def __init__(self, db: str, *, tenant: JsonValue | Everyone = EVERYONE) -> None:
        self._view = View.of(tenant)
        self._db = connect(db)

    def pending(
        self, agent: str | None = None, thread_id: str | None = None, limit: int = 100
    ) -> list[Request]:
        """The open requests, oldest first."""
        expire(self._db, self._view)
        found = pending(self._db, agent, thread_id, whole_number("limit", limit), self._view)
        return [stored.shown for stored in found]

    def approve(
        self, id: str, *, by: str, args: dict[str, Any] | None = None, version: int | None = None
    ) -> None:
        """Let the call run, or after an unknown outcome run again.

        Once someone else has edited it, this needs the `version` or the `args` that the person saw.
        """
        self._decide(id, by, version, type="approve", args=args)

    def edit(self, id: str, args: dict[str, Any], *, by: str, version: int | None = None) -> None:
        """Let the call run with these arguments in place of the model's."""
        name = get(self._db, id, self._view).shown.name
        self._decide(id, by, version, type="edit", edited_action={"name": name, "args": args})

    def reject(self, id: str, *, by: str, message: str | None = None, version: int | None = None) -> None:
        """Refuse the call. The model reads `message`."""
        self._decide(id, by, version, type="reject", message=message)

    def respond(self, id: str, message: str, *, by: str, version: int | None = None) -> None:
        """Give `message` to the model as the call's result, without running the call."""
        self._decide(id, by, version, type="respond", message=message)

    def answer(self, id: str, value: JsonValue, *, by: str, version: int | None = None) -> None:
        """Give `value` to a graph's `interrupt()` or `ask_person()`.

        It must fit any schema that came with that.
        """
        self._decide(id, by, version, type="answer", value=value)

    def audit(
        self, *, thread_id: str | None = None, request_id: str | None = None, limit: int = 1000
    ) -> list[AuditEntry]:
        """The latest entries of the audit trail, oldest first."""
        return [
            AuditEntry(**row)
            for row in audit_trail(self._db, thread_id, request_id, whole_number("limit", limit), self._view)
        ]

    apending, aaudit = async_twin(pending), async_twin(audit)
    aapprove, aedit, areject = async_twin(approve), async_twin(edit), async_twin(reject)
    arespond, aanswer = async_twin(respond), async_twin(answer)

    def _decide(self, request_id: str, by: str, version: int | None, **decision: Any) -> None:
        if not (isinstance(by, str) and by.strip()):
            raise DecisionError("Say who decides, as in by='ops@example.com'. It goes in the audit trail.")
        if not isinstance(request_id, str):
            raise DecisionError(
                f"Pass the request's id, as in request.id; got a {type(request_id).__name__}."
            )
        parsed = parse_decision(decision | {"by": by, "request": request_id, "version": version})
        decide(self._db, {request_id: parsed}, view=self._view)


# Changes a request at the given time, and returns the audit event with its detail, if there was a change.
Change = Callable[[StoredRequest, datetime], tuple[str, dict[str, Any]] | None]


def open_request(db: Database, draft: StoredRequest, expires_after: float | None) -> StoredRequest:
    def work(sql: Sql) -> StoredRequest:
        now = _time(sql("SELECT planloom_now() AS now")[0]["now"])
        expires_at = now + timedelta(seconds=expires_after) if expires_after else None
        request = draft.request.model_copy(update={"created_at": now, "expires_at": expires_at})
        stored = draft.model_copy(update={"request": request})
        words = to_words(
            request.id, request.thread_id, request.name, request.task, request.reason, request.args
        )
        if sql(
            f"""INSERT INTO planloom_requests (id, thread_id, run_id, agent, status, expires_at, ticket,
                tenant, user_id, created_at, type, name, words)
            VALUES (?, ?, ?, ?, 'pending', ?, ?, {TENANT}, {USER}, ?, ?, ?, ?)
            ON CONFLICT (id) DO NOTHING RETURNING id""",
            *(request.id, request.thread_id, stored.run_id, request.agent),
            *(expires_at and expires_at.timestamp(), stored.model_dump_json()),
            *(request.thread_id, request.thread_id, now.timestamp()),
            *(request.type, shorten(escape_controls(request.name), 255), words),
        ):
            _audit(sql, stored, "opened", request.model_dump(include={"name", "args"}), request.id)
            return stored
        return _read(sql("SELECT ticket FROM planloom_requests WHERE id = ?", request.id)[0])

    return db.transact(work)


def decide(
    db: Database,
    decisions: Mapping[str, Decision],
    from_the_graph: Collection[str] = (),
    view: View = ALL_THREADS,
) -> None:
    """Record all of these decisions, or none.

    Those `from_the_graph` came in a resume value, which the graph checks, and which may repeat the inbox.
    """

    def change(stored: StoredRequest, now: datetime) -> tuple[str, dict[str, Any]] | None:
        decision = decisions[stored.request.id]
        if stored.is_overdue(now):
            stored.expire()
        if stored.request.id not in from_the_graph:
            stored.check_answer(decision)
        elif stored.agrees_with(decision):
            return None
        action = decision.edited_action or stored.shown
        stored.decide(decision, now)
        said = decision.model_dump(include={"by", "message"}, exclude_none=True)
        if decision.type == "answer":
            said["message"] = as_text(decision.value)
        return decision.type, said | {"name": action.name, "args": action.args}

    _apply(db, decisions.keys(), change, view)


def reopen(db: Database, request_id: str, warning: str) -> StoredRequest:
    def change(stored: StoredRequest, now: datetime) -> tuple[str, dict[str, Any]]:
        stored.reopen(warning)
        return "reopened", {"message": warning}

    return _apply(db, [request_id], change)[0]


def mark_announced(db: Database, request_ids: Collection[str], *, of_its_decision: bool = False) -> None:
    flag = "decision_announced" if of_its_decision else "announced"
    _apply(db, request_ids, lambda stored, now: setattr(stored, flag, True))


def close(db: Database, thread_id: str, run_id: str, because: str, sparing: Collection[str] = ()) -> None:
    def change(stored: StoredRequest, now: datetime) -> tuple[str, dict[str, Any]] | None:
        if stored.status != "pending":
            return None
        stored.close(because, now)
        return "closed", {"message": because}

    waiting = "SELECT id FROM planloom_requests WHERE thread_id = ? AND run_id = ? AND status = 'pending'"
    request_ids = {row["id"] for row in db.query(waiting, thread_id, run_id)}
    _apply(db, request_ids.difference(sparing), change)


def expire(db: Database, view: View = ALL_THREADS) -> list[StoredRequest]:
    """Settle every request whose time is up."""
    owned, owner = ("1 = 1", []) if view.is_all else view.owners
    is_overdue = "status = 'pending' AND expires_at <= planloom_now()"
    overdue = db.query(f"SELECT id FROM planloom_requests WHERE {is_overdue} AND {owned}", *owner)
    return _apply(db, [row["id"] for row in overdue], _expire)


def _expire(stored: StoredRequest, now: datetime) -> tuple[str, dict[str, Any]] | None:
    if not stored.is_overdue(now):
        return None
    stored.expire()
    return "expired", {"by": "expiry", "message": f"settled as: {stored.terms.on_expiry}"}


def get(db: Database, request_id: str, view: View = ALL_THREADS) -> StoredRequest:
    return _read(_row(db.query, request_id, view))


def find(db: Database, request_id: str) -> StoredRequest | None:
    rows = db.query("SELECT ticket FROM planloom_requests WHERE id = ?", request_id)
    return _read(rows[0]) if rows else None


def current(db: Database, thread_id: str, run_id: str) -> dict[str, StoredRequest]:
    """A run's requests in the order they were opened, with any that are overdue settled."""
    rows = db.query(
        "SELECT id, ticket FROM planloom_requests WHERE thread_id = ? AND run_id = ? ORDER BY seq",
        thread_id,
        run_id,
    )
    requests = {row["id"]: _read(row) for row in rows}
    expiring = [
        i for i, stored in requests.items() if stored.status == "pending" and stored.request.expires_at
    ]
    return requests | {stored.request.id: stored for stored in _apply(db, expiring, _expire)}


def pending(
    db: Database, agent: str | None, thread_id: str | None, limit: int, view: View = ALL_THREADS
) -> list[StoredRequest]:
    where, values = _matching(view, agent=agent, thread_id=thread_id)
    statement = f"SELECT ticket FROM planloom_requests WHERE status = 'pending'{where} ORDER BY seq LIMIT ?"
    found = map(_read, db.query(statement, *values, limit))
    return sorted(found, key=lambda stored: stored.request.created_at)  # as `Run.pending`; `seq` may differ


def audit_trail(
    db: Database, thread_id: str | None, request_id: str | None, limit: int, view: View = ALL_THREADS
) -> list[Row]:
    where, values = _matching(view, thread_id=thread_id, request_id=request_id)
    rows = db.query(
        f"SELECT * FROM {audit.LINES} WHERE 1 = 1{where} ORDER BY seq DESC LIMIT ?", *values, limit
    )
    return [audit.entry(row) for row in reversed(rows)]


def _apply(
    db: Database, request_ids: Collection[str], change: Change, view: View = ALL_THREADS
) -> list[StoredRequest]:
    write_id = uuid.uuid4().hex

    def work(sql: Sql) -> list[StoredRequest]:
        requests = []
        for request_id in sorted(request_ids):  # one lock order, so no deadlock
            row = _row(sql, request_id, view, db.for_update)
            requests.append(stored := _read(row))
            if sql(
                "SELECT 1 FROM planloom_audit WHERE request_id = ? AND write_id = ?", request_id, write_id
            ):
                continue  # this very change was committed just before the connection dropped
            if event := change(stored, _time(row["now"])):
                _audit(sql, stored, *event, write_id)
                if stored.status == "decided":  # this is what wakes the run, so it commits with the decision
                    wake = "UPDATE planloom_runs SET decided = decided + 1 WHERE thread_id = ? AND id = ?"
                    sql(wake + db.notifying, stored.request.thread_id, stored.run_id)
            update = "UPDATE planloom_requests SET status = ?, ticket = ? WHERE id = ?"
            sql(update, stored.status, stored.model_dump_json(), request_id)
        return requests

    return db.transact(work) if request_ids else []


def _row(sql: Sql, request_id: str, view: View, lock: str = "") -> Row:
    where, values = _matching(view)
    statement = f"SELECT ticket, planloom_now() AS now FROM planloom_requests WHERE id = ?{where}{lock}"
    if isinstance(request_id, str) and request_id.isalnum() and (rows := sql(statement, request_id, *values)):
        return rows[0]
    raise (UnknownRequestError if view.is_all else RequestAccessError)(
        f"There is no request {shorten(repr(request_id), 80)}. Take an id from the list of pending ones."
    )


def _audit(sql: Sql, stored: StoredRequest, event: str, detail: dict[str, Any], write_id: str) -> None:
    sql(audit.ADD_LINE, stored.request.thread_id, stored.request.id, event, to_json(detail), write_id)
    if event == "edit":  # it is found by its new arguments too
        words = to_words(detail["args"])
        sql("UPDATE planloom_requests SET words = ? || words WHERE id = ?", f"{words} ", stored.request.id)


def _matching(view: View, **columns: str | None) -> tuple[str, list[str]]:
    given = {column: str(value) for column, value in columns.items() if value is not None}
    where, values = "".join(f" AND {column} = ?" for column in given), list(given.values())
    if view is ALL_THREADS:
        return where, values
    reached, owner = view.condition()
    return f"{where} AND {reached}", values + owner


def _read(row: Row) -> StoredRequest:
    return StoredRequest.model_validate_json(row["ticket"])


def _time(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)

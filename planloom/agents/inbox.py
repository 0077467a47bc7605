"""Deciding requests with the database alone."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from planloom.errors import DecisionError
from planloom.plumbing.arguments import whole_number
from planloom.state.requests import Request, parse_decision
from planloom.storage import requests
from planloom.storage.connect import connect


@dataclass(frozen=True, kw_only=True)
class AuditEntry:
    """One line of the audit trail. `event` is opened, a decision's type, expired, reopened or closed."""

    at: datetime
    event: str
    thread_id: str
    request_id: str
    by: str | None = None
    name: str | None = None
    args: dict[str, Any] | None = None
    message: str | None = None


class Inbox:
    """What waits for a person, across all threads. A decision takes effect when its thread is resumed."""

    def __init__(self, db: str) -> None:
        self._db = connect(db)

    def pending(
        self, agent: str | None = None, thread_id: str | None = None, limit: int = 100
    ) -> list[Request]:
        """The open requests, oldest first."""
        requests.expire(self._db)
        return [
            ticket.shown
            for ticket in requests.pending(self._db, agent, thread_id, whole_number("limit", limit))
        ]

    def approve(self, id: str, *, by: str, args: dict[str, Any] | None = None) -> None:
        """Let the call run, or after an unknown outcome run again.

        Pass the `args` that the person saw, to be refused if another approver has edited them since.
        """
        self._decide(id, by, type="approve", args=args)

    def edit(self, id: str, args: dict[str, Any], *, by: str) -> None:
        """Let the call run with these arguments in place of the model's."""
        name = requests.get(self._db, id).shown.name
        self._decide(id, by, type="edit", edited_action={"name": name, "args": args})

    def reject(self, id: str, *, by: str, message: str | None = None) -> None:
        """Refuse the call. The model reads `message`."""
        self._decide(id, by, type="reject", message=message)

    def respond(self, id: str, message: str, *, by: str) -> None:
        """Give `message` to the model as the call's result, without running the call."""
        self._decide(id, by, type="respond", message=message)

    def audit(
        self, *, thread_id: str | None = None, request_id: str | None = None, limit: int = 1000
    ) -> list[AuditEntry]:
        """The latest entries of the audit trail, oldest first."""
        return [
            AuditEntry(**row)
            for row in requests.audit_trail(self._db, thread_id, request_id, whole_number("limit", limit))
        ]

    def _decide(self, request_id: str, by: str, **decision: Any) -> None:
        if not (isinstance(by, str) and by.strip()):
            raise DecisionError("Say who decides, as in by='ops@example.com'. It goes in the audit trail.")
        if not isinstance(request_id, str):
            raise DecisionError(
                f"Pass the request's id, as in request.id; got a {type(request_id).__name__}."
            )
        requests.decide(self._db, {request_id: parse_decision(decision | {"by": by, "request": request_id})})

"""A request with its terms and its progress: the rules of deciding, apart from where they are stored."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel

from planloom.errors import AlreadyDecidedError, DecisionError
from planloom.state.plan import plan_faults
from planloom.state.requests import ALLOWED, Decision, EditedAction, Request
from planloom.state.schemas import schema_faults

_PAST = {"approve": "approved", "edit": "edited and approved", "reject": "rejected", "respond": "answered"}


class Terms(BaseModel):
    """What deciding takes. Stored with the request, because an approver has none of the agent's code."""

    approvers: int = 1
    irreversible: bool = False
    on_expiry: Literal["reject", "approve"] = "reject"
    args_schema: dict[str, Any] | None = None
    plan_tools: list[str] = []
    plan_finished: list[str] = []


class Ticket(BaseModel):
    request: Request
    terms: Terms
    run_id: str
    ns: str  # where in the thread the agent that asks is saved
    status: Literal["pending", "decided", "closed"] = "pending"
    approvals: list[str] = []
    edit: Decision | None = None
    decision: Decision | None = None
    settled_at: datetime | None = None
    closed_because: str = ""
    announced: bool = False

    @property
    def shown(self) -> Request:
        """The request as the next approver must see it: with any edit, and who has approved so far."""
        if not self.approvals:
            return self.request
        changes: dict[str, Any] = {}
        notes = [f"Approved by {', '.join(self.approvals)}; it needs {self.terms.approvers} approvers."]
        if self.edit and self.edit.edited_action:
            changes = self.edit.edited_action.model_dump()
            notes.append(f"Edited by {self.edit.by}.")
        return self.request.model_copy(update={**changes, "warnings": [*self.request.warnings, *notes]})

    def is_overdue(self, now: datetime) -> bool:
        deadline = self.request.expires_at
        return self.status == "pending" and deadline is not None and deadline <= now

    def decide(self, decision: Decision, now: datetime) -> None:
        """Count one person's decision, or raise and change nothing."""
        self.require_pending()
        self._check(decision)
        if decision.type in ("approve", "edit"):
            if decision.type == "edit":
                self.edit, self.approvals = decision, []
            self.approvals.append(decision.by or "")
            if len(self.approvals) < self.terms.approvers:
                return
            decision = self.edit or decision
        self.status, self.decision, self.settled_at = "decided", decision, now

    def expire(self) -> None:
        message = "Nobody decided before the request expired."
        self.decision = Decision(type=self.terms.on_expiry, by="expiry", message=message)
        self.status, self.settled_at = "decided", self.request.expires_at

    def close(self, because: str, now: datetime) -> None:
        self.status, self.closed_because, self.settled_at = "closed", because, now

    def reopen(self, warning: str = "") -> None:
        if warning:
            self.terms.on_expiry = "reject"  # someone has objected to the call as it stands
            self.request = self.request.model_copy(update={"warnings": [*self.request.warnings, warning]})
        self.status, self.approvals, self.announced = "pending", [], False
        self.edit = self.decision = self.settled_at = None

    def require_pending(self) -> None:
        if self.status == "pending":
            return
        what = f"Request {self.request.id} ({self.request.name})"
        when = f"{self.settled_at:%Y-%m-%d %H:%M:%S} UTC"
        if self.decision is None:
            raise DecisionError(f"{what} was closed at {when}: {self.closed_because}. It takes no decision.")
        if self.settled_at == self.request.expires_at:
            raise AlreadyDecidedError(f"{what} expired at {when}, and was {_PAST[self.decision.type]}.")
        approved = self.decision.type in ("approve", "edit")
        who = (" and ".join(self.approvals) if approved else "") or self.decision.by or "an unnamed caller"
        raise AlreadyDecidedError(
            f"{what} was already {_PAST[self.decision.type]} by {who} at {when} (decision: "
            f"{self.decision.type}). If its run has not gone on, call resume({self.request.thread_id!r})."
        )

    def _check(self, decision: Decision) -> None:
        request = self.request
        if decision.request not in (None, request.id):
            raise DecisionError(
                f"The decision names request {decision.request}, but was sent to {request.id}."
            )
        if decision.args not in (None, self.shown.args):
            raise DecisionError("The request's arguments are not those in the decision. Read it again.")
        if decision.type not in ALLOWED[request.type]:
            allowed = ", ".join(ALLOWED[request.type])
            raise DecisionError(f"A {request.type} request takes {allowed}; not {decision.type}.")
        if self.terms.approvers > 1 and not decision.by:
            raise DecisionError(
                f"{request.name} needs {self.terms.approvers} approvers, so say who with `by`."
            )
        if decision.type == "approve" and _person(decision.by) in map(_person, self.approvals):
            raise AlreadyDecidedError(
                f"{decision.by} has already approved this; it needs a different approver."
            )
        if decision.edited_action and (faults := self._edit_faults(decision.edited_action)):
            raise refused_edit("; ".join(faults))

    def _edit_faults(self, edit: EditedAction) -> list[str]:
        if self.request.type == "plan_review":
            return plan_faults(edit.args, self.terms.plan_tools, self.terms.plan_finished)
        if edit.name == self.request.name and self.terms.args_schema:
            return schema_faults(self.terms.args_schema, edit.args)
        return []


def refused_edit(fault: str) -> DecisionError:
    return DecisionError(f"The edit was refused, and the request is still open: {fault}")


def _person(name: str | None) -> str:
    return (name or "").strip().casefold()

"""Requests, decisions, and the rules by which a decision settles a request."""

from collections.abc import Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from planloom.errors import AlreadyDecidedError, DecisionError
from planloom.plumbing.data import explain, plain, shorten

if TYPE_CHECKING:
    from planloom.runtime.approvals.edits import Fault

RequestType: TypeAlias = Literal["tool_approval", "plan_review", "question", "unknown_outcome", "interrupt"]
DecisionType: TypeAlias = Literal["approve", "edit", "reject", "respond", "answer"]

ALLOWED: dict[RequestType, tuple[DecisionType, ...]] = {
    "tool_approval": ("approve", "edit", "reject", "respond"),
    "plan_review": ("approve", "edit", "reject", "respond"),
    "unknown_outcome": ("approve", "reject", "respond"),
    "question": ("respond", "reject"),
    "interrupt": ("answer", "reject"),
}


class Request(BaseModel):
    """Something a run waits for a person to decide. `reason` is the model's own account of the call.

    `version` grows whenever its arguments change. A decision that names an older one is refused.
    `untrusted_args` names the arguments that repeat untrusted content, each with the tool that brought it in.
    """

    model_config = ConfigDict(frozen=True)

    id: str
    type: RequestType
    thread_id: str
    agent: str
    name: str
    args: dict[str, Any]
    tool_call_id: str
    description: str
    task: str
    reason: str
    warnings: list[str]
    created_at: datetime
    expires_at: datetime | None
    version: int = 1
    untrusted_args: dict[str, str] = {}


def untrusted_among(request: Request, edited: dict[str, Any]) -> dict[str, str]:
    """An argument that a person has changed is theirs."""
    marked = request.untrusted_args.items()
    return {name: tool for name, tool in marked if edited.get(name) == request.args.get(name)}


def is_a_request(value: object) -> bool:
    """Whether an interrupt's value is as `StoredRequest.as_interrupt` makes it."""
    always = [name for name, field in Request.model_fields.items() if field.is_required()]
    return isinstance(value, dict) and value.keys() >= {*always, "action_requests"}


class EditedAction(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    args: dict[str, Any]


class Decision(BaseModel):
    """A person's answer to a request."""

    model_config = ConfigDict(extra="forbid")

    type: DecisionType
    message: str | None = None
    edited_action: EditedAction | None = None
    by: str | None = Field(default=None, pattern=r"\S")
    request: str | None = None
    args: dict[str, Any] | None = None  # as the person saw them
    version: int | None = Field(default=None, strict=True)  # likewise
    value: Any = None  # with type 'answer'

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.type == "edit") != (self.edited_action is not None):
            raise ValueError("`edited_action` goes with type 'edit', which needs it")
        if self.type == "respond" and self.message is None:
            raise ValueError("type 'respond' needs a `message`")
        if self.type != "answer" and self.value is not None:
            raise ValueError("`value` goes only with type 'answer'")
        return self


DECISION_SCHEMA = Decision.model_json_schema()


def parse_decision(value: object) -> Decision:
    try:
        return Decision.model_validate(plain(value))
    except ValidationError as error:
        raise DecisionError(
            f"{shorten(repr(value), 200)} is not a decision ({explain(error)}). Send {{'type': 'approve'}}, "
            "{'type': 'reject', 'message': ...}, {'type': 'respond', 'message': ...} or "
            "{'type': 'edit', 'edited_action': {'name': ..., 'args': {...}}}."
        ) from None


_PAST = {
    "approve": "approved",
    "edit": "edited and approved",
    "reject": "rejected",
    "respond": "answered",
    "answer": "answered",
}


class DecisionRules(BaseModel):
    """What deciding takes. Stored with the request, because an approver has none of the agent's code."""

    approvers: int = 1
    irreversible: bool = False
    on_expiry: Literal["reject", "approve"] = "reject"
    args_schema: dict[str, Any] | None = None
    plan_tools: list[str] = []
    plan_finished: list[str] = []
    plan_schemas: dict[str, dict[str, Any]] = {}  # by tool, for those that the planner was shown
    allowed: list[DecisionType] | None = None  # in place of those of the request's type
    answer_schema: dict[str, Any] | None = None
    # For the `interrupt()` of a user's graph. `HumanInTheLoopMiddleware` makes one of a batch of requests.
    interrupt_id: str | None = None
    interrupt_task: str = ""
    is_batched: bool = False


class StoredRequest(BaseModel):
    request: Request
    terms: DecisionRules
    run_id: str
    ns: str  # where in the thread the agent that asks is saved
    status: Literal["pending", "decided", "closed"] = "pending"
    version: int = 1
    approvals: list[str] = []
    edit: Decision | None = None
    refused_edit: Decision | None = None  # by the tool itself, and kept for its maker to mend
    refused_answer: Decision | None = None  # likewise, by the graph
    decision: Decision | None = None
    settled_at: datetime | None = None
    closed_because: str = ""
    announced: bool = False
    decision_announced: bool = False

    @property
    def shown(self) -> Request:
        """The request as the next approver must see it: with any edit, and who has approved so far."""
        changes: dict[str, Any] = {"version": self.version, "warnings": [*self.request.warnings]}
        if self.approvals and self.status == "pending":
            approved = f"Approved by {', '.join(self.approvals)}; it needs {self.terms.approvers} approvers."
            changes["warnings"].append(approved)
        if self.edit and self.edit.edited_action:
            changes |= self.edit.edited_action.model_dump()
            changes["untrusted_args"] = untrusted_among(self.request, changes["args"])
            changes["warnings"].append(f"Edited by {self.edit.by}.")
        return self.request.model_copy(update=changes)

    def is_approved_by(self, name: str | None) -> bool:
        return _person(name) in map(_person, self.approvals)

    def as_interrupt(self) -> dict[str, Any]:
        """The request, and beside its fields the same in the form of `HumanInTheLoopMiddleware`."""
        request = self.shown
        value = request.model_dump(mode="json")
        args, allowed = value["args"], [kind for kind in self.allowed if kind != "answer"]
        notes = [request.description, *request.warnings]
        if request.type == "question":  # Agent Chat UI has no `respond`, so it is given a field to edit
            args, allowed = args | {"answer": ""}, ["edit", *allowed]
        if self.terms.irreversible or self.terms.approvers > 1:
            why = "is irreversible" if self.terms.irreversible else f"needs {self.terms.approvers} approvers"
            notes.append(f"This {why}, so decide it in the inbox.")
        return value | {
            "action_requests": [{"name": request.name, "args": args, "description": "\n\n".join(notes)}],
            "review_configs": [{"action_name": request.name, "allowed_decisions": allowed}],
        }

    @property
    def allowed(self) -> Sequence[DecisionType]:
        return self.terms.allowed or ALLOWED[self.request.type]

    @property
    def cancels_its_run(self) -> bool:
        """An `interrupt()` has no way to be told no."""
        return (
            self.request.type == "interrupt" and self.decision is not None and self.decision.type == "reject"
        )

    def agrees_with(self, decision: Decision) -> bool:
        """Whether it is already decided in just this way."""
        said = {"type", "edited_action", "value"} | ({"message"} if decision.type == "respond" else set())
        return bool(
            self.decision and self.decision.model_dump(include=said) == decision.model_dump(include=said)
        )

    def is_overdue(self, now: datetime) -> bool:
        deadline = self.request.expires_at
        return self.status == "pending" and deadline is not None and deadline <= now

    def decide(self, decision: Decision, now: datetime) -> None:
        """Count one person's decision, or raise and change nothing."""
        self.require_pending()
        self._check(decision)
        if decision.type in ("approve", "edit"):
            if decision.type == "edit":
                self.edit, self.approvals, self.version = decision, [], self.version + 1
            self.approvals.append(decision.by or "")
            if len(self.approvals) < self.terms.approvers:
                return
            decision = self.edit or decision
        self.status, self.decision, self.settled_at = "decided", decision, now

    def check_answer(self, decision: Decision) -> None:
        if decision.type != "answer" or self.status != "pending":
            return
        schema = self.terms.answer_schema
        if "answer" in self.allowed and schema in (None, {"type": "string"}) and _is_blank(decision):
            raise DecisionError("The answer is empty. Write one, or reject the request.")
        if not schema:
            return
        from planloom.runtime.approvals.edits import answer_faults  # jsonschema is slow to import

        if faults := answer_faults(schema, decision.value):
            said = "; ".join(map(str, faults[:10]))
            raise DecisionError(f"The answer was refused, and the request is still open: {said}")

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
        if self.edit:  # the arguments are the model's again
            self.version, self.refused_edit = self.version + 1, self.edit if warning else None
        is_an_answer = self.decision is not None and self.decision.type == "answer"
        self.refused_answer = self.decision if warning and is_an_answer else None
        self.status, self.approvals, self.announced = "pending", [], False
        self.decision_announced = False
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
        self._require_seen(decision)
        if decision.type not in self.allowed:
            raise DecisionError(
                f"This {request.type} request takes {', '.join(self.allowed)}; not {decision.type}."
            )
        if self.terms.approvers > 1 and not decision.by:
            raise DecisionError(
                f"{request.name} needs {self.terms.approvers} approvers, so say who with `by`. "
                "If your client cannot, decide it in the inbox."
            )
        if decision.type == "approve" and self.is_approved_by(decision.by):
            raise AlreadyDecidedError(
                f"{decision.by} has already approved this; it needs a different approver."
            )
        if request.type == "question" and _is_blank(decision):
            raise DecisionError("The answer is empty. Write one, or reject the question.")
        if decision.edited_action and (faults := self.edit_faults(decision.edited_action)):
            raise refused_edit("; ".join(map(str, faults[:10])))

    def _require_seen(self, decision: Decision) -> None:
        editor = self.edit and self.edit.by
        if decision.version not in (None, self.version):
            why = f"{editor} has edited it" if editor else "It has changed"
            raise DecisionError(
                f"The decision is on version {decision.version} of this request, which is at version "
                f"{self.version}. {why}, so read it again."
            )
        if decision.args not in (None, self.shown.args):
            raise DecisionError("The request's arguments are not those in the decision. Read it again.")
        is_blind = decision.type == "approve" and decision.version is None and decision.args is None
        if editor and is_blind and _person(editor) != _person(decision.by):
            raise DecisionError(
                f"{editor} has edited this request. Read it again, and approve it with its `version`."
            )

    def edit_faults(self, edit: EditedAction) -> list["Fault"]:
        from planloom.runtime.approvals.edits import argument_faults, step_faults

        request, terms = self.request, self.terms
        if request.type == "plan_review":
            return step_faults(
                edit.args, request.args, terms.plan_schemas, terms.plan_tools, terms.plan_finished
            )
        if edit.name == request.name and terms.args_schema:
            return argument_faults(terms.args_schema, edit.args, request.args)
        return []


def _is_blank(decision: Decision) -> bool:
    said = {"respond": decision.message, "answer": decision.value}.get(decision.type)
    return isinstance(said, str) and not said.strip()


def refused_edit(fault: str) -> DecisionError:
    return DecisionError(f"The edit was refused, and the request is still open: {fault}")


def _person(name: str | None) -> str:
    return (name or "").strip().casefold()

"""Requests as AG-UI's interrupts, and its resume entries as decisions."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ag_ui import core as ui

from planloom.errors import AlreadyDecidedError, DecisionError
from planloom.runtime.approvals import inbox
from planloom.runtime.approvals.requests import Decision, EditedAction, Request, StoredRequest
from planloom.state.schemas import schema_faults
from planloom.storage.database import Database

WAITS_FOR_STAFF = "planloom:staff"
_REPEATS_A_LOST_CALL = "its outcome is unknown"

log = logging.getLogger("planloom")


class Refusal(Exception):
    """Ends a stream with RUN_ERROR. Its message is written for the customer."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


@dataclass(frozen=True)
class Interrupts:
    db: Database
    for_staff: Callable[[Request], bool]

    def describe(self, stored: StoredRequest, tool_call_id: str | None) -> ui.Interrupt:
        request = stored.shown
        if self._is_for_staff(stored, request):
            message = "This is waiting for a member of staff."
            return ui.Interrupt(
                id=request.id, reason=WAITS_FOR_STAFF, message=message, tool_call_id=tool_call_id
            )
        is_approval = request.type in ("tool_approval", "plan_review")
        return ui.Interrupt(
            id=request.id,
            reason="tool_call" if tool_call_id else "confirmation" if is_approval else "input_required",
            message=request.description or f"Approve {request.name}?",
            tool_call_id=tool_call_id,
            response_schema=_response_schema(stored),
            expires_at=request.expires_at.isoformat() if request.expires_at else None,
            metadata={"planloom": request.model_dump(mode="json", include={"type", "name", "args"})},
        )

    def decisions(
        self, entries: Sequence[ui.ResumeEntry], requests: Mapping[str, StoredRequest], by: str
    ) -> dict[str, Decision]:
        """Those that are still to be recorded. An entry that repeats an earlier one is harmless."""
        decisions = {}
        for entry in entries:
            if not (stored := requests.get(entry.interrupt_id)):
                log.warning(
                    "A resume entry was skipped: %.80r is not of the thread's run.", entry.interrupt_id
                )
            elif decision := self._decision(entry, stored):
                decisions[entry.interrupt_id] = decision.model_copy(update={"by": by})
        return decisions

    def record(self, decisions: Mapping[str, Decision]) -> None:
        try:
            inbox.decide(self.db, decisions)
        except AlreadyDecidedError:
            if not all(inbox.get(self.db, id).agrees_with(decision) for id, decision in decisions.items()):
                raise _too_late() from None
        except DecisionError as error:
            raise Refusal("invalid_resume", str(error)) from None

    def _decision(self, entry: ui.ResumeEntry, stored: StoredRequest) -> Decision | None:
        is_abandoned = entry.status == "cancelled"
        if self._is_for_staff(stored, stored.shown):
            if is_abandoned or entry.payload is None:  # a client must send some entry for each interrupt
                return None
            raise Refusal("staff_only", "Only a member of staff can decide this.")
        decision = Decision(type="reject") if is_abandoned else _read(entry.payload, stored)
        if stored.status != "pending":
            has_expired = stored.settled_at == stored.request.expires_at
            if is_abandoned or (stored.agrees_with(decision) and not has_expired):
                return None
            raise _too_late()
        edit = decision.edited_action
        if edit and self._is_for_staff(stored, stored.shown.model_copy(update={"args": edit.args})):
            raise Refusal("staff_only", "Only a member of staff can approve it with those changes.")
        return decision

    def _is_for_staff(self, stored: StoredRequest, request: Request) -> bool:
        """A customer is not one of two approvers, and cannot know whether a lost call took effect."""
        is_in_doubt = request.type == "unknown_outcome" or any(
            _REPEATS_A_LOST_CALL in w for w in request.warnings
        )
        return is_in_doubt or stored.terms.approvers > 1 or self.for_staff(request)


def _response_schema(stored: StoredRequest) -> dict[str, Any] | None:
    if stored.request.type == "interrupt":
        return stored.terms.answer_schema
    if stored.request.type == "question":
        return {"type": "string"}
    properties = {"approved": {"type": "boolean"}, "reason": {"type": "string"}}
    if _is_editable(stored):
        properties["editedArgs"] = {"type": "object"}
    return {"type": "object", "properties": properties, "required": ["approved"]}


def _is_editable(stored: StoredRequest) -> bool:
    """A plan is not: an edit could call any tool."""
    return stored.request.type == "tool_approval" and "edit" in stored.allowed


def _read(payload: Any, stored: StoredRequest) -> Decision:
    if stored.request.type == "interrupt":
        return Decision(type="answer", value=payload)
    if faults := schema_faults(_response_schema(stored) or {}, payload):
        raise Refusal("invalid_resume", f"The answer does not fit its responseSchema: {'; '.join(faults)}")
    if stored.request.type == "question":
        return Decision(type="respond", message=payload)
    if not payload["approved"]:
        return Decision(type="reject", message=payload.get("reason"))
    if payload.get("editedArgs", stored.shown.args) == stored.shown.args:
        return Decision(type="approve")
    if not _is_editable(stored):
        raise Refusal("invalid_resume", "This can be approved or declined, but not edited.")
    return Decision(
        type="edit", edited_action=EditedAction(name=stored.shown.name, args=payload["editedArgs"])
    )


def _too_late() -> Refusal:
    return Refusal("already_decided", "This has already been decided, or has expired.")

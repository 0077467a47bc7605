"""Making up for what LangChain's Agent Chat UI cannot send: a reply, a typed value, or a request's id."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

from langgraph.types import Interrupt, StateSnapshot
from pydantic import JsonValue
from pydantic_core import from_json

from planloom.errors import DecisionError
from planloom.runtime.approvals.requests import Decision, StoredRequest, is_a_request, parse_decision
from planloom.state.schemas import schema_faults

_LONGEST_BATCH = 50  # every interrupt repeats it
_IN_THE_INBOX = "Decide in the inbox, or key each decision by its interrupt id."


def read_decision(value: object, stored: StoredRequest) -> Decision:
    """One item of `{"decisions": [...]}`."""
    decision = parse_decision(value)
    if not (edit := decision.edited_action) or edit.name != stored.shown.name:
        return decision
    if stored.request.type != "question":
        for key in edit.args:
            edit.args[key] = _typed(key, edit.args, stored)
        return decision
    if not (isinstance(answer := edit.args.get("answer"), str) and answer.strip()):
        raise DecisionError("The answer is empty. Write it in the `answer` field.")
    return decision.model_copy(update={"type": "respond", "message": answer, "edited_action": None})


def _typed(key: str, args: dict[str, Any], stored: StoredRequest) -> JsonValue:
    """An edited field comes back as text, whatever it held."""
    given: JsonValue = args[key]
    if not isinstance(given, str) or isinstance(stored.shown.args.get(key, ""), str):
        return given
    try:
        parsed: JsonValue = from_json(given, allow_inf_nan=False)
    except ValueError:
        return given
    # `HumanInTheLoopMiddleware` passes text on, so it is read there only if the tool would refuse it.
    readings = (given, parsed) if stored.terms.interrupt_id else (parsed, given)
    schema = stored.terms.args_schema or {}
    return min(readings, key=lambda reading: len(schema_faults(schema, args | {key: reading})))


def as_one_batch(snapshot: StateSnapshot) -> StateSnapshot:
    """The UI does not say which interrupt it answers, so each of several lists the actions of them all."""
    if not (batch := _batch_in(snapshot)):
        return snapshot
    lists = {key: [each.value[key][0] for each in batch] for key in ("action_requests", "review_configs")}
    listing = {each.id: replace(each, value=each.value | lists) for each in batch}

    def listed(interrupts: Sequence[Interrupt]) -> tuple[Interrupt, ...]:
        return tuple(listing.get(each.id, each) for each in interrupts)

    tasks = tuple(task._replace(interrupts=listed(task.interrupts)) for task in snapshot.tasks)
    return snapshot._replace(tasks=tasks, interrupts=listed(snapshot.interrupts))


def keyed_by_request(value: Any, seen: StateSnapshot, requests: Mapping[str, StoredRequest]) -> object:
    """The answer to such a batch, from a caller who has named the checkpoint at which it saw that."""
    batch = [requests[each.id] for each in _batch_in(seen) if each.id in requests]
    decisions = value["decisions"]
    if not (seen.created_at and batch and len(batch) == len(decisions)):
        return value
    for stored in batch:
        stored.require_pending()
        if stored.terms.irreversible:
            raise DecisionError(
                f"{stored.request.name} is irreversible, so the decision must name it. {_IN_THE_INBOX}"
            )
    # A child may ask again and again at one checkpoint of its parent.
    saved_at = datetime.fromisoformat(seen.created_at)
    if any(stored.settled_at and stored.settled_at >= saved_at for stored in requests.values()):
        raise DecisionError(
            f"These decisions may be meant for earlier requests of this step. {_IN_THE_INBOX}"
        )
    return {
        stored.request.id: {"decisions": [decision]}
        for stored, decision in zip(batch, decisions, strict=True)
    }


def _batch_in(snapshot: StateSnapshot) -> list[Interrupt]:
    shown = [each for task in snapshot.tasks if task.result is None for each in task.interrupts]
    are_ours = all(is_a_request(each.value) and each.value["id"] == each.id for each in shown)
    return shown if are_ours and 1 < len(shown) <= _LONGEST_BATCH else []

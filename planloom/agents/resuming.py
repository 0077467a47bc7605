"""Turning `Command(resume=)` into recorded decisions, before the graph sees any of it."""

import re
from collections.abc import Mapping
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import Command, Interrupt

from planloom.errors import DecisionError, InputError
from planloom.harness.setup import Harness
from planloom.plumbing import pregel
from planloom.plumbing.data import choices, shorten
from planloom.state.requests import Decision, parse_decision
from planloom.state.tickets import Ticket, refused_edit
from planloom.storage import requests
from planloom.storage.database import Database
from planloom.tools.toolbox import Call


def resume_value(command: Command[Any]) -> Any:
    if command.update is not None or command.goto:
        raise InputError("An agent takes only Command(resume=...). To change its state, use update_state().")
    if command.resume is None or command.resume == {}:
        raise DecisionError("Command(resume=) holds no decision. To carry on without one, call resume().")
    return command.resume


def is_keyed(value: Any) -> bool:
    return isinstance(value, dict) and all(
        isinstance(k, str) and re.fullmatch("[0-9a-f]{32}", k) for k in value
    )


def address(value: Any, tickets: Mapping[str, Ticket], interrupts: list[Interrupt]) -> dict[str, Any]:
    """A resume value, keyed by the request or the foreign interrupt that it answers."""
    if is_keyed(value):
        return dict(value)
    if isinstance(value, dict) and "request" in value:
        return {str(value["request"]): value}
    # What the caller was last shown counts, even if the inbox has decided it since.
    shown = dict.fromkeys(
        [*(i.id for i in interrupts), *(i for i, t in tickets.items() if t.status == "pending")]
    )
    open_ids = [i for i in shown if i not in tickets or tickets[i].status == "pending"]
    if not (candidates := open_ids or list(shown)[-1:] or list(tickets)[-1:]):
        raise DecisionError("Nothing is pending on this thread, so there is nothing to decide.")
    if len(candidates) > 1:
        raise DecisionError(
            f"{len(candidates)} requests are pending, so key each decision by its interrupt id: "
            f"Command(resume={{id: decision}}). The ids: {', '.join(candidates)}."
        )
    ticket = tickets.get(candidates[0])
    if ticket and ticket.status == "pending" and (why := _needs_its_id(ticket, value, len(shown), tickets)):
        raise DecisionError(
            f"{ticket.request.name} {why}, so the decision must name it: key it by the interrupt id, "
            f"or add 'request': {ticket.request.id!r}."
        )
    return {candidates[0]: _Bare(value) if ticket and isinstance(value, dict) else value}


class _Bare(dict[str, Any]):
    """A decision that named no request."""


def _needs_its_id(ticket: Ticket, value: Any, shown: int, tickets: Mapping[str, Ticket]) -> str | None:
    decision = parse_decision(value)
    if ticket.terms.irreversible:
        return "is irreversible"
    if shown > 1:
        return "was one of several requests"
    could_be_a_duplicate = any(
        t.decision == decision and not t.decision.request for t in tickets.values() if t.decision
    )
    if ticket.request.type == "unknown_outcome" and decision.type == "approve" and could_be_a_duplicate:
        return "may have happened already"
    return None


def record(
    db: Database,
    harness: Harness,
    answers: Mapping[str, Any],
    tickets: Mapping[str, Ticket],
    interrupts: list[Interrupt],
) -> None:
    """Record every answer to one of our requests, or raise and record none."""
    decisions = {}
    for request_id, value in answers.items():
        if request_id in tickets:
            decisions[request_id] = decision = parse_decision(value)
            if not isinstance(value, _Bare):
                decision.request = decision.request or request_id
            tickets[request_id].require_pending()
            _check_edit(harness, tickets[request_id], decision)
        elif not any(request_id == pending.id for pending in interrupts):
            waiting = ", ".join(i for i, ticket in tickets.items() if ticket.status == "pending") or "none"
            raise DecisionError(
                f"{shorten(request_id, 80)!r} is no request of this thread's run. Pending: {waiting}."
            )
    requests.decide(db, decisions)


def explain_if_decided(db: Database, thread_id: str, value: Any) -> None:
    """A decision that lost a race should hear who won, rather than only that the thread is busy."""
    for request_id in value if is_keyed(value) else ():
        if (ticket := requests.find(db, request_id)) and ticket.request.thread_id == thread_id:
            ticket.require_pending()


async def from_parent(
    conf: dict[str, Any],
    saver: BaseCheckpointSaver[Any],
    tickets: Mapping[str, Ticket],
    interrupts: list[Interrupt],
) -> dict[str, Any]:
    """The answers in a resume that was given to the user's graph above us."""
    if pregel.node_attempt(conf) > 1:
        return {}  # the first attempt recorded them
    ours = {*tickets, *(pending.id for pending in interrupts)}
    if (keyed := conf.get(pregel.keys.CONFIG_KEY_RESUME_MAP)) is not None:
        return {request_id: value for request_id, value in keyed.items() if request_id in ours}
    if not interrupts or (bare := pregel.parents_bare_resume(conf, consume=True)) is None:
        return {}
    # LangGraph keeps a bare value with the parent's checkpoint, where it would answer our next request too.
    parent = pregel.checkpoint_at(conf, "", conf["checkpoint_map"][""])
    await saver.aput_writes(parent, [(pregel.keys.RESUME, None)], pregel.keys.NULL_TASK_ID)
    return address(bare, tickets, interrupts)


def _check_edit(harness: Harness, ticket: Ticket, decision: Decision) -> None:
    request, edit = ticket.request, decision.edited_action
    if (
        edit
        and request.type == "tool_approval"
        and (toolbox := harness.toolbox_of(request.agent, request.name))
    ):
        if not toolbox.get(edit.name):
            raise refused_edit(f"there is no tool {edit.name!r}. {choices(edit.name, toolbox.names)}")
        if not isinstance(checked := toolbox.check(edit.name, edit.args), Call):
            raise refused_edit(checked["value"]["error"])

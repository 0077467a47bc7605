"""Pausing for a person. The stored request is the truth; the interrupt only shows it."""

import logging
from collections.abc import Sequence
from datetime import UTC, datetime

from planloom.errors import ConfigError
from planloom.harness import taping
from planloom.harness.hooks import call_hook
from planloom.harness.scope import Scope
from planloom.plumbing import pregel
from planloom.plumbing.data import shorten
from planloom.state.actions import Action
from planloom.state.requests import DECISION_SCHEMA, Decision, Request, RequestType
from planloom.state.tickets import Terms, Ticket
from planloom.storage import requests

_GIVE_A_DB = "Build the agent with db=, as in db='sqlite:///agent.db'"
log = logging.getLogger("planloom")


async def ask_person(
    scope: Scope,
    kind: RequestType,
    action: Action,
    description: str,
    *,
    terms: Terms | None = None,
    warnings: Sequence[str] = (),
    expires_after: float | None = None,
) -> Decision:
    """The decision on the request whose id is `action["id"]`. Until there is one, this pauses the task."""
    session, terms = scope.session, terms or Terms()
    session.check()
    if played := taping.played_decision(scope, kind, action, terms):
        session.played[action["id"]] = played
        return played
    ticket = session.tickets.get(action["id"])
    if ticket is None:
        if session.saver is None:
            fix = (
                "Give the graph that this agent is a node of a checkpointer"
                if session.lease.ns
                else _GIVE_A_DB
            )
            raise ConfigError(
                f"{action['name']} needs a person's decision, but nothing is saved to go on from. {fix}."
            )
        request = Request(
            id=action["id"],
            name=action["name"],
            args=action["args"],
            tool_call_id=action["tool_call_id"],
            reason=action["reason"],
            type=kind,
            thread_id=session.thread_id,
            agent=scope.harness.name,
            description=description,
            task=shorten(session.run["task"], 4000),
            warnings=list(warnings),
            created_at=datetime.now(UTC),
            expires_at=None,
        )
        draft = Ticket(request=request, terms=terms, run_id=session.run["id"], ns=scope.ns)
        ticket = await session.db.call(requests.open_ticket, session.lease, draft, expires_after)
    elif ticket.status == "closed":  # the thread was rewound to a request that had been withdrawn
        ticket = await session.db.call(requests.reopen, session.db, action["id"], "")
    return await _decision(scope, ticket)


async def ask_again(scope: Scope, request_id: str, why: str) -> Decision:
    """Reopen a request whose decision turned out to be unusable."""
    return await _decision(
        scope, await scope.session.db.call(requests.reopen, scope.session.db, request_id, why)
    )


async def _decision(scope: Scope, ticket: Ticket) -> Decision:
    session, request = scope.session, ticket.shown
    session.tickets[request.id] = ticket
    if ticket.decision and ticket.settled_at:
        waited = (ticket.settled_at - request.created_at).total_seconds()
        session.harness.telemetry.waited(request.type, ticket.decision.type, waited)
        return ticket.decision
    session.waiting_on.add(request.id)
    hook = session.harness.on_request or scope.harness.on_request
    if hook and not (ticket.announced or session.harness.is_rehearsal):
        try:
            await call_hook(scope, "on_request", hook, request)
        except Exception:
            log.exception("on_request failed for request %s; the next resume tries again", request.id)
        else:
            await session.db.call(requests.mark_announced, session.db, request.id)
    return pregel.pause(request.model_dump(mode="json"), request.id, DECISION_SCHEMA)

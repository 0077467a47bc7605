"""Deciding whether a call needs a person, and applying what they decide."""

from dataclasses import dataclass
from functools import partial

from planloom.errors import HookError
from planloom.harness import exposure, offer, taping
from planloom.harness.branches import was_abandoned
from planloom.harness.gate import ask_again, ask_person
from planloom.harness.hooks import call_hook
from planloom.harness.scope import Scope
from planloom.harness.writes import unknown
from planloom.plumbing.data import as_text, digest, shorten
from planloom.state.actions import Action, Result, failure, success
from planloom.state.requests import Decision
from planloom.state.tickets import Terms
from planloom.storage import ledger
from planloom.tools.toolbox import Call


@dataclass(frozen=True)
class Cleared:
    call: Call
    by_a_person: bool


def request_id(earlier_id: str, name: str, args: object) -> str:
    """A decision binds to the exact tool and arguments, because they are part of its request's id."""
    return digest(earlier_id, name, args)


async def clear(scope: Scope, action: Action, call: Call) -> Cleared | Result:
    """The call that may run, which a person may have edited, or the result that stands in for it."""
    ruling = offer.ruling(scope, call.tool)
    if ruling == "deny":
        hint = "Do not call it again. Go on without it, or say that it is not permitted."
        return failure("denied", f"The policy does not permit {call.tool.name}, so it did not run.", hint)
    request = action | {
        "id": request_id(action["id"], action["name"], action["args"]),
        "name": call.tool.name,
    }
    twins = await _twins(scope, call)
    if scope.session.saver is None and any(_is_lost(scope, twin) for twin in twins):
        return unknown(call.tool.name) | {"note": "This call was refused: it repeats that one."}
    reasons = exposure.reasons_to_ask(scope, call.tool)
    if call.tool.writes:
        repeats = partial(_special_reasons, scope, twins)
        reasons += await taping.fact(scope, "repeats", repeats, action.get("nth", 0), call=call.fingerprint)
    if ruling == "ask":
        reasons.append(f"The policy asks for approval of {call.tool.name}.")
    # A request that is already open stands, even if the rule has been relaxed since.
    if not (request["id"] in scope.session.tickets or reasons or await _rule_asks(scope, call, reasons)):
        return Cleared(call, by_a_person=False)
    conduct = call.tool.conduct
    decision = await ask_person(
        scope,
        "tool_approval",
        request,
        f"{scope.harness.name} wants to call {call.tool.name}: {shorten(call.tool.description, 300)}",
        terms=Terms(
            approvers=conduct.approvers,
            irreversible=conduct.effect == "irreversible",
            on_expiry="reject" if reasons else conduct.on_expiry,
            args_schema=call.tool.parameters.schema,
        ),
        warnings=[*reasons, *_repeat_warnings(scope, call, twins)],
        expires_after=conduct.expires_after,
    )
    return await _apply(scope, request, call, decision)


async def _apply(scope: Scope, request: Action, call: Call, decision: Decision) -> Cleared | Result:
    if decision.type == "approve":
        return Cleared(call, by_a_person=True)
    if not decision.edited_action:
        return stand_in(decision, call.tool.name)
    edited = scope.harness.toolbox.check(decision.edited_action.name, decision.edited_action.args)
    if not isinstance(edited, Call):
        why = f"An edit was refused: {edited['value']['error']}"
        return await _apply(scope, request, call, await ask_again(scope, request["id"], why))
    if edited.tool is call.tool:
        return Cleared(edited, by_a_person=True)
    return await clear(scope, request | {"name": edited.tool.name, "args": edited.args}, edited)


def stand_in(decision: Decision, name: str) -> Result:
    """What the model is given when a person answers or rejects instead of letting the call run."""
    if decision.type == "respond":
        return success(decision.message)
    said = f" {decision.message}" if decision.message else ""
    return failure("rejected", f"{name} was rejected, and did not run.{said}", "Do not send this call again.")


def edit_note(scope: Scope, action: Action, name: str, args: object) -> str | None:
    asked = request_id(action["id"], action["name"], action["args"])
    ticket = scope.session.tickets.get(asked)
    decision = ticket.decision if ticket else scope.session.played.get(asked)
    if decision and decision.type == "edit":
        return f"A person edited this call, and changed it to {name}({as_text(args)}), which is what ran."
    return None


async def _twins(scope: Scope, call: Call) -> list[ledger.Entry]:
    if not call.tool.writes:
        return []
    session = scope.session
    threads = [session.thread_id, *session.run["forked_from"]]
    return await session.db.call(ledger.twins, session.db, threads, call.fingerprint)


def _is_lost(scope: Scope, twin: ledger.Entry) -> bool:
    return twin.is_unknown and twin.id not in scope.session.answering


async def _special_reasons(scope: Scope, twins: list[ledger.Entry]) -> list[str]:
    """Why a person must approve this call, whatever the tool's own rule says."""
    for twin in twins:
        if _is_lost(scope, twin):
            return ["The same action was started earlier in this thread, and its outcome is unknown."]
        if twin.run_id in scope.session.run["replaces"]:
            return ["The same action has already run, in a run that failed afterwards."]
        if await was_abandoned(scope.session, twin):
            return ["The same action has already run, before this thread was deleted, rewound or forked."]
    if scope.session.run["has_old_review"]:
        return ["This run is a fork. Its plan was reviewed for the original, and may now do something else."]
    return []


async def _rule_asks(scope: Scope, call: Call, reasons: list[str]) -> bool:
    conduct = call.tool.conduct
    if not callable(conduct.approval):
        implied = conduct.approval is None and conduct.approvers > 1
        return bool(conduct.approval) or implied or conduct.effect == "irreversible"
    try:
        return bool(await call_hook(scope, "approval", conduct.approval, dict(call.validated)))
    except HookError as error:
        reasons.append(f"The approval rule failed ({error.__cause__!r}), so a person must decide.")
        return True


def _repeat_warnings(scope: Scope, call: Call, twins: list[ledger.Entry]) -> list[str]:
    if twins:
        return [f"The same action has already run in this thread, {len(twins)} time(s)."]
    others = (scope.session.tickets[request].request for request in scope.session.waiting_on)
    repeated = any((other.name, other.args) == (call.tool.name, call.args) for other in others)
    return ["Another request in this run asks for the same action."] if repeated else []

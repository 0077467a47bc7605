"""A write happens once. It is claimed, run and recorded; what has no record is unknown, never guessed."""

from langgraph.errors import GraphBubbleUp

from planloom.harness.attempts import attempt, refusal
from planloom.harness.branches import current_checkpoint
from planloom.harness.gate import ask_person
from planloom.harness.meter import Halt
from planloom.harness.scope import Scope
from planloom.plumbing.data import digest
from planloom.state.actions import UNKNOWN_OUTCOME, Action, Result, failure, success
from planloom.state.tickets import Terms
from planloom.storage import ledger
from planloom.storage.ledger import Entry
from planloom.tools.toolbox import Call

# A tool that calls interrupt() starts again from its top on resume, by LangGraph's own contract.
_PAUSED = failure("paused", "The tool paused for a person.", "")


def new_entry(scope: Scope, action: Action, call: Call) -> Entry:
    return Entry(
        id=action["id"],
        run_id=scope.session.run["id"],
        ns=scope.ns,
        checkpoint_id=current_checkpoint(),
        agent=scope.harness.name,
        name=call.tool.name,
        args=call.args,
        fingerprint=call.fingerprint,
        keyed=call.tool.parameters.keyed,
    )


async def see_through(scope: Scope, action: Action, entry: Entry) -> Result:
    """Take an entry from wherever it stands to its result."""
    tried_here = False
    while entry.result in (None, _PAUSED):
        call = scope.harness.toolbox.check(entry.name, entry.args)
        begun = entry.attempt > 0 and entry.result is None
        has_key = entry.keyed and isinstance(call, Call) and call.tool.parameters.keyed
        must_ask = tried_here or not has_key or _request_id(entry) in scope.session.tickets
        try:
            if begun and must_ask and (result := await _ask_what_happened(scope, action, entry)):
                return result
            if not isinstance(call, Call):
                return unknown(entry.name) if begun else call
            if not begun and (refused := refusal(scope, call)):
                return refused
            async with scope.slot():
                scope.check()
                scope.session.answering.add(entry.id)
                entry, tried_here = await scope.session.protect(_claim_and_run(scope, call, entry)), True
        except Halt:
            if begun:
                return unknown(entry.name)
            raise
        finally:
            if entry.result is None:
                scope.session.answering.discard(entry.id)
    assert entry.result
    return entry.result


def unknown(name: str) -> Result:
    hint = "Do not call it again. Check with a read tool, or tell the user that it must be checked."
    return failure(
        UNKNOWN_OUTCOME, f"The outcome of {name} is unknown: it may or may not have happened.", hint
    )


async def _claim_and_run(scope: Scope, call: Call, entry: Entry) -> Entry:
    session = scope.session
    claimed = await session.db.call(ledger.claim, session.lease, entry)
    if claimed is None:
        session.cancelled = True
        raise Halt("cancelled", "cancelled by request")
    if claimed.result:
        return claimed
    if not session.lease.is_fresh:  # the process was frozen just after the claim
        await session.db.call(session.lease.check)
    session.claimed.add(entry.id)
    try:
        ending = await attempt(
            scope, call, key=entry.id, in_doubt=entry.keyed and entry.attempt > 0 and not entry.result
        )
    except Halt:
        return claimed
    except GraphBubbleUp:
        await session.db.call(ledger.record, session.db, claimed, _PAUSED, False)
        raise
    if ending.in_doubt:
        return claimed
    return await session.db.call(ledger.record, session.db, claimed, ending.result, ending.happened)


async def _ask_what_happened(scope: Scope, action: Action, entry: Entry) -> Result | None:
    """The result as a person reports it, or None if they want it run again."""
    session = scope.session
    if session.saver is None:
        return unknown(entry.name)
    tool = scope.harness.toolbox.get(entry.name)
    decision = await ask_person(
        scope,
        "unknown_outcome",
        action | {"id": _request_id(entry), "name": entry.name, "args": entry.args},
        f"{entry.name} was started, and no result came back. Find out whether it happened. Then respond with "
        "its result, approve to run it again, or reject to drop it.",
        terms=Terms(
            approvers=tool.conduct.approvers if tool else 1,
            irreversible=tool is None or tool.conduct.effect == "irreversible",
        ),
        warnings=[] if entry.keyed else ["If it did happen, running it again will do it twice."],
    )
    if decision.type == "approve":
        return None
    if decision.type == "respond":
        result = success(decision.message)
    else:
        result = unknown(entry.name) | {"note": f"A person dropped it. {decision.message or ''}".strip()}
    await session.db.call(ledger.record, session.db, entry, result, result["ok"] or None)
    return result


def _request_id(entry: Entry) -> str:
    return digest(entry.id, UNKNOWN_OUTCOME, entry.attempt)

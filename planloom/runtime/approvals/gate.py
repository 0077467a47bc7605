"""Whether a call may run: the policy, the reasons to ask a person, and the pause until they have decided."""

import logging
from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, datetime
from functools import partial
from typing import TYPE_CHECKING, Any

from planloom.errors import ConfigError, HookError
from planloom.models.model import Specs
from planloom.plumbing import pregel, threads
from planloom.plumbing.arguments import asks_for
from planloom.plumbing.data import as_text, digest, shorten
from planloom.runtime import guards
from planloom.runtime.approvals import checking, inbox, untrusted
from planloom.runtime.approvals.requests import (
    DECISION_SCHEMA,
    Decision,
    DecisionRules,
    Request,
    RequestType,
    StoredRequest,
)
from planloom.runtime.lifecycle.saving import Saved
from planloom.runtime.recording import tape
from planloom.runtime.scope import Scope
from planloom.runtime.task import SUBGRAPHS_PER_CALL, Task, call_hook
from planloom.state.budget import Halt
from planloom.state.events import Event
from planloom.state.messages import (
    HELD,
    PERSON_REPLIED,
    Action,
    Result,
    failure,
    failure_in,
    success,
    unknown_outcome,
)
from planloom.storage import ledger
from planloom.tools.builtin import read_result
from planloom.tools.policy import Ruling, strictest
from planloom.tools.tool import Tool
from planloom.tools.toolbox import Call

if TYPE_CHECKING:
    from planloom.runtime.actions.execute import Invocation


_GIVE_A_CHECKPOINTER = "Give the graph that this agent is a node of a checkpointer"
_GIVE_A_DB = "Build the agent with db=, as in db='sqlite:///agent.db'"

log = logging.getLogger("planloom")


@dataclass(frozen=True)
class Cleared:
    call: Call
    by_a_person: bool


@dataclass
class Hold:
    """No write runs in the work that this is set for, in any agent below it either."""

    reason: str
    refused: list[str] = field(default_factory=list)  # the tools that were asked for


HOLD = ContextVar[Hold | None]("planloom_hold", default=None)


def request_id(action: Action) -> str:
    """A decision binds to the exact tool and arguments, because they are part of its request's id."""
    return digest(action["id"], action["name"], action["args"])


def _request_for(scope: Scope, action: Action) -> StoredRequest | None:
    return requests.get(request_id(action)) if (requests := scope.session.requests) else None


async def clear(invocation: "Invocation", action: Action, call: Call) -> Cleared | Result:
    """The call that may run, which a person may have edited, or the result that stands in for it."""
    scope, conduct = invocation.scope, call.tool.conduct
    if (ruled := ruling(scope, call.tool)) == "deny":
        hint = "Do not call it again. Go on without it, or say that it is not permitted."
        return failure("denied", f"The policy does not permit {call.tool.name}, so it did not run.", hint)
    was_asked = _request_for(scope, action) is not None
    if call.tool.writes and (hold := HOLD.get()) and not was_asked:
        hold.refused.append(call.tool.name)
        return failure(HELD, hold.reason, "Do not try another write. Say what was not done.")
    twins = await _twins(scope, call) if invocation.is_protected(call.tool) else []
    if scope.session.saver is None and any(_is_lost(scope, twin) for twin in twins):
        return unknown_outcome(call.tool.name) | {"note": "This call was refused: it repeats that one."}
    reasons = guards.reasons_to_ask(scope, call.tool)
    is_reviewed = _is_reviewed(scope, action, call, twins)
    if call.tool.writes:
        repeats = partial(_reasons_from_the_ledger, invocation, call, twins, is_reviewed)
        reasons += await tape.fact(scope, "repeats", repeats, action.get("nth", 0), call=call.fingerprint)
    if ruled == "ask" and not is_reviewed:
        reasons.append(f"The policy asks for approval of {call.tool.name}.")
    # A request that is already open stands, even if the rule has been relaxed since.
    if not (was_asked or reasons):
        if is_reviewed and conduct.approvers == 1 and conduct.effect != "irreversible":
            return Cleared(call, by_a_person=True)
        if not await _rule_asks(scope, call, reasons):
            return Cleared(call, by_a_person=False)
    is_to_be_checked = conduct.has_checks and not was_asked
    if is_to_be_checked and (
        refused := await checking.recorded_refusal(scope, action, call, is_for_a_request=True)
    ):
        return refused
    request = action | {"id": request_id(action), "name": call.tool.name, "args": call.args}
    decision = await ask_person(
        scope,
        "tool_approval",
        request,
        f"{scope.config.name} wants to call {call.tool.name}: {shorten(call.tool.description, 300)}",
        terms=DecisionRules(
            approvers=conduct.approvers,
            irreversible=conduct.effect == "irreversible",
            on_expiry="reject" if reasons else conduct.on_expiry,
            args_schema=call.tool.parameters.schema_for_edits,
        ),
        warnings=[*reasons, *_repeat_warnings(scope, call, twins)],
        expires_after=conduct.expires_after,
    )
    return await _apply(invocation, request, call, decision)


async def _apply(
    invocation: "Invocation", request: Action, call: Call, decision: Decision
) -> Cleared | Result:
    if decision.type == "approve":
        return Cleared(call, by_a_person=True)
    if decision.type == "respond":
        return success(decision.message) | {"note": PERSON_REPLIED}
    if not decision.edited_action:
        return stand_in(decision, call.tool.name)
    edited = invocation.check(decision.edited_action.name, decision.edited_action.args)
    if not isinstance(edited, Call):
        why = f"An edit was refused: {failure_in(edited)['error']}"
        return await _apply(invocation, request, call, await ask_again(invocation.scope, request["id"], why))
    if edited.tool is call.tool:
        return Cleared(edited, by_a_person=True)
    return await clear(invocation, request | {"name": edited.tool.name, "args": edited.args}, edited)


def stand_in(decision: Decision, name: str) -> Result:
    """What the model is given when a person answers or rejects instead of letting the call run."""
    if decision.type == "respond":
        return success(decision.message)
    said = f" {decision.message}" if decision.message else ""
    return failure("rejected", f"{name} was rejected, and did not run.{said}", "Do not send this call again.")


def edit_note(scope: Scope, action: Action, name: str, args: object, *, has_run: bool = True) -> str | None:
    stored = _request_for(scope, action)
    if stored and stored.decision and stored.decision.type == "edit":
        fate = "ran" if has_run else "was refused"
        return f"A person edited this call, and changed it to {name}({as_text(args)}), which is what {fate}."
    return None


async def ask_person(
    scope: Scope,
    kind: RequestType,
    action: Action,
    description: str,
    *,
    terms: DecisionRules,
    warnings: Sequence[str] = (),
    expires_after: float | None = None,
) -> Decision:
    """The decision on the request whose id is `action["id"]`. Until there is one, this pauses the task."""
    stored = await open_request(scope, kind, action, description, terms, warnings, expires_after)
    return await _decision(scope, stored)


async def ask_again(scope: Scope, request_id: str, why: str) -> Decision:
    """Reopen a request whose decision turned out to be unusable."""
    db = scope.session.db
    return await _decision(scope, await db.call(inbox.reopen, db, request_id, why))


async def open_request(
    scope: Scope,
    kind: RequestType,
    action: Action,
    description: str,
    terms: DecisionRules,
    warnings: Sequence[str] = (),
    expires_after: float | None = None,
) -> StoredRequest:
    """The request as it stands, opened if need be. In a replay or a fork, the recording may decide it."""
    session = scope.session
    session.check()
    played, stored = tape.played_decision(scope, kind, action, terms), session.requests.get(action["id"])
    if stored is None:
        if session.saver is None:
            fix = _GIVE_A_CHECKPOINTER if session.lease.ns else _GIVE_A_DB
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
            agent=scope.config.name,
            description=description,
            task=shorten(session.run["task"], 4000),
            warnings=list(warnings),
            created_at=datetime.now(UTC),
            expires_at=None,
        )
        request = session.for_the_user(request)
        if kind == "tool_approval" and "untrusted" in session.exposure:
            request = await untrusted.marked(scope, request)
        stored = StoredRequest(request=request, terms=terms, run_id=session.run["id"], ns=scope.ns)
        if played:  # it is kept off the inbox, where a person would see it as theirs to decide
            stored.status, stored.decision, stored.settled_at = "decided", played, request.created_at
        else:
            stored = await session.db.call(inbox.open_request, session.db, stored, expires_after)
    elif stored.status == "closed":  # the thread was rewound to a request that had been withdrawn
        stored = await session.db.call(inbox.reopen, session.db, action["id"], "")
    session.requests[action["id"]] = stored
    return stored


async def announce(scope: Scope, stored: StoredRequest) -> None:
    """The run now waits for this."""
    session, request = scope.session, stored.shown
    session.requests[request.id] = stored
    if request.id not in session.waiting_on:
        scope.emit({"event": "request_opened", "request": stored.request.model_dump(mode="json")})
    session.waiting_on.add(request.id)
    hook = session.config.on_request or scope.config.on_request
    if hook and not (stored.announced or session.config.is_dry_run):
        try:
            await call_hook(scope, "on_request", hook, request)
        except (Exception, Halt):
            log.exception("on_request failed for request %s; the next resume tries again", request.id)
        else:
            stored.announced = True
            await session.db.call(inbox.mark_announced, session.db, [request.id])


async def announce_decisions(scope: Scope) -> list[Event]:
    """As a run goes on: those made since it paused. If the hook fails, the next resume calls it again."""
    session, events, told = scope.session, list[Event](), list[str]()
    for stored in session.requests.values():
        if not (decision := stored.decision) or stored.status != "decided":
            continue
        request, is_new = stored.request, not stored.decision_announced
        event: Event = {
            "event": "request_decided",
            "request_id": request.id,
            "tool_call_id": request.tool_call_id,
            "decision": decision.model_dump(mode="json", exclude_none=True),
            "agent": request.agent,
        }
        if is_new or session.follows_a_crash:  # which may have lost it; a follower is given it once
            session.keep(event)
        if is_new:
            events.append(event)
            if await _tell_of_decision(scope, request, decision):
                told.append(request.id)
    await session.db.call(partial(inbox.mark_announced, session.db, told, of_its_decision=True))
    return events


async def _tell_of_decision(scope: Scope, request: Request, decision: Decision) -> bool:
    if not (hook := scope.config.on_decision) and request.agent != scope.config.name:
        hook = next((own.on_decision for own in scope.config.family() if own.name == request.agent), None)
    if hook and not scope.config.is_dry_run:
        try:
            await threads.call(hook, request, decision)
        except Exception:
            log.exception("on_decision failed for request %s; the next resume tries again", request.id)
            return False
    return True


async def _decision(scope: Scope, stored: StoredRequest) -> Decision:
    """The stored request is the truth; the interrupt only shows it."""
    request = stored.shown
    if not (stored.decision and stored.settled_at):
        await announce(scope, stored)
        pregel.pause(stored.as_interrupt(), request.id, DECISION_SCHEMA)
    if telemetry := scope.session.config.telemetry:
        telemetry.waited(
            request.type, stored.decision.type, (stored.settled_at - request.created_at).total_seconds()
        )
    if (vault := scope.session.vault) and "answer" not in stored.allowed:  # which goes to code, not a model
        return Decision(**await vault.hide_in(stored.decision.model_dump()))
    return stored.decision


async def _rule_asks(scope: Scope, call: Call, reasons: list[str]) -> bool:
    conduct = call.tool.conduct
    if not callable(conduct.approval):
        implied = conduct.approval is None and conduct.approvers > 1
        return bool(conduct.approval) or implied or conduct.effect == "irreversible"
    rule = conduct.approval
    if asks_for(rule, "run", after=1):
        from planloom.runtime.context import RunContext  # which calls the gate

        rule = partial(rule, run=RunContext(scope, _sees_values=True))
    try:
        return bool(await call_hook(scope, "approval", rule, call.with_bound))
    except HookError as error:
        reasons.append(f"The approval rule failed ({error.__cause__!r}), so a person must decide.")
        return True


def _repeat_warnings(scope: Scope, call: Call, twins: list[ledger.Entry]) -> list[str]:
    if twins:
        return [f"The same action has already run in this thread, {len(twins)} time(s)."]
    others = (scope.session.requests[request].request for request in scope.session.waiting_on)
    repeated = any((other.name, other.args) == (call.tool.name, call.with_values) for other in others)
    return ["Another request in this run asks for the same action."] if repeated else []


async def _twins(scope: Scope, call: Call) -> list[ledger.Entry]:
    if not call.tool.writes:
        return []
    session = scope.session
    threads = [session.thread_id, *session.run["forked_from"]]
    return await session.db.call(ledger.twins, session.db, threads, call.fingerprint)


def _is_lost(scope: Scope, twin: ledger.Entry) -> bool:
    return twin.is_unknown and twin.id not in scope.session.answering


def _is_reviewed(scope: Scope, action: Action, call: Call, twins: list[ledger.Entry]) -> bool:
    """Whether a person let this very call through `HumanInTheLoopMiddleware`, and it is yet to run."""
    reviews = _reviews(scope, call)
    has_run = sum(twin.run_id == scope.session.run["id"] for twin in twins)
    return has_run < len(reviews) and any(review.tool_call_id == action["tool_call_id"] for review in reviews)


def _reviews(scope: Scope, call: Call, *, same_args: bool = True) -> list[Request]:
    """The run's requests from that middleware which cleared this tool, with these arguments or not."""
    return [
        stored.request
        for stored in scope.session.requests.values()
        if stored.terms.interrupt_id and stored.decision and stored.decision.type in ("approve", "edit")
        for cleared in [stored.decision.edited_action or stored.request]
        if call.tool.name in (cleared.name, getattr(scope.config.toolbox.get(cleared.name), "name", None))
        and call.has_args(cleared.args) == same_args
    ]


async def _reasons_from_the_ledger(
    invocation: "Invocation", call: Call, twins: list[ledger.Entry], is_reviewed: bool
) -> list[str]:
    """Why a person must approve this write, whatever its tool's own rule says."""
    scope, task = invocation.scope, Task.current()
    for twin in twins:
        if _is_lost(scope, twin):
            return ["The same action was started earlier in this thread, and its outcome is unknown."]
        if twin.run_id in scope.session.run["replaces"]:
            return ["The same action has already run, in a run that failed afterwards."]
        if await _was_abandoned(task, twin):
            return ["The same action has already run, before this thread was deleted, rewound or forked."]
    if scope.session.run["has_old_review"]:
        return ["This run is a fork. Its plan was reviewed for the original, and may now do something else."]
    if invocation.is_repeat and _reviews(scope, call) and not is_reviewed:
        return ["The same action was approved once, and has already run."]
    if not invocation.is_protected(call.tool):
        return []
    approved_as_other = {review.tool_call_id for review in _reviews(scope, call, same_args=False)}
    if invocation.action["tool_call_id"] in approved_as_other and not is_reviewed:
        return ["This call was approved with other arguments, and has been changed since."]
    return [
        "Before this step started again, it had already called "
        f"{entry.name}({shorten(as_text(entry.args), 2000)})."
        for entry in await _unmatched_writes(task, call.tool.name)
    ]


async def _unmatched_writes(task: Task, name: str) -> list[ledger.Entry]:
    """This tool's writes by an earlier attempt at the task, or one above it, that this one has not made."""
    session, unmatched = task.scope.session, list[ledger.Entry]()
    for above in (above for above in task.lineage() if above.is_restart):
        # `update_state` gives a paused node a new task, whose namespace differs after the node's name.
        is_renamed = above.restarts_from and Saved(above.restarts_from).is_an_update
        if not (above.keys or is_renamed):
            continue
        within = f"{above.ns.rpartition(':')[0]}:" if is_renamed else above.ns
        run_id = session.run["id"]
        for entry in await session.db.call(ledger.with_prefix, session.db, session.thread_id, run_id, within):
            if entry.name != name or entry.happened is False or entry.undoes:
                continue
            if (
                not _is_matched(above, entry)
                if entry.ns.startswith(above.ns)
                else await _is_superseded(task, entry)
            ):
                unmatched.append(entry)
    return unmatched


async def _is_superseded(task: Task, entry: ledger.Entry) -> bool:
    """A subgraph's earlier rounds cannot be told from its superseded one, so they count too."""
    claimed = task.scope.session.claimed
    is_in_this_step = entry.checkpoint_id == top_checkpoint(task) and entry.id not in claimed
    return is_in_this_step or await _was_abandoned(task, entry)


def _is_matched(task: Task, entry: ledger.Entry) -> bool:
    if entry.ns == task.ns:
        return entry.id in task.actions
    # It was made in a subgraph. One that has no call's name goes on from its checkpoint, whatever it is sent.
    number = entry.ns.removeprefix(f"{task.ns}|").partition("|")[0]
    key = int(number) // SUBGRAPHS_PER_CALL if number.isdecimal() else 0
    return not key or key in task.keys


def top_checkpoint(task: Task) -> str:
    """The checkpoint of the topmost graph from which the task descends."""
    checkpoint_id: str = task.config["configurable"]["checkpoint_map"].get("", "")
    return checkpoint_id


async def _was_abandoned(task: Task, entry: ledger.Entry) -> bool:
    """Whether the write is on a branch of the thread that a rewind or a fork left behind."""
    session, current = task.scope.session, top_checkpoint(task)
    if session.saver is None or entry.id in session.claimed or entry.checkpoint_id == current:
        return False
    if session.lineage is None:
        thread = pregel.checkpoint_at({"thread_id": session.thread_id}, "")
        saved = {point.checkpoint["id"]: point async for point in session.saver.alist(thread)}
        session.lineage = {current: "loop"}
        point = saved.get(current)
        while point and point.parent_config:
            parent = point.parent_config["configurable"]["checkpoint_id"]
            session.lineage[parent], point = point.metadata.get("source", ""), saved.get(parent)
    # Only a "loop" checkpoint carries on the work done from its parent; a fork or an update drops it.
    return session.lineage.get(entry.checkpoint_id) != "loop"


def ruling(scope: Scope, tool: Tool[..., Any]) -> Ruling:
    """The strictest ruling of this agent and those above it, so a child can only narrow."""
    if tool is read_result or tool.ends_loop:  # the runtime's own, which reach nothing outside the run
        return "allow"
    rulings = [config.policy.ruling(tool.name) for config in scope.configs() if config.policy]
    return strictest(rulings) if rulings else "allow"


def shown_tools(scope: Scope, found: Sequence[str] = ()) -> list[Tool[..., Any]]:
    """Tools that a search has `found` come last, in that order, which keeps the start of the prompt still."""
    toolbox = scope.config.toolbox
    extra = (tool for name in found if (tool := toolbox.get(name)) and tool.shown == "when found")
    return [tool for tool in (*toolbox.always_shown, *extra) if ruling(scope, tool) != "deny"]


def shown_specs(scope: Scope, found: Sequence[str] = (), *, pager: bool = False) -> Specs:
    made, key = scope.memo(dict[tuple[Any, ...], Specs]), (*found, pager)
    if key not in made:
        made[key] = scope.config.toolbox.specs((*shown_tools(scope, found), *[read_result] * pager))
    return made[key]


async def find_tools(scope: Scope, query: str, limit: int) -> list[Tool[..., Any]]:
    """The hidden tools that best fit the query, among those that the policy permits."""
    ranked = await scope.config.toolbox.search(query)
    return [tool for tool in ranked if ruling(scope, tool) != "deny"][:limit]

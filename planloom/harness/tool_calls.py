"""Every tool call in every pattern goes through `call_tool`."""

from collections.abc import Awaitable, Callable
from functools import partial

from planloom.errors import ConfigError, ModelCallError
from planloom.harness import approvals, aside, exposure, offer, taping, writes
from planloom.harness.attempts import attempt, refusal
from planloom.harness.delegation import delegate
from planloom.harness.gate import ask_person
from planloom.harness.scope import Scope
from planloom.harness.screening import result_guards, screened_result
from planloom.plumbing.data import as_text, digest, shorten
from planloom.state.actions import Action, Result, failure
from planloom.state.brief import Brief
from planloom.storage import ledger
from planloom.tools.builtin import read_result
from planloom.tools.toolbox import Call

# Waits until a write may start. Its argument says whether a person has decided on that write.
WaitTurn = Callable[[bool], Awaitable[None]]


async def call_tool(scope: Scope, action: Action, wait_turn: WaitTurn | None = None) -> Result:
    """Check, gate, record and run one call. Failures come back as results; a pause or `Halt` is raised."""
    result = await _resumed(scope, action) or await _fresh(scope, action, wait_turn)
    taping.tool_ended(scope, action, result)
    preview = shorten(as_text(result["value"]), 200)
    scope.emit({"event": "tool_finished", "name": action["name"], "ok": result["ok"], "preview": preview})
    return result


async def _resumed(scope: Scope, action: Action) -> Result | None:
    """The result of a write that the ledger already knows of."""
    session, tool = scope.session, scope.harness.toolbox.get(action["name"])
    if tool and not tool.writes and not session.tickets:
        return None
    if not (entry := await session.db.call(ledger.find, session.db, action["id"])):
        return None
    if begun := scope.harness.toolbox.get(entry.name):
        exposure.note_use(scope, begun)
    seeing_through = partial(writes.see_through, scope, action, entry)
    result = await taping.tool_run(scope, action, entry.name, entry.args, seeing_through)
    return _with_note(result, approvals.edit_note(scope, action, entry.name, entry.args))


async def _fresh(scope: Scope, action: Action, wait_turn: WaitTurn | None) -> Result:
    scope.check()
    toolbox = scope.harness.toolbox
    proposed = toolbox.check(action["name"], action["args"], lambda: offer.shown_tools(scope))
    if not isinstance(proposed, Call):
        return proposed
    cleared = await approvals.clear(scope, action, proposed)
    if not isinstance(cleared, approvals.Cleared):
        return cleared
    call = cleared.call
    if wait_turn and toolbox.may_write(call.tool):
        await wait_turn(cleared.by_a_person)
    exposure.note_use(scope, call.tool)
    result = await _run(scope, action, call)
    if not cleared.by_a_person and call is proposed:
        return result
    return _with_note(result, approvals.edit_note(scope, action, call.tool.name, call.args))


async def _run(scope: Scope, action: Action, call: Call) -> Result:
    if call.tool.drive:
        return await call.tool.drive(scope, action, call)
    if call.tool.agent:
        return await _delegate(scope, call, action.get("continues"))
    if call.tool.run or call.tool is read_result:
        reaching = partial(_reach, scope, action, call)
        return await taping.tool_run(scope, action, call.tool.name, call.args, reaching)
    question = action | {"id": digest(action["id"], "question"), "args": call.args}
    decision = await ask_person(scope, "question", question, call.args["question"])
    return approvals.stand_in(decision, "The question")


async def _reach(scope: Scope, action: Action, call: Call) -> Result:
    if call.tool.writes and not scope.session.harness.may_write:
        raise ConfigError(
            f"An agent that a tool or a hook called was about to write, with {call.tool.name}. To let it, "
            "pass --allow-writes (in Python, allow_writes=True)."
        )
    if call.tool.writes:
        return await writes.see_through(scope, action, writes.new_entry(scope, action, call))
    if call.tool is read_result:
        return await aside.read_page(scope, **call.validated)
    return await _read(scope, action, call)


async def _read(scope: Scope, action: Action, call: Call) -> Result:
    toolbox, run = scope.harness.toolbox, scope.session.run
    # One user's result is never another's, and neither is one that passed other guards.
    key = call.tool.conduct.cache and digest(
        call.fingerprint, run["user"], run["tenant"], run["context"], list(map(id, result_guards(scope)))
    )
    if result := (key and toolbox.cached(call.tool.name, key)) or refusal(scope, call):
        return result
    async with scope.slot():
        result = (await attempt(scope, call, key=action["id"])).result
    if key and result["ok"] and "aside" not in result:
        toolbox.remember(call.tool.name, key, result)
    return result


async def _delegate(scope: Scope, call: Call, continues: str | None) -> Result:
    try:
        report = await delegate(scope, call.tool.agent, Brief(**call.validated), continues=continues)
    except ModelCallError as error:
        hint = "It may have acted before it failed. Check before you hand it the same task again."
        return failure("agent_failed", f"{call.tool.name} failed: {error}", hint)
    result = await screened_result(scope, call.tool, report.summary())
    if report.status == "completed":
        return result
    value = result["value"]
    result |= {"ok": False, "value": value if isinstance(value, dict) else {"error": value}}
    return result | {"halted": report.reason, "child_ns": report.ns} if report.halt else result


def _with_note(result: Result, note: str | None) -> Result:
    return result | {"note": f"{note} {result.get('note', '')}".strip()} if note else result

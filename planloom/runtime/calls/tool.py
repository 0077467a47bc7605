"""Every tool call goes through `call_tool`: checked, approved, run and recorded."""

import time
from contextlib import AbstractContextManager, nullcontext
from functools import partial

from planloom.errors import ConfigError, ModelCallError
from planloom.plumbing import pregel
from planloom.plumbing.data import as_text, digest, shorten
from planloom.runtime import guards
from planloom.runtime.actions.execute import Invocation, execute_once, execute_read, new_entry
from planloom.runtime.approvals import checking, gate, untrusted
from planloom.runtime.approvals.requests import DecisionRules
from planloom.runtime.calls import offload, restoring
from planloom.runtime.calls.agent import delegate
from planloom.runtime.calls.results import result_of_value, with_note
from planloom.runtime.recording import tape
from planloom.runtime.recording.journal import Journal
from planloom.runtime.scope import Scope
from planloom.runtime.task import SAME_CALLS, SUBGRAPHS_PER_CALL, Task
from planloom.state.agent import RESERVED_CHANNELS
from planloom.state.brief import Brief
from planloom.state.budget import Halt
from planloom.state.messages import Result, failure
from planloom.storage import ledger
from planloom.tools.builtin import read_result
from planloom.tools.toolbox import Call


async def call_tool(invocation: Invocation) -> Result:
    """Failures come back as results; a pause or `Halt` is raised."""
    scope, action = invocation.scope, invocation.action
    if scope.config.middleware and not invocation.is_inside_middleware:
        return await scope.config.middleware.around_tool(invocation)
    Task.current().owner.count_action(action["id"])
    if "has_placeholders" in scope.session.run and not scope.session.vault:
        restoring.require_no_placeholders(action)
    began = time.monotonic()
    result = await _resumed(invocation) or await _fresh(invocation)
    tape.tool_ended(scope, action, result, began)
    preview = shorten(as_text(result["value"]), 200)
    scope.emit(
        {
            "event": "tool_finished",
            "tool_call_id": action["tool_call_id"],
            "name": action["name"],
            "ok": result["ok"],
            "preview": preview,
        }
    )
    return result


async def call_by_arguments(invocation: Invocation, *, is_alone: bool = False) -> Result:
    """A call that is known by its task, its tool and its arguments. After an error, the same call is a retry.

    Unless it `is_alone` in its task, any graph that the tool invokes is saved under the call's own name.
    """
    task, scope, action = Task.current(), invocation.scope, invocation.action
    key, journal = task.owner.key_for("tool", action["name"], action["args"]), Journal.of(task)
    invocation.action = action | {"id": action_id(task, key), "nth": key}
    invocation.is_repeat = key % SAME_CALLS > 0
    task.owner.count_action(invocation.action["id"])
    result: Result | None = journal.recall(key)
    if result and "raised" in result:
        scope.session.claimed.add(invocation.action["id"])
    if not result:
        exposure_before = len(scope.session.exposure)
        with nullcontext() if is_alone else own_subgraphs(key), task.owner.noting_inner_calls() as inner:
            result = await call_tool(invocation)
        if "halted" in result:
            raise Halt("cancelled" if scope.session.cancelled else "budget", result["halted"])
        journal.keep(key, result, is_error="raised" in result, inner=inner)
        if len(scope.session.exposure) > exposure_before and not task.is_top:
            await task.note_at_the_top(RESERVED_CHANNELS.exposure, dict(scope.session.exposure))
    if "raised" in result:
        task.owner.keys.discard(key)
    elif (tool := invocation.find(action["name"])) and tool.writes and invocation.is_protected(tool):
        task.owner.finished_writes.add(key)
    return result


def action_id(task: Task, key: int) -> str:
    return task.scope.id_for(task.owner.ns, key)


def own_subgraphs(key: int) -> AbstractContextManager[None]:
    return pregel.running_under(pregel.with_own_subgraphs(pregel.running_config(), key * SUBGRAPHS_PER_CALL))


async def _resumed(invocation: Invocation) -> Result | None:
    """The result of a write that the ledger already knows of."""
    scope, action, session = invocation.scope, invocation.action, invocation.scope.session
    tool = invocation.find(action["name"])
    if tool and not tool.writes and not session.requests:
        return None
    if not (entry := await session.db.call(ledger.find, session.db, action["id"])):
        return None
    if begun := invocation.find(entry.name):
        guards.note_use(scope, begun)
    result = await tape.tool_run(
        scope, action, entry.name, entry.args, partial(execute_once, invocation, entry)
    )
    if begun and begun.conduct.untrusted:
        await untrusted.keep(scope, begun.name, result)
    return with_note(result, gate.edit_note(scope, action, entry.name, entry.args))


async def _fresh(invocation: Invocation) -> Result:
    scope, action = invocation.scope, invocation.action
    scope.check()
    if (vault := scope.session.vault) and (refused := await restoring.refusal(invocation, vault)):
        return refused
    older = tape.as_first_checked(scope, action, invocation.find(action["name"]))
    if not isinstance(proposed := older or invocation.check(action["name"], action["args"]), Call):
        return proposed
    if not isinstance(cleared := await gate.clear(invocation, action, proposed), gate.Cleared):
        return cleared
    call = cleared.call
    if invocation.wait_turn and scope.config.toolbox.may_write(call.tool):
        await invocation.wait_turn(cleared.by_a_person)
    # Last of all, since a wait for a person, or an earlier write, may have changed what it looks at.
    if call.tool.conduct.has_checks and (refused := await checking.recorded_refusal(scope, action, call)):
        return with_note(refused, gate.edit_note(scope, action, call.tool.name, call.args, has_run=False))
    guards.note_use(scope, call.tool)
    scope.session.lease.tools.add(call.tool.name)
    result = await _run(invocation, call)
    if call.tool.conduct.untrusted:
        await untrusted.keep(scope, call.tool.name, result)
    if not cleared.by_a_person and call is proposed:
        return result
    return with_note(result, gate.edit_note(scope, action, call.tool.name, call.args))


async def _run(invocation: Invocation, call: Call) -> Result:
    scope, action = invocation.scope, invocation.action
    if call.tool.drive:
        return await call.tool.drive(scope, action, call)
    if call.tool.agent:
        invocation.announce(call)
        return await _delegate(scope, call, action.get("continues"))
    if call.tool.run or call.tool is read_result:
        return await tape.tool_run(
            scope, action, call.tool.name, call.args, partial(_execute, invocation, call)
        )
    question = action | {"id": digest(action["id"], "question"), "args": call.args}
    decision = await gate.ask_person(
        scope, "question", question, call.args["question"], terms=DecisionRules()
    )
    return gate.stand_in(decision, "The question")


async def _execute(invocation: Invocation, call: Call) -> Result:
    if call.tool.writes and not invocation.scope.session.config.allows_writes:
        raise ConfigError(
            f"An agent that a tool or a hook called was about to write, with {call.tool.name}. To let it, "
            "pass --allow-writes (in Python, allow_writes=True)."
        )
    if call.tool.writes:
        return await execute_once(invocation, new_entry(invocation, call))
    if call.tool is read_result:
        return await offload.read_page(invocation.scope, **call.validated)
    return await execute_read(invocation, call)


async def _delegate(scope: Scope, call: Call, continues: str | None) -> Result:
    try:
        report = await delegate(scope, call.tool.agent, Brief(**call.validated), continues=continues)
    except ModelCallError as error:
        hint = "It may have acted before it failed. Check before you hand it the same task again."
        return failure("agent_failed", f"{call.tool.name} failed: {error}", hint)
    result = await result_of_value(scope, call.tool, report.summary())
    if report.status == "completed":
        return result
    value = result["value"]
    result |= {"ok": False, "value": value if isinstance(value, dict) else {"error": value}}
    return result | {"halted": report.reason, "child_ns": report.ns} if report.halt else result

"""Running a tool's code.

A write is claimed, run and recorded; one with no record is unknown, never guessed.
"""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolRuntime
from langgraph.runtime import get_runtime

from planloom.errors import ConfigError, IncompatibleThreadError, LeaseLostError, ToolError
from planloom.plumbing import pregel, threads
from planloom.plumbing.data import digest
from planloom.plumbing.failures import LONGEST_WAIT, got_no_answer, is_transient, wait_before_retry
from planloom.runtime import guards
from planloom.runtime.approvals import checking, gate
from planloom.runtime.approvals.requests import DecisionRules
from planloom.runtime.calls import restoring
from planloom.runtime.calls.results import result_of_error, result_of_invalid, result_of_value
from planloom.runtime.scope import Scope
from planloom.runtime.task import Paused, Task, counting_direct_calls
from planloom.runtime.tracing import Facts
from planloom.state.budget import Halt
from planloom.state.events import ToolStarted
from planloom.state.messages import (
    Action,
    Result,
    failure,
    failure_in,
    success,
    unknown_outcome,
)
from planloom.storage import ledger
from planloom.tools.arguments import KEY
from planloom.tools.langchain_tools import RAISES_LOST_ANSWER
from planloom.tools.returns import InvalidResultError, result_fault
from planloom.tools.tool import DEFAULT_TIMEOUT, Tool
from planloom.tools.toolbox import COOLDOWN, Call, checked_call

ATTEMPTS = 3
# These concern the run, not the tool: a pause, say, or a misconfigured agent that the tool calls.
_PASS_THROUGH = (GraphBubbleUp, LeaseLostError, IncompatibleThreadError, ConfigError)
# A tool that calls interrupt() starts again from its top on resume, by LangGraph's own contract.
PAUSED = failure("paused", "The tool paused for a person.", "")


@dataclass(eq=False)
class Invocation:
    """One call on its way through the runtime, with what its caller brings and takes besides plain data."""

    scope: Scope
    action: Action
    # Waits until a write may start. Its argument says whether a person has decided on that write.
    wait_turn: Callable[[bool], Awaitable[None]] | None = None
    tool: Tool[..., Any] | None = None  # in place of the toolbox's tool of this name
    runtime: ToolRuntime[Any, Any] | None = None
    is_inside_middleware: bool = False
    raises: bool = False  # the caller gets the tool's exception, and may try again
    retries: bool = True  # the runtime's own retries and circuit breaker apply
    is_repeat: bool = False  # the same call has already returned in this task
    program: int = 0  # the `nth` of the program that makes it, within which its own `nth` counts
    returned: object = None
    raised: Exception | None = None
    is_in_doubt: bool = False  # the write raised, and its entry has no result

    def find(self, name: str) -> Tool[..., Any] | None:
        toolbox, own = self.scope.config.toolbox, self.tool
        is_own = own and name in (self.action["name"], own.name) and own.name not in toolbox.left_out
        return own if is_own else toolbox.get(name)

    def check(self, name: str, args: dict[str, Any]) -> Call | Result:
        if tool := self.find(name):
            if vault := self.scope.session.vault:
                return restoring.checked_with_values(self.scope, vault, tool, args, name)
            return checked_call(tool, args, name)
        return self.scope.config.toolbox.check(name, args, lambda: gate.shown_tools(self.scope))

    def announce(self, call: Call) -> None:
        scope, call_id = self.scope, self.action["tool_call_id"]
        started = ToolStarted(event="tool_started", tool_call_id=call_id, name=call.tool.name, args=call.args)
        if call.tool.agent:  # on the `custom` stream, programs expect only the child's own calls
            scope.session.keep({**started, "agent": scope.config.name}, scope.path)
        else:
            scope.emit(started)

    @contextmanager
    def traced(self, call: Call) -> Iterator[Callable[[Result], None]]:
        """The call's span. It yields a function that notes the result."""
        call_id = self.action["tool_call_id"] or self.action["id"]
        facts: Facts = {"tool_call_id": call_id, "action_id": self.action["id"], "arguments": call.args}

        def note(result: Result) -> None:
            facts["result"] = result["value"]
            if not result["ok"]:
                facts["error"] = failure_in(result)["type"]

        with self.scope.span("execute_tool", call.tool.name, facts):
            yield note

    def is_protected(self, tool: Tool[..., Any]) -> bool:
        """With no database, a tool that says nothing of itself fails as it would in LangChain."""
        return tool.is_declared or self.scope.session.db.durable


@dataclass(frozen=True)
class _Ending:
    result: Result
    happened: bool | None  # None: the tool did not say
    in_doubt: bool = False  # no answer came back at all


async def execute_read(invocation: Invocation, call: Call) -> Result:
    scope, toolbox, run = invocation.scope, invocation.scope.config.toolbox, invocation.scope.session.run
    # One user's result is never another's, and neither is one that passed other guards.
    may_cache = (
        call.tool.conduct.cache
        and toolbox.get(call.tool.name)
        and not (call.tool.parameters.injected or run.get("needs_context"))
    )
    key = may_cache and digest(
        call.fingerprint,
        run["user"],
        run["tenant"],
        run["context"],
        list(map(id, guards.result_guards(scope))),
        scope.session.vault and scope.session.vault.key,  # its placeholders are of no use to another thread
    )
    if result := (key and toolbox.cached(call.tool.name, key)) or _refusal(invocation, call):
        return result
    async with scope.slot(is_held=Task.current().is_in_tool):
        result = (await _attempt(invocation, call, key=invocation.action["id"])).result
    if key and result["ok"] and "aside" not in result:
        toolbox.remember(call.tool.name, key, result)
    return result


def new_entry(invocation: Invocation, call: Call) -> ledger.Entry:
    task, scope = Task.current(), invocation.scope
    return ledger.Entry(
        id=invocation.action["id"],
        run_id=scope.session.run["id"],
        ns=task.owner.ns,
        checkpoint_id=gate.top_checkpoint(task),
        agent=scope.config.name,
        name=call.tool.name,
        args=call.args,
        fingerprint=call.fingerprint,
        keyed=call.tool.parameters.keyed,
        tool_call_id=invocation.action["tool_call_id"],
    )


async def execute_once(invocation: Invocation, entry: ledger.Entry) -> Result:
    """Take a write's entry from wherever it stands to its result."""
    scope, session = invocation.scope, invocation.scope.session
    call = invocation.check(entry.name, entry.args)
    may_retry, tried_here = invocation.raises and "raised" in (entry.result or ()), False
    while entry.result in (None, PAUSED) or (may_retry and not tried_here):
        # An error that nobody here has caught is not being retried on purpose: the run has started again.
        uncaught = may_retry and entry.happened is None and entry.id not in session.claimed
        begun = entry.attempt > 0 and (entry.result is None or uncaught)
        begun &= not isinstance(call, Call) or invocation.is_protected(call.tool)
        has_key = entry.keyed and isinstance(call, Call) and call.tool.parameters.keyed
        must_ask = tried_here or not has_key or entry.request_id in session.requests
        try:
            if begun and must_ask and (result := await _ask_what_happened(invocation, entry)):
                return result
            if not isinstance(call, Call):
                return unknown_outcome(entry.name) if begun else call
            if not begun and (refused := _refusal(invocation, call)):
                return refused
            async with scope.slot(is_held=Task.current().is_in_tool):
                scope.check()
                session.answering.add(entry.id)
                entry, unrecorded = await session.protect(_claim_and_run(invocation, call, entry))
                tried_here = True
        except Halt:
            if begun and scope.config.graph.is_pattern:
                return unknown_outcome(entry.name)
            raise
        finally:
            if entry.result is None:
                session.answering.discard(entry.id)
        if unrecorded:
            return unrecorded
    assert entry.result
    return entry.result


async def _claim_and_run(
    invocation: Invocation, call: Call, entry: ledger.Entry
) -> tuple[ledger.Entry, Result | None]:
    """The entry as it then stands; and if it has no result and nobody need be asked, what to say."""
    scope, session = invocation.scope, invocation.scope.session
    await Task.current().save_journals()  # what the write rests on must outlast a crash
    if session.outbox.holds_checkpoints:
        await session.outbox.send()
    claimed = await session.db.call(ledger.claim, session.lease, entry)
    if claimed is None:
        session.cancelled = True
        raise Halt("cancelled", "cancelled by request")
    if claimed.result:
        return claimed, None
    await session.lease.confirm()  # the process may have been frozen just after the claim
    session.claimed.add(entry.id)
    # The first release sent the model's own key, and the other side knows the action by that.
    key = entry.id if entry.keyed else entry.args.get(KEY) or entry.id
    in_doubt = entry.keyed and entry.attempt > 0 and not entry.result
    try:
        ending = await _attempt(invocation, call, key=key, in_doubt=in_doubt)
    except Halt as halt:
        if not scope.config.graph.is_pattern:
            raise
        return claimed, None if halt.reason == "seconds" else unknown_outcome(entry.name)
    except (GraphBubbleUp, Paused):
        await session.db.call(ledger.record, session.db, claimed, PAUSED, False)
        raise
    if ending.in_doubt and invocation.is_protected(call.tool):
        invocation.is_in_doubt = True
        return claimed, ending.result if invocation.raises else None
    return await session.db.call(ledger.report, session.lease, claimed, ending.result, ending.happened), None


async def _ask_what_happened(invocation: Invocation, entry: ledger.Entry) -> Result | None:
    """The result as a person reports it, or None if they want it run again."""
    scope, session = invocation.scope, invocation.scope.session
    if session.saver is None:
        return unknown_outcome(entry.name)
    tool = invocation.find(entry.name)
    decision = await gate.ask_person(
        scope,
        "unknown_outcome",
        invocation.action | {"id": entry.request_id, "name": entry.name, "args": entry.args},
        f"{entry.name} was started, and no result came back. Find out whether it happened. Then respond with "
        "its result, approve to run it again, or reject to drop it.",
        terms=DecisionRules(
            approvers=tool.conduct.approvers if tool else 1,
            irreversible=tool is None or tool.conduct.effect == "irreversible",
        ),
        warnings=[] if entry.keyed else ["If it did happen, running it again will do it twice."],
    )
    result = unknown_outcome(entry.name)
    if decision.type == "approve":
        call = invocation.check(entry.name, entry.args)
        if not (isinstance(call, Call) and (refused := await checking.refusal(scope, call))):
            return None
        result["note"] = f"It was not tried again. {failure_in(refused)['error']}"
    elif decision.type == "respond":
        result = success(decision.message)
    else:
        result["note"] = f"A person dropped it. {decision.message or ''}".strip()
    if await session.db.call(ledger.record, session.db, entry, result, result["ok"] or None):
        return result
    # Just now, by the process that ran it.
    reported = await session.db.call(ledger.find, session.db, entry.id)
    return (reported and reported.result) or result


def _refusal(invocation: Invocation, call: Call) -> Result | None:
    if not invocation.retries or invocation.scope.breaker(call.tool.name).allows():
        return None
    hint = f"It was not called. Go on without it; it is tried again after {COOLDOWN:.0f} seconds."
    return failure("circuit_open", f"{call.tool.name} is unavailable: its last calls all failed.", hint)


async def _attempt(invocation: Invocation, call: Call, key: str, *, in_doubt: bool = False) -> _Ending:
    """`in_doubt`: an earlier attempt got no answer, so no error now can vouch for the action."""
    with invocation.traced(call) as note:
        invocation.announce(call)
        ending = await _with_retries(invocation, call, key, in_doubt)
        note(ending.result)
    return ending


async def _with_retries(invocation: Invocation, call: Call, key: str, in_doubt: bool) -> _Ending:
    """Only reads and keyed writes are retried."""
    scope, tool = invocation.scope, call.tool
    breaker, namespaces = scope.breaker(tool.name), pregel.namespaces()
    taken_before = namespaces.used
    failures = 0
    while True:
        try:
            value = await _run_code(invocation, call, key)
        except _PASS_THROUGH:
            raise
        except Exception as error:
            if isinstance(error, InvalidResultError) and tool.conduct.validate_result:
                breaker.record(answered=True)
                return _Ending(await result_of_invalid(scope, tool, str(error), success(None)), happened=True)
            failures += 1
            namespaces.used = taken_before  # any agents that the tool calls go on from where they were
            in_doubt |= not isinstance(error, ToolError) and got_no_answer(error)
            transient, wait = is_transient(error), wait_before_retry(failures, error)
            may_retry = (
                invocation.retries and (tool.parameters.keyed or not tool.writes) and failures < ATTEMPTS
            )
            if not (transient and may_retry and wait <= min(LONGEST_WAIT, scope.meter.left("seconds"))):
                breaker.record(answered=not transient)
                vouched = isinstance(error, ToolError) and not in_doubt
                invocation.raised = error
                result = await result_of_error(scope, tool, error, is_raised=invocation.raises)
                return _Ending(result, happened=False if vouched else None, in_doubt=in_doubt)
            async with scope.deadline():
                await asyncio.sleep(wait)
            call = call.afresh()  # the failed attempt may have changed its arguments
        else:
            breaker.record(answered=True)
            invocation.returned, invocation.raised = value, None
            fault = await threads.in_thread(result_fault, tool, value) if tool.conduct.validate_result else ""
            result = await _result_of(invocation, tool, value)
            if fault:
                invocation.returned = None
                return _Ending(await result_of_invalid(scope, tool, fault, result), happened=True)
            return _Ending(result, happened=result["ok"] or None)


async def _result_of(invocation: Invocation, tool: Tool[..., Any], value: object) -> Result:
    scope, call_id = invocation.scope, invocation.action["tool_call_id"]
    try:
        return await result_of_value(scope, tool, value, call_id)
    except LeaseLostError:  # it was large, and its offloading was refused
        if not tool.writes:
            raise
        return await result_of_value(scope.unfenced(), tool, value, call_id)


async def _run_code(invocation: Invocation, call: Call, key: str) -> object:
    scope, tool, task = invocation.scope, call.tool, Task.current()
    assert tool.run
    hidden = tool.parameters.hidden(key, scope.tool_context)
    if injected := tool.parameters.injected:
        runtime = invocation.runtime or tool_runtime(task, invocation.action["tool_call_id"])
        hidden |= {name: fill(runtime) for name, fill in injected.items()}
    if tool.source and tool.writes and invocation.is_protected(tool):
        hidden[RAISES_LOST_ANSWER] = True
    is_unasked = tool.conduct.timeout is DEFAULT_TIMEOUT and not scope.config.graph.is_pattern
    # A write that has begun is worth seeing through, so a cancel does not cut it off.
    async with (
        scope.deadline(cancellable=not tool.writes),
        asyncio.timeout(None if is_unasked else tool.conduct.timeout),
    ):
        position = (invocation.program, invocation.action.get("nth", 0))
        with task.in_tool(invocation.action["id"], position), counting_direct_calls():
            return await tool.run(call.with_values, call.validated, hidden)


def tool_runtime(task: Task, tool_call_id: str) -> ToolRuntime[Any, Any]:
    config, scope = pregel.running_config(), task.scope
    graph, toolbox = get_runtime(), scope.config.toolbox
    return ToolRuntime(
        state=task.state(),
        context=scope.session.context if graph.context is None else graph.context,
        config=config,
        stream_writer=graph.stream_writer,
        tool_call_id=tool_call_id,
        store=graph.store,
        tools=list(toolbox.for_langchain.values()),
        execution_info=graph.execution_info,
        server_info=graph.server_info,
    )

"""Running a tool's code: its timeout, its retries and its circuit breaker."""

import asyncio
from dataclasses import dataclass

from langchain_core.tools import ToolException
from langgraph.errors import GraphBubbleUp

from planloom.errors import ConfigError, IncompatibleThreadError, LeaseLostError, ToolError
from planloom.harness.meter import Halt
from planloom.harness.scope import Scope
from planloom.harness.screening import screened_error, screened_result
from planloom.harness.tracing import Facts
from planloom.plumbing import pregel
from planloom.plumbing.data import clean, shorten
from planloom.plumbing.failures import LONGEST_WAIT, got_no_answer, is_transient, wait_before_retry
from planloom.state.actions import Result, failure
from planloom.tools.breaker import COOLDOWN
from planloom.tools.toolbox import Call

ATTEMPTS = 3
# These concern the run, not the tool: a pause, say, or a misconfigured agent that the tool calls.
PASSES_THROUGH = (GraphBubbleUp, Halt, LeaseLostError, IncompatibleThreadError, ConfigError)


@dataclass(frozen=True)
class Ending:
    result: Result
    happened: bool | None  # None: the tool did not say
    in_doubt: bool = False  # no answer came back at all


def refusal(scope: Scope, call: Call) -> Result | None:
    if scope.harness.toolbox.breakers[call.tool.name].allows():
        return None
    hint = f"It was not called. Go on without it; it is tried again after {COOLDOWN:.0f} seconds."
    return failure("circuit_open", f"{call.tool.name} is unavailable: its last calls all failed.", hint)


async def attempt(scope: Scope, call: Call, key: str, *, in_doubt: bool = False) -> Ending:
    """Run the call. Only reads and keyed writes are retried. May raise `Halt`.

    `in_doubt` says that an earlier attempt got no answer, so that no error now can vouch for the action.
    """
    facts: Facts = {"tool_call_id": key, "arguments": call.args}
    with scope.span("execute_tool", call.tool.name, facts):
        ending = await _with_retries(scope, call, key, in_doubt)
        facts["result"] = value = ending.result["value"]
        if not ending.result["ok"]:
            facts["error"] = value["type"]
    return ending


async def _with_retries(scope: Scope, call: Call, key: str, in_doubt: bool) -> Ending:
    tool = call.tool
    assert tool.run
    scope.emit({"event": "tool_started", "name": tool.name, "args": call.args})
    hidden = tool.parameters.hidden(key, scope.session.tool_context)
    breaker = scope.harness.toolbox.breakers[tool.name]
    failures, namespaces = 0, pregel.namespaces()
    taken_before = namespaces.used
    while True:
        try:
            # A write that has begun is worth seeing through, so a cancel does not cut it off.
            async with scope.deadline(cancellable=not tool.writes), asyncio.timeout(tool.conduct.timeout):
                value = await tool.run(call.args, call.validated, hidden)
        except PASSES_THROUGH:
            raise
        except Exception as error:
            failures += 1
            in_doubt |= not isinstance(error, ToolError) and got_no_answer(error)
            transient, wait = is_transient(error), wait_before_retry(failures, error)
            may_retry = (tool.parameters.keyed or not tool.writes) and failures < ATTEMPTS
            if not (transient and may_retry and wait <= min(LONGEST_WAIT, scope.meter.left("seconds"))):
                breaker.record(answered=not transient)
                vouched = isinstance(error, ToolError) and not in_doubt
                result = await screened_error(scope, tool, describe(error, call))
                return Ending(result, False if vouched else None, in_doubt)
            async with scope.deadline():
                await asyncio.sleep(wait)
            namespaces.used = taken_before  # any agents that the tool calls go on from where they were
        else:
            breaker.record(answered=True)
            return Ending(await screened_result(scope, tool, value), happened=True)


def describe(error: Exception, call: Call) -> Result:
    message = shorten(clean(str(error)), 2000)
    if isinstance(error, TimeoutError) and not message:
        message = f"{call.tool.name} timed out after {call.tool.conduct.timeout} seconds."
    if isinstance(error, ToolError) and error.hint:
        hint = clean(error.hint)
    elif call.tool.writes and not isinstance(error, ToolError | ToolException):
        hint = "It may have had an effect before it failed. Check before you call it again."
    elif is_transient(error):
        hint = "The failure may pass. Try another way, or say that it is unavailable."
    else:
        hint = "Correct the arguments or try another way. The same call will fail again."
    return failure(type(error).__name__, message or type(error).__name__, hint)

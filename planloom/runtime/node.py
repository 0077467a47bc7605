"""Every node runs inside one of these, which makes an outcome or a pause of whatever it comes to."""

import asyncio
import time
from contextlib import suppress
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.constants import START, TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp, GraphInterrupt, is_invalid_resume
from langgraph.types import Command, Interrupt
from pydantic import TypeAdapter, ValidationError

from planloom.errors import BlockedError
from planloom.models.calling import bad_ending
from planloom.plumbing import pregel, threads
from planloom.plumbing.data import as_text, plain
from planloom.plumbing.failures import causes
from planloom.plumbing.pregel import PregelNode
from planloom.runtime import guards, per_run, steering
from planloom.runtime.approvals import interrupts
from planloom.runtime.calls import direct  # noqa: F401 (importing it puts its watchers in place)
from planloom.runtime.calls.text import wanting_tokens
from planloom.runtime.recording import tape
from planloom.runtime.scope import Scope
from planloom.runtime.task import Paused, Task, counting_direct_calls
from planloom.state.agent import RESERVED_CHANNELS, Update
from planloom.state.budget import Halt
from planloom.state.messages import without_calls

SYNC_NODES_AT_ONCE = 32  # or `concurrency`, if that is more


async def run_pattern_node(node: PregelNode, value: Any, config: RunnableConfig) -> Any:
    task = Task.of(config, is_managed=True)
    scope = task.scope
    with task.entered():
        if scope.must_choose:
            with suppress(Halt):  # the node meets it too, and knows how to end the run
                await per_run.choose(scope)
        try:
            update: Update = await node.bound.ainvoke(value, config)
            if task.pauses:
                raise Paused
        except Paused:
            await _keep_journal(task, is_paused=True)
            raise GraphInterrupt(_interrupts(task)) from None
        if update.get("outcome"):
            update = await _with_screened_answer(scope, update)
            scope.say_the_answer(update["messages"][-1].id if update.get("messages") else None)
            if scope.session.steering and not scope.parent:
                update = steering.with_all_that_was_read(scope, update)
            if memory := scope.config.memory:
                await scope.session.lease.confirm()  # its store may be someone else's
                await memory.at_end(scope, update["outcome"])
        value = guards.with_exposure(scope, update) if scope.session.exposure else update
        value = [*task.commands, value] if task.commands else value
        for writer in node.flat_writers:
            await writer.ainvoke(value, config)
    task.release()
    return value


async def _with_screened_answer(scope: Scope, update: Update) -> Update:
    if not await guards.screen_outcome(scope, update["outcome"]):
        return update
    *earlier, said = update.get("messages") or pregel.read_state("messages")[-1:]
    return update | {
        "outcome": scope.outcome,
        "messages": [*earlier, scope.closing_message().model_copy(update={"id": said.id})],
    }


async def run_users_start(node: PregelNode, value: Any, config: RunnableConfig) -> Any:
    """Reads the input into the graph's channels, and the run into ours. A router there is a user's code."""
    scope = config["configurable"][pregel.SCOPE]
    scope.read_state = pregel.state_reader(config)
    pregel.write_state(config, [(RESERVED_CHANNELS.run, scope.run), (RESERVED_CHANNELS.outcome, None)])
    if len(node.flat_writers) == 1:
        return await node.flat_writers[0].ainvoke(value, config)
    # If the router pauses or dies, the task's writes are dropped, and a resume must still find the run.
    await Task.of(config, is_managed=True).note_at_the_top(RESERVED_CHANNELS.run, scope.run)
    return await run_users_node(node, value, config)


async def run_users_node(
    node: PregelNode, value: Any, config: RunnableConfig, *, is_async: bool = False
) -> Any:
    """A stop leaves the node unfinished, as a pause does, so that a larger budget can go on from it."""
    task = Task.of(config, is_managed=True)
    if task.is_top:
        task.scope.read_state = pregel.state_reader(config)
    if task.scope.outcome:
        return None
    began = time.monotonic()
    is_shown = task.scope.config.pattern == "graph" and pregel.task_position(config)[0] != START
    with task.entered():
        try:
            update = await _work(task, node, value, config, is_async)
            if is_shown:
                tape.node_ended(task, began)
            return update
        except (Exception, Paused, Halt) as raised:
            problem = raised
        await asyncio.gather(*task.in_flight)
        error = await _left_unfinished(task, problem, value)
        if is_shown and isinstance(error, Exception) and not isinstance(error, GraphBubbleUp):
            tape.node_ended(task, began, error)
        raise error


async def _work(task: Task, node: PregelNode, value: Any, config: RunnableConfig, is_async: bool) -> Any:
    scope = task.scope
    if scope.halt:
        raise scope.halt
    scope.check()
    if scope.must_choose:
        await per_run.choose(scope)
    pregel.drop_repeated_answer(config)
    config = pregel.with_the_first_attempts_subgraphs(config)
    if guards.withholds_tokens(scope):
        config = {**config, "tags": [*config.get("tags", ()), TAG_NOSTREAM]}
    if scope.session.lease.is_steered and scope.config.pattern == "graph":
        await steering.pass_to_direct_calls(scope.session)
    is_followed = scope.session.lease.is_followed and scope.config.pattern == "graph" and scope.speaks
    with counting_direct_calls(), wanting_tokens(is_followed), pregel.running_under(config):
        value = await _invoke(scope, node.bound, value, config, is_async)
        await _require_no_swallowed_stop(task)
        value = [*task.commands, *(value if isinstance(value, list) else [value])] if task.commands else value
        if pregel.task_position(config)[0] != START:  # whose value is the caller's input
            await _read_updates(task, _updates_in(value))
        for writer in node.writers[:1] if scope.outcome else node.flat_writers:  # an ending routes nowhere
            await writer.ainvoke(value, config)
        await _require_no_swallowed_stop(task)  # a router may call a model too
    if task.is_top:
        _write_reserved_channels(task, config)
    return value


async def _invoke(
    scope: Scope, node: Runnable[Any, Any], value: Any, config: RunnableConfig, is_async: bool
) -> Any:
    """As the caller would have had it run, sync or async, but either way if it has only one."""
    has_sync, has_async = pregel.ways_to_call(node)
    if is_async or not has_sync or (has_async and not threads.CALLER_IS_SYNC.get()):
        return await node.ainvoke(value, config)
    async with scope.turns("sync nodes", SYNC_NODES_AT_ONCE):
        return await threads.on_callers_thread(partial(node.invoke, value, config))


async def _require_no_swallowed_stop(task: Task) -> None:
    if task.in_flight:
        await asyncio.gather(*task.in_flight)
    if task.stop or task.pauses:
        raise task.stop or Paused


async def _left_unfinished(task: Task, problem: BaseException, value: object) -> BaseException:
    """What to raise: the node's own error, or the interrupt that keeps its task for a resume."""
    scope, problem = task.scope, task.stop or problem
    if isinstance(problem, GraphInterrupt):
        task.pauses.append(problem.args[0])
    is_pause = bool(task.pauses) and any(
        isinstance(cause, GraphInterrupt | Paused) for cause in causes(problem)
    )
    if is_invalid_resume(problem) and await interrupts.reopen_refused(task, problem):
        is_pause = True  # the answer came from the inbox, which is where the refusal is shown
    if not (is_pause or isinstance(problem, Halt)):
        await _keep_journal(task, is_paused=False)
        return problem
    await _keep_journal(task, is_paused=True)
    try:
        await interrupts.open_for(task, shown := _interrupts(task), _messages_in(task, value))
    except Halt as halt:
        problem, shown = halt, []
    if isinstance(problem, Halt):
        scope.halt = scope.halt or problem
    scope.is_paused = True
    return GraphInterrupt(shown)


async def _keep_journal(task: Task, *, is_paused: bool) -> None:
    if task.journal:
        if not is_paused:
            task.journal.forget_errors()
        await task.journal.save(with_errors=is_paused)


def _interrupts(task: Task) -> list[Interrupt]:
    return list({interrupt.id: interrupt for pause in task.pauses for interrupt in pause}.values())


def _messages_in(task: Task, value: object) -> list[BaseMessage]:
    messages = value.get("messages") if isinstance(value, dict) else getattr(value, "messages", None)
    if messages is None and "messages" in task.scope.config.graph.keys:
        messages = task.state().get("messages")
    return messages if isinstance(messages, list) else []


def _updates_in(value: object) -> list[Update]:
    parts = value if isinstance(value, list | tuple) else [value]
    updates = (part.update if isinstance(part, Command) else part for part in parts)
    return [update for update in updates if isinstance(update, dict)]


async def _read_updates(task: Task, updates: list[Update]) -> None:
    """Act on what `RunContext.end` put in them, and guard any answer before it reaches the state."""
    scope, has_ended = task.scope, bool(task.scope.outcome)
    for update in updates:
        _drop_refused_calls(update.get("messages"))
        steering.keep_in(scope, update)
        if (ending := update.get(RESERVED_CHANNELS.outcome)) and not scope.outcome:
            await guards.screen_outcome(scope, scope.end(**ending))
        if any(guard.answer for guard in scope.config.guards):
            await _screen_answers(scope, update)
    if scope.outcome and not (has_ended or task.is_top):
        await task.note_at_the_top(RESERVED_CHANNELS.outcome, scope.outcome)


def _drop_refused_calls(written: object) -> None:
    """A tool node would refuse them, and the loop would then ask for the same refusal without end."""
    reply = written[-1] if isinstance(written, list) and written else written
    if (
        isinstance(reply, AIMessage)
        and reply.tool_calls
        and (ending := bad_ending(reply))
        and ending.is_final
    ):
        vars(reply).update(vars(without_calls(reply)))


async def _screen_answers(scope: Scope, update: Update) -> None:
    written, screened = update.get("messages"), scope.memo(set[str])
    for message in written if isinstance(written, list) else [written]:
        if isinstance(message, AIMessage) and not message.tool_calls and message.text not in screened:
            try:
                message.content = await guards.screen_answer(scope, message.content)
            except BlockedError as blocked:
                scope.end("incomplete", str(blocked), None)
                message.content = scope.closing_message().content
            screened.add(message.text)
    if (response := update.get("structured_response")) is not None:
        try:
            if (answer := await guards.screen_answer(scope, data := plain(response))) != data:
                update["structured_response"] = TypeAdapter(type(response)).validate_json(as_text(answer))
        except (BlockedError, ValidationError) as blocked:
            update["structured_response"] = None
            is_blocked = isinstance(blocked, BlockedError)
            scope.end(
                "incomplete",
                str(blocked)
                if is_blocked
                else "A guard rewrote the answer into a form that its schema refuses.",
                None,
            )
        screened.add(as_text(plain(update["structured_response"])))


def _write_reserved_channels(task: Task, config: RunnableConfig) -> None:
    scope, channels = task.scope, RESERVED_CHANNELS
    if scope.outcome:
        pregel.write_state(config, [(channels.outcome, scope.outcome)])
    if (exposure := scope.session.exposure) and not exposure.keys() <= pregel.read_state(
        channels.exposure
    ).keys():
        pregel.write_state(config, [(channels.exposure, dict(exposure))])

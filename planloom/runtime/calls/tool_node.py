"""LangGraph's `ToolNode`, with the runtime between it and its tools."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool
from langgraph.errors import GraphInterrupt
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest

from planloom.errors import BlockedError, ToolError
from planloom.models.calling import bad_ending
from planloom.plumbing import pregel, threads
from planloom.plumbing.data import clean, digest, plain, shorten, text_of
from planloom.plumbing.failures import unpack_error
from planloom.runtime import guards
from planloom.runtime.actions.execute import Invocation
from planloom.runtime.calls.results import returned_by
from planloom.runtime.calls.tool import action_id, call_by_arguments
from planloom.runtime.task import Paused, Task, first_key
from planloom.state.budget import Halt
from planloom.state.messages import Action, Result, failure, reply_in, result_message
from planloom.tools.context import ToolContext
from planloom.tools.declare import DeclaredTool, undeclared
from planloom.tools.langchain_tools import RAISES_LOST_ANSWER, Invoker
from planloom.tools.tool import Tool

_TURN = ContextVar["_Turn"]("planloom_turn")
_CALL = ContextVar[int]("planloom_call_of_the_turn")


class GatedToolNode(pregel.ToolNodeSteps):
    """Its wrappers, injection and handling of errors are LangGraph's own, and all outside the gate."""

    declared: dict[str, Tool[..., Any]]

    @classmethod
    def adopting(cls, node: ToolNode, declarations: Mapping[str, Tool[..., Any]]) -> "GatedToolNode":
        """A tool that says nothing of itself is treated as the one of its name in `declarations`."""
        gated = cls.like(node)
        gated.declared = {name: undeclared(tool) for name, tool in node.tools_by_name.items()}
        for name, tool in gated.declared.items():
            if not tool.is_declared and name in declarations:
                gated.declared[name] = declarations[name]
            if gated.declared[name].is_declared and not isinstance(node.tools_by_name[name], DeclaredTool):
                gated.tools_by_name[name] = DeclaredTool.of(gated.declared[name], name)
        gated.set_wrappers(threads.both_forms)
        return gated

    @property
    def tools_by_name(self) -> dict[str, BaseTool]:
        """LangGraph lists these after a wrong name. A call of one that was left out still meets the gate."""
        tools, turn = super().tools_by_name, _TURN.get(None)
        if not (turn and turn.node is self and (left_out := turn.task.scope.config.toolbox.left_out)):
            return tools
        hidden = {name for name, tool in self.declared.items() if tool.name in left_out}
        return {
            name: tools[name] for name in tools if name not in hidden - {call["name"] for call in turn.calls}
        }

    @contextmanager
    def around_calls(self, calls: list[ToolCall], *, is_blocking: bool) -> Iterator[None]:
        task = Task.current()
        if is_blocking:
            task.require_off_the_loop("A tool node's invoke()", "ainvoke()")
        token = _TURN.set(turn := _Turn(self, task, calls))
        try:
            yield
        finally:
            _TURN.reset(token)
        turn.raise_first_problem()

    def around_call(self, call: ToolCall, run: Callable[[], Any]) -> Any:
        with _TURN.get().working_on(call) as (turn, outputs):
            outputs[0] = run()
            if message := turn.unscreened_in(outputs[0]):
                threads.run_sync(turn.screen(message))
        return outputs[0]

    async def aaround_call(self, call: ToolCall, run: Callable[[], Awaitable[Any]]) -> Any:
        with _TURN.get().working_on(call) as (turn, outputs):
            outputs[0] = await run()
            if message := turn.unscreened_in(outputs[0]):
                await turn.screen(message)
        return outputs[0]

    def in_place_of_tool(self, request: ToolCallRequest) -> "_Gate":
        tool = request.tool
        assert tool
        is_own = self.tools_by_name.get(tool.name) is tool and tool.name in self.declared
        return _Gate(request, self.declared[tool.name] if is_own else undeclared(tool))


class _Turn:
    """The calls that one run of the node makes.

    Writes go in order, and all calls end before the node does.
    """

    def __init__(self, node: GatedToolNode, task: Task, calls: list[ToolCall]) -> None:
        self.node, self.task, self.calls, self.problems = node, task, calls, list[BaseException]()
        order, toolbox = task.scope.memo(TaskOrder), task.scope.config.toolbox
        declared = (node.declared.get(call["name"]) for call in calls)
        writes = [tool is None or toolbox.may_write(tool) for tool in declared]
        self._ended = [Future[bool]() if is_write else None for is_write in writes]  # says whether it paused
        self._earlier_tasks = order.before(task.config)
        self.raised = set[int]()  # the calls whose tool has raised, by index
        self._indexes = {id(call): index for index, call in enumerate(calls)}
        self.is_alone = len(calls) == 1 and order.has(task.config)
        self.reason = _reason(task) if any(writes) else ""
        if not any(writes):
            order.end(task.config, is_paused=False)
        # No write of this turn may be taken for an earlier attempt's, however they interleave.
        if task.is_restart:
            task.owner.actions.update(
                action_id(task, first_key(*task.owner.as_asked_here("tool", c["name"], plain(c["args"]))))
                for c in calls
            )

    @contextmanager
    def working_on(self, call: ToolCall) -> Iterator[tuple["_Turn", list[Any]]]:
        """Holds back what the call raises. A `ToolError` that nobody has handled is for the model."""
        index, is_paused = self._indexes[id(call)], False
        outputs = [ToolMessage("", tool_call_id=call["id"] or "")]
        _CALL.set(index)
        try:
            yield self, outputs
        except ToolError as error:
            outputs[0] = result_message(_as_failure(error), call["name"], call["id"] or "")
        except (Exception, Paused, Halt) as problem:
            self.problems.append(problem)
            is_paused = isinstance(problem, GraphInterrupt | Paused | Halt)
        finally:
            if ended := self._ended[index]:
                ended.set_result(is_paused)

    async def wait_turn(self, index: int, is_decided: bool, *, is_protected: bool) -> None:
        """A write that a person has decided on goes ahead of an earlier one that nobody has."""
        for earlier in (*self._earlier_tasks, *filter(None, self._ended[:index])):
            if await asyncio.shield(asyncio.wrap_future(earlier)) and is_protected and not is_decided:
                pregel.hold()

    def unscreened_in(self, output: object) -> ToolMessage | None:
        """The gate has screened results, but not what was made of an exception, under whatever status."""
        if not (guards.result_guards(self.task.scope) and (reply := reply_in(output))):
            return None
        return reply if reply.status == "error" or _CALL.get() in self.raised else None

    async def screen(self, message: ToolMessage) -> None:
        try:
            name = message.name or self.calls[_CALL.get()]["name"]
            message.content = await guards.screen_result(self.task.scope, name, message.content)
        except BlockedError as blocked:
            message.content = str(blocked)

    def raise_first_problem(self) -> None:
        pauses = [problem for problem in self.problems if isinstance(problem, GraphInterrupt | Paused)]
        for problem in self.problems:
            if problem not in pauses:
                raise problem
        if pauses:
            self.task.pause([interrupt for pause in pauses for interrupt in pause.args[0]])


class TaskOrder:
    """The tasks that one superstep sends to a tool node, as `create_agent` does with each call."""

    def __init__(self) -> None:
        self._tasks: dict[str, tuple[object, Future[bool]]] = {}

    @staticmethod
    @contextmanager
    def joined(config: RunnableConfig) -> Iterator[None]:
        """A task gives up its turn when it ends, even if middleware never made its call."""
        order: TaskOrder = config["configurable"][pregel.SCOPE].memo(TaskOrder)
        order._tasks.pop(ns := config["configurable"]["checkpoint_ns"], None)
        order._tasks[ns] = (pregel.superstep_of(config), pregel.task_position(config)[0]), Future()
        is_paused = False
        try:
            yield
        except GraphInterrupt:
            is_paused = True
            raise
        finally:
            order.end(config, is_paused=is_paused)
            if not is_paused:
                del order._tasks[ns]

    def has(self, config: RunnableConfig) -> bool:
        return config["configurable"]["checkpoint_ns"] in self._tasks

    def before(self, config: RunnableConfig) -> list["Future[bool]"]:
        if not (own := self._tasks.get(config["configurable"]["checkpoint_ns"])):
            return []
        earlier = takewhile(lambda task: task is not own, list(self._tasks.values()))
        return [ended for superstep, ended in earlier if superstep == own[0]]

    def end(self, config: RunnableConfig, *, is_paused: bool) -> None:
        if (own := self._tasks.get(config["configurable"]["checkpoint_ns"])) and not own[1].done():
            own[1].set_result(is_paused)


class _Gate:
    """Stands where the tool did, so that `ToolNode` invokes the runtime."""

    def __init__(self, request: ToolCallRequest, tool: Tool[..., Any]) -> None:
        self._request, self._tool = request, tool

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request.tool, name)

    def invoke(self, call: ToolCall, config: RunnableConfig) -> Any:
        return threads.run_sync(self.ainvoke(call, config, is_blocking=True))

    async def ainvoke(self, call: ToolCall, config: RunnableConfig, *, is_blocking: bool = False) -> Any:
        turn, tool, sent = _TURN.get(), self._tool, self._request.tool_call["args"]
        if (reply := _maker_of(call, self._request.state)) and (ending := bad_ending(reply)):
            refusal = failure(
                "reply_not_whole", f"Your reply {ending}, so this did not run.", "Send it again."
            )
            return result_message(refusal, call["name"], call["id"] or "")
        hidden = tool.parameters.hidden("", ToolContext())
        args = {
            name: value
            for name, value in call["args"].items()
            if name in sent and value is sent[name] and name not in hidden
        }
        action: Action = {
            "id": "",
            "name": call["name"],
            "args": plain(args),
            "tool_call_id": call["id"] or "",
            "reason": turn.reason,
        }
        if not tool.is_declared:
            tool = replace(tool, run=partial(self._run, call, action["args"], is_blocking))
        invocation = Invocation(
            turn.task.scope, action, tool=tool, runtime=self._request.runtime, raises=True, retries=False
        )
        invocation.wait_turn = partial(
            turn.wait_turn, _CALL.get(), is_protected=invocation.is_protected(tool)
        )
        with turn.task.calling(Exception), pregel.running_under(config):
            result = await call_by_arguments(invocation, is_alone=turn.is_alone)
        if "raised" in result:
            turn.raised.add(_CALL.get())
            raise invocation.raised or unpack_error(result["raised"])
        return returned_by(turn.task.scope, result, action, invocation.returned)

    async def _run(
        self,
        call: ToolCall,
        proposed: dict[str, Any],
        is_blocking: bool,
        args: dict[str, Any],
        _validated: object,
        hidden: dict[str, Any],
    ) -> Any:
        """Just as `ToolNode` would have, unless a person has edited the arguments."""
        invoker = self._tool.run
        assert isinstance(invoker, Invoker)
        given = {name: value for name, value in call["args"].items() if name in proposed}
        return await invoker.invoke(
            given if digest(args) == digest(proposed) else args,  # to `==`, 1 is 1.0 and True
            {name: value for name, value in call["args"].items() if name not in proposed},
            call_id=call["id"],
            config=pregel.running_config(),
            prefers_sync=is_blocking,
            raises_lost_answer=RAISES_LOST_ANSWER in hidden,
        )


def _last_reply(messages: object) -> AIMessage | None:
    newest = reversed(messages) if isinstance(messages, list) else ()
    return next((message for message in newest if isinstance(message, AIMessage)), None)


def _maker_of(call: ToolCall, state: object) -> AIMessage | None:
    """The reply that holds this call, under whichever key the state has its messages."""
    fields = state if isinstance(state, Mapping) else getattr(state, "__dict__", {"": state})
    for held in fields.values():
        is_a_history = isinstance(held, list) and held and isinstance(held[-1], BaseMessage)
        reply = _last_reply(held) if is_a_history else None
        if reply and any(made["id"] == call["id"] for made in reply.tool_calls):
            return reply
    return None


def _reason(task: Task) -> str:
    """What the model said as it made the calls."""
    if not ("messages" in task.scope.config.graph.keys and task.is_top):
        return ""
    reply = _last_reply(pregel.state_reader(task.config)(["messages"]).get("messages"))
    return shorten(clean(reply.text), 1000) if reply else ""


def _as_failure(error: ToolError) -> Result:
    return failure(type(error).__name__, text_of(error), clean(error.hint))

"""`from_graph`: any `StateGraph` as an `Agent`, with the runtime's guarantees and nothing else changed."""

import copy
from collections.abc import AsyncGenerator, Callable, Collection, Iterable, Mapping, Sequence
from contextlib import aclosing
from typing import Any, TypedDict, TypeGuard, Unpack, cast

from langchain_core.runnables import RunnableConfig
from langgraph.cache.base import BaseCache
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.errors import GraphInterrupt
from langgraph.graph import StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import AsyncToolCallWrapper, ToolCallWrapper
from langgraph.types import All, GraphOutput

from planloom.agents.adoption import Adoption, with_reserved_channels
from planloom.agents.agent import Agent
from planloom.agents.nesting import parents_own_keys
from planloom.agents.options import (
    Options,
    checked_options,
    make_config,
    memory_tools,
    saver_of,
    with_agent,
)
from planloom.errors import ConfigError, RunStoppedError
from planloom.plumbing import pregel
from planloom.runtime.calls.tool_node import GatedToolNode
from planloom.runtime.config import GraphFacts, ModelOption
from planloom.runtime.lifecycle.start import Started
from planloom.runtime.lifecycle.users_graph import GraphAdmission, conclude
from planloom.runtime.run import T
from planloom.runtime.scope import RunOptions, Scope
from planloom.state.agent import RESERVED_CHANNELS
from planloom.storage.checkpoints import types_reached
from planloom.tools.declare import tool
from planloom.tools.parameters import asks_for_the_runtime
from planloom.tools.tool import AnyGraph, Tool, ToolLike
from planloom.tools.toolbox import Toolbox, listed


class GraphOptions(Options[T], total=False):
    """The common options, and the rest of `compile`'s."""

    cache: BaseCache[Any] | None
    interrupt_before: All | list[str] | None
    interrupt_after: All | list[str] | None
    debug: bool
    transformers: Sequence[Callable[[tuple[str, ...]], object]] | None


class ToolNodeOptions(TypedDict, total=False):
    name: str
    tags: list[str] | None
    handle_tool_errors: bool | str | Callable[..., str] | type[Exception] | tuple[type[Exception], ...]
    messages_key: str
    wrap_tool_call: ToolCallWrapper | None
    awrap_tool_call: AsyncToolCallWrapper | None


def from_graph(
    builder: StateGraph[Any, Any, Any, Any] | CompiledStateGraph[Any, Any, Any, Any],
    *,
    model: ModelOption | None = None,
    tools: Iterable[ToolLike] = (),
    **options: Unpack[GraphOptions[T]],
) -> Agent[T]:
    """In place of `builder.compile()`. The builder stays as it was, and a compiled graph keeps its options.

    Args:
        model, tools: What `current_run().call_model` and `call_tool` use. Tool nodes bring their own tools.
    """
    given = checked_options(from_graph, options, GraphOptions)
    compiling = {
        name: given[name]
        for name in GraphOptions.__annotations__.keys() - Options.__annotations__.keys()
        if name in given
    }
    if isinstance(builder, StateGraph):
        graph = _copy_of(builder).compile(name=given.get("name"), **compiling)
    elif isinstance(builder, CompiledStateGraph) and not isinstance(builder, Agent):
        names = {
            "interrupt_before": "interrupt_before_nodes",
            "interrupt_after": "interrupt_after_nodes",
            "transformers": "stream_transformers",
        }
        graph = pregel.copy_of(
            builder,
            name=given.get("name", builder.name),
            **{names.get(name, name): value for name, value in compiling.items()},
        )
    else:
        got = "a Planloom agent already" if isinstance(builder, Agent) else f"a {type(builder).__name__}"
        raise ConfigError(f"from_graph() takes a StateGraph, compiled or not, and this is {got}.")
    return graph_agent("graph", graph, model, [*listed(tools), *memory_tools(given)], given)


def tool_node(tools: Iterable[ToolLike], **options: Unpack[ToolNodeOptions]) -> ToolNode:
    """In place of `ToolNode`, with all of its keywords. It also takes what `tool()` declares, and agents."""
    return GatedToolNode.adopting(ToolNode(for_langchain(tools), **options), {})


def as_agent(graph: AnyGraph) -> Agent[Any]:
    """Any compiled graph, fit to be a child."""
    if isinstance(graph, Agent):
        return graph
    if not isinstance(graph, CompiledStateGraph):
        raise ConfigError(f"A child is an agent or a compiled StateGraph; got a {type(graph).__name__}.")
    return from_graph(graph)


def as_conversing_agent(graph: AnyGraph) -> Agent[Any]:
    """A child that is handed its work as messages."""
    facts = (agent := as_agent(graph)).agent_config.graph
    if not (facts.is_pattern or "messages" in facts.input_keys):
        raise ConfigError(
            f"{agent.agent_config.name} takes no `messages`, so it cannot be handed a task. Call it "
            "with call_agent()."
        )
    return agent


def for_langchain(tools: Iterable[Any]) -> list[Any]:
    """What asks for the runtime becomes a LangChain tool that shows the model only what it may send."""
    given = [with_agent(each, as_conversing_agent) for each in listed(tools)]
    ours = {
        id(each): each if isinstance(each, Tool) else tool(each)
        for each in given
        if isinstance(each, Tool) or asks_for_the_runtime(each)
    }
    if any(each.shown == "when found" for each in ours.values()):
        raise ConfigError(
            "tool_search() hides tools only in a pattern. Use LangChain's ToolSearchMiddleware."
        )
    box = Toolbox(ours.values())
    return [box.for_langchain[box.wire_names[ours[id(each)]]] if id(each) in ours else each for each in given]


def graph_agent(
    pattern: str,
    graph: CompiledStateGraph[Any, Any, Any, Any],
    model: ModelOption | None,
    tools: Iterable[ToolLike],
    given: Mapping[str, Any],
    also_loads: Iterable[object] = (),
    never_block: Collection[str] = (),
) -> Agent[Any]:
    own = {
        "checkpointer": graph.checkpointer,
        "store": graph.store,
        "name": None if graph.name == "LangGraph" else graph.name,
    }
    given = {name: value for name, value in own.items() if value is not None} | dict(given)
    config = make_config(
        pattern, model, [with_agent(each, as_conversing_agent) for each in tools], given, as_agent
    )
    # The user's own checkpointer goes on holding what it would have held without us.
    uses_deltas = not isinstance(given.get("checkpointer"), BaseCheckpointSaver)
    adoption = Adoption(config.toolbox, uses_deltas=uses_deltas, never_block=never_block)
    parts = with_reserved_channels(adoption.nodes_of(graph), adoption.channels_of(graph))
    config.toolbox, config.children = Toolbox(adoption.tools.values()), adoption.children
    config.graph = GraphFacts(
        is_pattern=False,
        shape=f"{config.name!r}, {pattern}",
        keys=tuple(graph.builder.channels),
        input_keys=tuple(graph.builder.schemas[graph.builder.input_schema]),
        deltas=adoption.deltas_of(graph),
        settings={
            name: [vars(spec.runnable).get(way) for way in ("func", "afunc")]
            for name, spec in graph.builder.nodes.items()
        },
        keeps_state=given.get("checkpointer") is True,
        refuses_plain_tools=pattern == "graph",
        types=types_reached(*adoption.schemas, config.output, *also_loads),
    )
    agent: Agent[Any] = GraphAgent(
        agent_config=config,
        **vars(graph) | parts | {"checkpointer": saver_of(config, given), "store": config.store},
    )
    pregel.carry_over(graph, agent)
    return agent


class GraphAgent(Agent[T]):
    """A user's graph writes no outcome, so it is given one here, once it has stopped or reached its end."""

    _admission = GraphAdmission

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        conf = (config or {}).get("configurable", {})
        is_ours, running = bool(conf.get(pregel.OPTIONS)), conf.get(pregel.OPTIONS) or RunOptions()
        result = await super().ainvoke(
            input, {**(config or {}), "configurable": {**conf, pregel.OPTIONS: running}}, **options
        )
        if not ((scope := running.scope) and (outcome := scope.outcome)):
            return result
        output = result.value if isinstance(result, GraphOutput) else result
        if self._has_room_for_an_outcome(output):
            if "outcome" not in parents_own_keys(self, conf):
                output["outcome"] = scope.for_its_caller(outcome)
        elif (
            outcome["status"] != "completed"
            and not is_ours
            and options.get("stream_mode", "values") == "values"
        ):
            raise RunStoppedError(outcome["status"], outcome["reason"])
        return result

    async def _chunks(
        self, start: Started, config: RunnableConfig, options: dict[str, Any]
    ) -> AsyncGenerator[Any, None]:
        scope, session = start.scope, start.scope.session
        if not scope.parent and session.context is not None:
            options = options | {"context": session.context}
        try:
            async with aclosing(super()._chunks(start, config, options)) as chunks:
                async for chunk in chunks:
                    yield chunk
        except GraphInterrupt:  # as a subgraph, LangGraph raises it on
            if not _has_stopped(scope):
                raise
        if scope.is_paused and not _has_stopped(scope):
            return
        if (state := await self._final_state(start, options)) is None:
            return
        channels = self.output_channels
        output = (
            state.get(channels)
            if isinstance(channels, str)
            else {key: state[key] for key in channels if key in state}
        )
        await conclude(scope, state, output)
        if scope.halt and self._has_room_for_an_outcome(output):
            for chunk in pregel.as_chunks("values", [{**output, "outcome": scope.outcome}], options):
                yield chunk

    async def _final_state(self, start: Started, options: dict[str, Any]) -> dict[str, Any] | None:
        """None if the graph stands at a static breakpoint."""
        scope, keys = start.scope, list(self.agent_config.graph.keys)
        breakpoints = (
            self.interrupt_before_nodes,
            self.interrupt_after_nodes,
            *map(options.get, ("interrupt_before", "interrupt_after")),
        )
        may_be_at_one = any(breakpoints) and not _has_stopped(scope)
        if scope.read_state and not may_be_at_one:
            if not scope.outcome and (
                ended := scope.read_state([RESERVED_CHANNELS.outcome]).get(RESERVED_CHANNELS.outcome)
            ):
                scope.end(ended["status"], ended["reason"], ended["answer"])  # by a node's cached writes
            return cast(dict[str, Any], scope.read_state(keys))
        if not (scope.session.saver and self.checkpointer is not False):
            return None if may_be_at_one else {}
        snapshot = await self._snapshot(scope.session.saver, pregel.checkpoint_at(start.conf, scope.ns))
        if snapshot.next and not _has_stopped(scope):
            return None
        values = snapshot.values
        return dict(values) if isinstance(values, dict) else dict.fromkeys(keys, values)

    def _has_room_for_an_outcome(self, output: object) -> TypeGuard[dict[str, Any]]:
        return (
            isinstance(output, dict)
            and not isinstance(self.output_channels, str)
            and "outcome" not in self.channels
        )


def _has_stopped(scope: Scope) -> bool:
    """A request that is open comes before a spent budget, since deciding it may let a write through."""
    halt = scope.halt
    return bool(scope.outcome or (halt and (halt.status == "cancelled" or not scope.session.waiting_on)))


def _copy_of(builder: StateGraph[Any, Any, Any, Any]) -> StateGraph[Any, Any, Any, Any]:
    """`compile` marks its builder, and fills defaults into its nodes."""
    copied = copy.copy(builder)
    copied.nodes = {name: copy.copy(spec) for name, spec in builder.nodes.items()}
    return copied

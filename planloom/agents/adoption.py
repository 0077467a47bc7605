"""A copy of a compiled graph whose nodes run inside the runtime, and whose tool nodes are gated."""

import operator
from collections.abc import Collection, Iterable
from contextlib import nullcontext
from functools import partial
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableSerializable
from langchain_core.tools import BaseTool
from langgraph.channels import BinaryOperatorAggregate
from langgraph.graph import START
from langgraph.graph.message import add_messages
from langgraph.graph.state import CompiledStateGraph
from langgraph.prebuilt import ToolNode
from langgraph.pregel import Pregel

from planloom.agents.agent import Agent
from planloom.plumbing import pregel
from planloom.runtime.calls.tool_node import GatedToolNode, TaskOrder
from planloom.runtime.config import AgentConfig
from planloom.runtime.node import run_users_node, run_users_start
from planloom.state.agent import RESERVED_CHANNELS, delta_channel
from planloom.tools.tool import AnyGraph, Tool


class Adoption:
    def __init__(
        self, declarations: Iterable[Tool[..., Any]], *, uses_deltas: bool, never_block: Collection[str]
    ) -> None:
        """The nodes in `never_block` run on the loop, even for a sync caller."""
        self.tools = {tool.name: tool for tool in declarations}
        self.children: list[AgentConfig] = []
        self.schemas: list[object] = []
        self._declarations, self._uses_deltas, self._gated = dict(self.tools), uses_deltas, 0
        self._subgraphs, self._never_block = 0, never_block

    def nodes_of(self, graph: AnyGraph) -> dict[str, pregel.PregelNode]:
        if isinstance(graph, CompiledStateGraph):
            self.schemas += [*graph.builder.schemas, graph.context_schema]
        return {name: node if name == START else self._node(name, node) for name, node in graph.nodes.items()}

    def channels_of(self, graph: AnyGraph) -> dict[str, Any]:
        return dict(graph.channels) | {
            name: delta_channel(name, kind) for name, kind in self.deltas_of(graph).items()
        }

    def deltas_of(self, graph: AnyGraph) -> dict[str, str]:
        """The lists that only grow. A checkpoint would otherwise hold each whole, again and again."""
        deltas = {}
        for name, channel in graph.channels.items() if self._uses_deltas else ():
            if name == "__root__" or not isinstance(channel, BinaryOperatorAggregate):
                continue
            if channel.operator is add_messages:
                deltas[name] = "messages"
            elif channel.operator is operator.add and channel.value == []:
                deltas[name] = "add"
        return deltas

    def _node(self, name: str, node: pregel.PregelNode) -> pregel.PregelNode:
        gated_before, subgraphs_before = self._gated, self._subgraphs
        bound = self._runnable(node.bound)
        self.children += (
            inner.agent_config
            for inner in node.subgraphs
            if isinstance(inner, Agent) and inner is not node.bound
        )
        adopted = node.copy({"bound": bound} | ({} if bound is node.bound else {"subgraphs": None}))
        calls_tools = self._gated > gated_before and not isinstance(bound, Pregel)
        holds_graph = isinstance(bound, Pregel) or self._subgraphs > subgraphs_before
        work = partial(run_users_node, adopted, is_async=holds_graph or name in self._never_block)
        adopted.node = pregel.NodeRunner(adopted, work, TaskOrder.joined if calls_tools else nullcontext)
        return adopted

    def _runnable(self, value: Any) -> Any:
        """The value itself, unless it holds something to adopt."""
        match value:
            case Agent():
                self.children.append(value.agent_config)
            case CompiledStateGraph():
                self._subgraphs += 1  # the copy runs only async
                return pregel.copy_of(value, nodes=self.nodes_of(value), channels=self.channels_of(value))
            case ToolNode():
                gated, self._gated = GatedToolNode.adopting(value, self._declarations), self._gated + 1
                self.tools = gated.declared | self.tools
                return gated
            # Such as `with_fallbacks`.
            case RunnableSerializable() if not isinstance(value, BaseChatModel | BaseTool):
                changes = {
                    name: new for name, old in vars(value).items() if (new := self._runnable(old)) is not old
                }
                return value.model_copy(update=changes) if changes else value
            case list() | tuple() | dict():
                olds = list(value.values() if isinstance(value, dict) else value)
                news = list(map(self._runnable, olds))
                if any(map(operator.is_not, news, olds)):
                    return (
                        dict(zip(value, news, strict=True)) if isinstance(value, dict) else type(value)(news)
                    )
        return value


def with_reserved_channels(nodes: dict[str, pregel.PregelNode], channels: dict[str, Any]) -> dict[str, Any]:
    """Our data goes in channels that no schema, stream or snapshot shows. A new input resets it."""
    start = nodes[START].copy({})
    work = partial(run_users_start, start)
    has_router = len(start.flat_writers) > 1
    start.node = pregel.NodeRunner(start, work) if has_router else pregel.untraced(work)
    latest = BinaryOperatorAggregate(dict, lambda old, new: new)
    ours = (latest, latest, BinaryOperatorAggregate(dict, operator.or_))
    return {
        "nodes": nodes | {START: start},
        "channels": channels | dict(zip(RESERVED_CHANNELS, ours, strict=True)),
    }

"""Building a pattern: its options, its members, and its graph compiled to an `Agent`."""

import copy
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict, cast

from langgraph.graph import StateGraph

from planloom.agents.agent import Agent
from planloom.agents.graph import as_agent, as_conversing_agent
from planloom.agents.options import (
    PatternOptions,
    Tools,
    checked_options,
    make_config,
    memory_tools,
    saver_of,
    with_agent,
)
from planloom.errors import ConfigError
from planloom.models.model import ModelLike, as_model, is_model
from planloom.plumbing import pregel
from planloom.runtime.config import GraphFacts
from planloom.runtime.node import run_pattern_node
from planloom.state.agent import Update
from planloom.state.budget import Budget
from planloom.state.evidence import Call
from planloom.state.structured import Shape
from planloom.tools.declare import tool
from planloom.tools.tool import AnyGraph, Tool
from planloom.tools.toolbox import Toolbox, listed

if TYPE_CHECKING:
    from planloom.runtime.calls.middleware import Middleware


class Pattern:
    """An agent under construction. Make one in your constructor, wire a `StateGraph`, and `compile` it."""

    def __init__(
        self,
        constructor: Callable[..., object],
        model: ModelLike | None,
        tools: Tools | None,
        options: Mapping[str, object],
        *,
        budget: Budget,
        writes: bool = False,
    ) -> None:
        """`budget` gives the default limits.

        Only a pattern that `writes` is given the tools of its `memory`.
        """
        self._given = given = checked_options(constructor, options, PatternOptions)
        if isinstance(given.get("checkpointer"), bool):
            raise ConfigError("checkpointer= must be a LangGraph saver. For a database URL, use db=.")
        middleware = _middleware(given["middleware"]) if given.get("middleware", ()) not in ([], ()) else None
        every = listed(() if tools is None else tools)
        if model is not None and (providers_own := [each for each in every if isinstance(each, dict)]):
            model = as_model(model).with_provider_tools(providers_own)
        tools = [with_agent(each, as_conversing_agent) for each in every if not isinstance(each, dict)]
        tools += [*(middleware.tools if middleware else ()), *(memory_tools(given) if writes else ())]
        self._config = config = make_config(constructor.__name__, model, tools, given, as_agent)
        config.limits, config.middleware = budget.model_dump() | config.limits, middleware

    @property
    def prompt(self) -> str:
        return self._config.prompt

    @prompt.setter
    def prompt(self, text: str) -> None:
        self._config.prompt = text

    @property
    def output(self) -> Shape | None:
        return self._config.output

    @output.setter
    def output(self, shape: Shape | None) -> None:
        self._config.output = shape

    @property
    def toolbox(self) -> Toolbox:
        return self._config.toolbox

    @property
    def all_tools(self) -> list[Tool[..., object]]:
        """Its own, and those of every agent below it that is known so far."""
        return self._config.all_tools()

    def takes_as(self, role: str, candidate: object) -> bool:
        """If `candidate` is a model, it plays this role from now on."""
        if is_model(candidate):
            self._config.roles[role] = as_model(cast(ModelLike, candidate))
        return is_model(candidate)

    def takes_rules_of(self, member: "Member") -> None:
        """For a team that has no `prompt=`: in each run, it has the one that this member has."""
        self._config.prompt, self._config.rules_from = member.prompt, member.agent.agent_config

    def helper(
        self,
        pattern: str,
        model: ModelLike | None = None,
        *,
        prompt: str = "",
        output: Shape | None = None,
    ) -> "Pattern":
        """A child with this agent's tools, middleware and limits, and with `prompt` added to its own."""
        helper, own = copy.copy(self), self._config
        helper._given = {}
        helper._config = replace(
            own,
            pattern=pattern,
            prompt=f"{own.prompt}\n\n{prompt}".strip(),
            output=output,
            model=own.model if model is None else as_model(model),
            db=None,
            limits={},
            children=[],
            policy=None,  # these reach it from its parent, and start and end the parent's run, not its own
            guards=[],
            memory=None,
        )
        return helper

    def compile(
        self,
        graph: StateGraph[Any],
        *,
        fresh_state: Update,
        members: Mapping[str, Sequence["Member"]] | None = None,
        model_nodes: Iterable[str] = (),
        calls_of: Callable[[Any], list[Call]] | None = None,
        only_answers: bool = False,
    ) -> Agent[Any]:
        """The graph's state extends `AgentState`, and a node ends the run with `run.end`.

        Args:
            fresh_state: What each new run resets.
            members: The agents that each node delegates to.
            model_nodes: Nodes that begin with a model call. One statement saves their start and its step.
            calls_of: The tool calls in a state, for a parent's checks, if `messages` does not hold them.
            only_answers: With no tools or middleware, its first usable reply ends the run.
        """
        config, members = self._config, members or {}
        config.children += [member.agent.agent_config for group in members.values() for member in group]
        if config.model is None:
            for name in filter(self._given.get, ("prompt", "stronger", "summariser")):
                raise ConfigError(f"{config.pattern}() has no model of its own. Give {name}= to its members.")
            config.model = (
                config.children[-1].model if config.children else None
            )  # to judge, and to shape an output
        if extra := config.middleware and {
            k: v for k, v in config.middleware.state.items() if k not in graph.channels
        }:
            pregel.add_channels(graph, TypedDict("MiddlewareState", extra))  # type: ignore[operator]
        config.graph = GraphFacts(
            shape=f"{config.name!r}, {config.pattern}({', '.join(sorted(graph.nodes))})",
            keys=tuple(graph.channels),
            saved_later=frozenset(map(pregel.trigger_of, model_nodes)),
            settings={
                name: getattr(getattr(spec.runnable, "afunc", None), "settings", None)
                for name, spec in graph.nodes.items()
            },
            fresh_state=fresh_state,
            calls_of=calls_of,
            is_one_call=only_answers and not (config.all_tools() or config.middleware),
        )
        compiled = graph.compile(
            checkpointer=saver_of(config, self._given), store=config.store, name=config.name
        )
        for name in graph.nodes:
            built = compiled.nodes[name]
            built.node = pregel.NodeRunner(built, partial(run_pattern_node, built))
            built.subgraphs = [member.agent for member in members.get(name, ())]  # for Studio and get_state
        # The budget ends a run, with an outcome; LangGraph's own limit would end it with an exception.
        limitless = {"recursion_limit": 1_000_000, "metadata": {"planloom_pattern": config.pattern}}
        return Agent(
            agent_config=config,
            **vars(compiled) | {"config": limitless, "output_channels": list(graph.channels)},
        )


class Member:
    """An agent that a pattern delegates to. Any compiled graph that takes `messages` will do."""

    def __init__(self, graph: AnyGraph) -> None:
        self.agent = as_conversing_agent(graph)
        config = self.agent.agent_config
        self.name, self.description, self.pattern = config.name, config.description, config.pattern
        self.output, self.toolbox, self.all_tools = config.output, config.toolbox, config.all_tools()
        self.prompt = config.prompt

    def with_handoffs(self, tools: Iterable[Callable[..., object]]) -> "Member":
        """A copy with these read tools too. Once one has run, a loop ends, and no policy forbids them."""
        ending = [replace(tool(each, effect="read"), ends_loop=True) for each in tools]
        config = replace(self.agent.agent_config, toolbox=Toolbox([*self.toolbox, *ending]))
        return Member(self.agent.copy({"agent_config": config}))


def _middleware(given: object) -> "Middleware":
    from planloom.runtime.calls.middleware import Middleware  # LangChain's agents are slow to import

    return Middleware(given)

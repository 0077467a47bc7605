"""Small graphs that direct other agents. Each is an `Agent`, takes the common options, and nests."""

from collections.abc import Iterable, Sequence
from typing import Any, Unpack

from planloom.agents.agent import Agent
from planloom.agents.options import Options, assemble, hook, make_harness, require_reads_only
from planloom.agents.run import T
from planloom.errors import ConfigError
from planloom.graphs import react as react_graph
from planloom.graphs.teams import best_of as best_of_graph
from planloom.graphs.teams import debate as debate_graph
from planloom.graphs.teams import handoffs as handoffs_graph
from planloom.graphs.teams import map_reduce as map_graph
from planloom.graphs.teams import pipeline as pipeline_graph
from planloom.graphs.teams import route as route_graph
from planloom.harness.hooks import Hook
from planloom.models.model import ModelLike, as_model
from planloom.nodes.team.handoffs import can_hand_off
from planloom.nodes.team.pipeline import Stage
from planloom.plumbing.arguments import whole_number
from planloom.state.budget import Budget

__all__ = ["best_of", "debate", "handoffs", "map_reduce", "pipeline", "route", "supervisor"]

_TEAM = Budget(steps=300, tokens=8_000_000, usd=20, seconds=3600)
_MAP = Budget(steps=5000, tokens=50_000_000, usd=100, seconds=7200)

_SUPERVISE = (
    "You lead a team, whose agents are your tools. Split the task, and give each agent a brief that stands "
    "alone, as it sees nothing else. Hand out all the work that can run side by side in the same turn. "
    "Read each result's status. When you have what you need, answer the user yourself."
)


def route(model: ModelLike, agents: Sequence[Agent[Any]], **options: Unpack[Options[T]]) -> Agent[T]:
    """Hand the task to the one agent whose `description` fits; among several, the cheapest."""
    harness = make_harness(route, as_model(model), (), options, _TEAM)
    return assemble(harness, route_graph.build(_by_name(agents)), options)


def pipeline(
    stages: Sequence[Agent[Any] | Hook], *, retries: int = 1, **options: Unpack[Options[T]]
) -> Agent[T]:
    """Run the agents in order, each on the last one's answer.

    A checker in the list checks the stage before it, which gets `retries` more tries with the feedback.
    """
    grouped: list[Stage] = []
    for item in stages if isinstance(stages, list | tuple) and stages else [None]:
        if isinstance(item, Agent):
            grouped.append(Stage(item))
        elif callable(item) and grouped:
            grouped[-1].checks.append(item)
        else:
            raise ConfigError(
                "pipeline() takes a list of agents, each followed by any checkers of its answer."
            )
    blueprint = pipeline_graph.build(grouped, whole_number("retries", retries, least=0))
    return assemble(make_harness(pipeline, None, (), options, _TEAM), blueprint, options)


def supervisor(
    model: ModelLike,
    agents: Sequence[Agent[Any]],
    *,
    tools: Iterable[Any] = (),
    **options: Unpack[Options[T]],
) -> Agent[T]:
    """Delegate to the agents, in parallel where the work allows, and answer from their results."""
    harness = make_harness(supervisor, as_model(model), [*_by_name(agents).values(), *tools], options, _TEAM)
    return assemble(harness, react_graph.build(harness, None, instructions=_SUPERVISE), options)


def handoffs(agents: Sequence[Agent[Any]], *, limit: int = 5, **options: Unpack[Options[T]]) -> Agent[T]:
    """One agent owns the thread, across turns, until it hands it on: at most `limit` times a run.

    The first agent starts. Only a `react`, `reasoning` or `supervisor` agent can hand on; after any other has
    answered, the thread goes back to the first.
    """
    team = _by_name(agents)
    if not can_hand_off(agents[0]):
        raise ConfigError("The first agent of handoffs() must be a react, reasoning or supervisor agent.")
    blueprint = handoffs_graph.build(team, whole_number("limit", limit))
    return assemble(make_harness(handoffs, None, (), options, _TEAM), blueprint, options)


def map_reduce(
    mapper: Agent[Any],
    reducer: Agent[Any] | Hook | None = None,
    *,
    items: Hook | None = None,
    **options: Unpack[Options[T]],
) -> Agent[T]:
    """Run `mapper` on each item, `concurrency` at a time. If any fails, the run is `incomplete`.

    Args:
        reducer: An agent, or `reducer(task, rows)`; each row has `item`, `status`, `reason` and `answer`.
            With none, the answer is the rows as JSON.
        items: `items(task)` returns them. By default the task is a JSON list, or has an item a line.
    """
    _members([mapper])
    reducing = reducer if isinstance(reducer, Agent) else hook("reducer", reducer)
    blueprint = map_graph.build(mapper, hook("items", items), reducing)
    return assemble(make_harness(map_reduce, None, (), options, _MAP), blueprint, options)


def best_of(
    agent: Agent[Any], n: int = 3, *, verify: Hook | None = None, **options: Unpack[Options[T]]
) -> Agent[T]:
    """Make `n` attempts at once. `verify` chooses; else a `judge` model, in pairs; else the majority."""
    require_reads_only("best_of", *(member.harness for member in _members([agent])))
    blueprint = best_of_graph.build(agent, whole_number("n", n), hook("verify", verify))
    return assemble(make_harness(best_of, None, (), options, _TEAM), blueprint, options)


def debate(
    model: ModelLike, agents: Sequence[Agent[Any]], *, rounds: int = 2, **options: Unpack[Options[T]]
) -> Agent[T]:
    """The agents answer, then read each other and answer again. `model` judges the debate."""
    require_reads_only("debate", *(member.harness for member in _members(agents)))
    blueprint = debate_graph.build(list(agents), whole_number("rounds", rounds))
    return assemble(make_harness(debate, as_model(model), (), options, _TEAM), blueprint, options)


def _members(agents: Sequence[Agent[Any]]) -> Sequence[Agent[Any]]:
    if not (
        isinstance(agents, list | tuple) and agents and all(isinstance(agent, Agent) for agent in agents)
    ):
        raise ConfigError("A team's members are Planloom agents, as in [react(model, name='billing'), ...].")
    return agents


def _by_name(agents: Sequence[Agent[Any]]) -> dict[str, Agent[Any]]:
    if len(named := {agent.harness.name: agent for agent in _members(agents)}) < len(agents):
        raise ConfigError("Two of the team's agents have the same name. Give each its own name=.")
    return named

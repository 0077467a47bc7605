"""Small graphs that direct other agents. Each is an `Agent`, takes the common options, and nests."""

import re
from collections.abc import Callable, Sequence
from typing import Any, Unpack

from langgraph.graph import END, START, StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Send
from pydantic import JsonValue

from planloom.authoring import (
    Agent,
    Member,
    ModelOption,
    Pattern,
    PatternOptions,
    T,
    Tools,
    edge,
    emptied,
    node,
)
from planloom.errors import ConfigError
from planloom.graphs.best_of import all_at_once, require_one_chooser, until_agreed
from planloom.graphs.common import Graph, Verify, require_reads_only, required, unless_ended
from planloom.graphs.react import loop
from planloom.nodes.team.debate import argue, close_round, judge, seats
from planloom.nodes.team.handoffs import can_hand_off, own, with_transfer_tools
from planloom.nodes.team.map_reduce import map_item, reduce, results, split
from planloom.nodes.team.member import latest_answer
from planloom.nodes.team.pipeline import Stage, check, work
from planloom.nodes.team.route import classify, hand_over
from planloom.plumbing.arguments import optional_checker, optional_function, whole_number
from planloom.plumbing.data import as_text, digest
from planloom.state.budget import Budget
from planloom.state.team import (
    DebateState,
    HandoffState,
    MapState,
    PipelineState,
    RouteState,
    owed,
)

__all__ = ["best_of", "debate", "handoffs", "map_reduce", "pipeline", "route", "supervisor"]


_TEAM = Budget(steps=300, tokens=8_000_000, usd=20, seconds=3600)
_MAP = Budget(steps=5000, tokens=50_000_000, usd=100, seconds=7200)


def route(model: ModelOption, agents: Sequence[Graph], **options: Unpack[PatternOptions[T]]) -> Agent[T]:
    """Hand the task to the one agent whose `description` fits; among several, the cheapest."""
    pattern = Pattern(route, required(model), (), options, budget=_TEAM)
    team = _by_name(agents)
    nodes = {name: _node_name(name) for name in team}

    def to_choice(state: RouteState) -> str:
        return END if state["outcome"] else nodes.get(state["choice"], "classify")

    graph = StateGraph(RouteState)
    graph.add_node("classify", node(classify, latest_answer, agents=team))
    # A run that goes on with a larger budget has made its choice already.
    graph.add_conditional_edges(START, edge(to_choice), ["classify", *nodes.values()])
    graph.add_conditional_edges("classify", edge(to_choice), [*nodes.values(), END])
    for name, agent in team.items():
        graph.add_node(nodes[name], node(hand_over, latest_answer, agent=agent))
        graph.add_edge(nodes[name], END)
    fresh = {"choice": "", "contributions": emptied({})}
    members = {nodes[name]: [agent] for name, agent in team.items()}
    return pattern.compile(graph, fresh_state=fresh, members=members)


def pipeline(
    stages: Sequence[Graph | Verify], *, retries: int = 1, **options: Unpack[PatternOptions[T]]
) -> Agent[T]:
    """Run the agents in order, each on the last one's answer.

    A checker in the list checks the stage before it, which gets `retries` more tries with the feedback.
    """
    grouped: list[Stage] = []
    for item in stages if isinstance(stages, list | tuple) and stages else [None]:
        if isinstance(item, Pregel):
            grouped.append(Stage(Member(item)))
        elif callable(item) and grouped:
            optional_checker(item, "After an agent, pipeline()")
            grouped[-1].checks.append(item)
        else:
            raise ConfigError(
                "pipeline() takes a list of agents, each followed by any checkers of its answer."
            )
    whole_number("retries", retries, least=0)
    names = [_node_name(f"{number}_{stage.agent.name}") for number, stage in enumerate(grouped, 1)]

    def to_stage(state: PipelineState) -> str:
        return END if state["outcome"] else names[state["stage"]]

    def at_start(state: PipelineState) -> str:
        """A run that goes on with a larger budget may have stopped in a stage, or in its check."""
        given = state["contributions"].get(str(state["stage"]))
        return f"check_{state['stage'] + 1}" if given and given["status"] == "completed" else to_stage(state)

    graph = StateGraph(PipelineState)
    checks = [f"check_{number}" for number in range(1, len(grouped) + 1)]
    graph.add_conditional_edges(START, edge(at_start), [*names, *checks])
    for number, (name, checking) in enumerate(zip(names, checks, strict=True)):
        graph.add_node(name, node(work, latest_answer, stages=grouped))
        graph.add_node(checking, node(check, latest_answer, stages=grouped, retries=retries))
        graph.add_conditional_edges(name, unless_ended(checking), [checking, END])
        graph.add_conditional_edges(checking, edge(to_stage), [*names[number : number + 2], END])
    fresh = {"stage": 0, "tries": 0, "feedback": "", "contributions": emptied({})}
    members = {name: [stage.agent] for name, stage in zip(names, grouped, strict=True)}
    pattern = Pattern(pipeline, None, (), options, budget=_TEAM)
    return pattern.compile(graph, fresh_state=fresh, members=members)


def supervisor(
    model: ModelOption,
    agents: Sequence[Graph],
    *,
    tools: Tools = (),
    **options: Unpack[PatternOptions[T]],
) -> Agent[T]:
    """Delegate to the agents, in parallel where the work allows, and answer from their results."""
    team = [member.agent for member in _by_name(agents).values()]
    pattern = Pattern(supervisor, required(model), [*team, *tools], options, budget=_TEAM, writes=True)
    return loop(pattern, roles=["supervisor"])


def handoffs(agents: Sequence[Graph], *, limit: int = 5, **options: Unpack[PatternOptions[T]]) -> Agent[T]:
    """One agent owns the thread, across turns, until it hands it on: at most `limit` times a run.

    The first agent starts. Only a `react`, `reasoning` or `supervisor` agent can hand on; after any other has
    answered, the thread goes back to the first.
    """
    team, most = _by_name(agents), whole_number("limit", limit)
    if not can_hand_off(next(iter(team.values()))):
        raise ConfigError("The first agent of handoffs() must be a react, reasoning or supervisor agent.")
    nodes = {name: _node_name(name) for name in team}
    members = {nodes[name]: with_transfer_tools(agent, team) for name, agent in team.items()}

    def to_owner(state: HandoffState) -> str:
        return END if state["outcome"] else nodes.get(state.get("owner", ""), next(iter(members)))

    graph = StateGraph(HandoffState)
    graph.add_conditional_edges(START, edge(to_owner), list(members))
    for name, agent in members.items():
        graph.add_node(name, node(own, latest_answer, agent=agent, team=team, most=most))
        graph.add_conditional_edges(
            name, edge(to_owner), [*(other for other in members if other != name), END]
        )
    fresh = {"handoffs": [], "contributions": emptied({})}
    pattern = Pattern(handoffs, None, (), options, budget=_TEAM)
    return pattern.compile(
        graph, fresh_state=fresh, members={name: [agent] for name, agent in members.items()}
    )


def map_reduce(
    mapper: Graph,
    reducer: Graph | Callable[[str, list[dict[str, JsonValue]]], object] | None = None,
    *,
    items: Callable[[str], object] | None = None,
    **options: Unpack[PatternOptions[T]],
) -> Agent[T]:
    """Run `mapper` on each item, `concurrency` at a time. If any fails, the run is `incomplete`.

    Args:
        reducer: An agent, or `reducer(task, rows)`; each row has `item`, `status`, `reason` and `answer`.
            With none, the answer is the rows as JSON.
        items: `items(task)` returns them. By default the task is a JSON list, or has an item a line.
    """
    [member] = _members([mapper])
    reducing = Member(reducer) if isinstance(reducer, Pregel) else optional_function("reducer", reducer)
    optional_function("items", items)

    def to_work(state: MapState) -> str | list[Send]:
        if state["outcome"]:
            return END
        if not state["items"]:
            return "split"
        return [Send("map", key) for key in owed(state, list(state["items"]))] or "reduce"

    children = {"map": [member]} | ({"reduce": [reducing]} if isinstance(reducing, Member) else {})
    graph = StateGraph(MapState)
    graph.add_node("split", node(split, lambda state: None, hook=items))
    graph.add_node("map", node(map_item, mapper=member, says_why=bool(items), reserve=len(children) - 1))
    graph.add_node("reduce", node(reduce, lambda state: as_text(results(state)), reducer=reducing))
    graph.add_conditional_edges(START, edge(to_work), ["split", "map", "reduce"])
    graph.add_conditional_edges("split", edge(to_work), ["map", END])
    graph.add_edge("map", "reduce")
    graph.add_edge("reduce", END)
    fresh = {"items": emptied({}), "contributions": emptied({})}
    pattern = Pattern(map_reduce, None, (), options, budget=_MAP)
    return pattern.compile(graph, fresh_state=fresh, members=children)


def best_of(
    agent: Graph,
    n: int = 3,
    *,
    verify: Verify | None = None,
    vote: Callable[[Any], object] | None = None,
    agree: int | None = None,
    otherwise: Graph | None = None,
    both_orders: bool = False,
    **options: Unpack[PatternOptions[T]],
) -> Agent[T]:
    """Make `n` attempts. `verify` chooses; else a `judge` model, in pairs; else the majority.

    Args:
        vote: `vote(answer)` gives what to compare, or None to abstain. By default, the final answer.
        agree: Stop once this many votes match. If they never do, the run is `incomplete`.
        otherwise: The agent that answers instead, if they never do. It may write.
        both_orders: Ask the judge twice about each pair. A flip is a tie, which the earlier attempt wins.
    """
    [member] = _members([agent])
    require_reads_only("best_of", member)
    keys = [str(number) for number in range(whole_number("n", n))]
    optional_checker(verify)
    optional_function("vote", vote)
    pattern = Pattern(best_of, None, (), options, budget=_TEAM)
    pattern.takes_rules_of(member)  # whoever judges the attempts needs the rules that they were made under
    require_one_chooser(
        votes=vote is not None or agree is not None,
        verifies=verify is not None,
        judges=options.get("judge") is not None,
        both_orders=both_orders,
    )
    if agree is not None or otherwise is not None:
        return until_agreed(pattern, member, keys, vote, agree, otherwise)
    return all_at_once(pattern, member, keys, verify, vote, both_orders)


def debate(
    model: ModelOption, agents: Sequence[Graph], *, rounds: int = 2, **options: Unpack[PatternOptions[T]]
) -> Agent[T]:
    """The agents answer, then read each other and answer again. `model` judges the debate."""
    require_reads_only("debate", *(team := _members(agents)))
    whole_number("rounds", rounds)

    def onward(state: DebateState) -> str | list[Send]:
        if state["outcome"]:
            return END
        if state["round"] >= rounds:
            return "judge"
        return [Send("argue", key) for key in owed(state, seats(state["round"], team))] or "close_round"

    graph = StateGraph(DebateState)
    graph.add_node("argue", node(argue, agents=team))
    graph.add_node("close_round", node(close_round, latest_answer, agents=team))
    graph.add_node("judge", node(judge, latest_answer, agents=team))
    graph.add_conditional_edges(START, edge(onward), ["argue", "close_round", "judge"])
    graph.add_edge("argue", "close_round")
    graph.add_conditional_edges("close_round", edge(onward), ["argue", "judge", END])
    graph.add_edge("judge", END)
    fresh = {"round": 0, "contributions": emptied({})}
    pattern = Pattern(debate, required(model), (), options, budget=_TEAM)
    return pattern.compile(graph, fresh_state=fresh, members={"argue": team})


def _members(agents: Sequence[Graph]) -> list[Member]:
    if not (
        isinstance(agents, list | tuple) and agents and all(isinstance(agent, Pregel) for agent in agents)
    ):
        raise ConfigError(
            "A team's members are agents or compiled graphs, as in [react(model, name='billing'), ...]."
        )
    return list(map(Member, agents))


def _by_name(agents: Sequence[Graph]) -> dict[str, Member]:
    if len(named := {member.name: member for member in _members(agents)}) < len(agents):
        raise ConfigError("Two of the team's agents have the same name. Give each its own name=.")
    return named


def _node_name(agent_name: str) -> str:
    """A name for the node that runs this agent, which cannot clash with a team's own nodes."""
    safe = re.sub(r"[^\w-]", "_", agent_name)
    return f"agent_{safe}" if safe == agent_name else f"agent_{safe}_{digest(agent_name)[:4]}"

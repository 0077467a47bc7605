"""The two graphs of `best_of`: every attempt at once, or only as many as agreement needs."""

from typing import Any

from langgraph.graph import END, START, StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Send

from planloom.authoring import Agent, Member, Pattern, edge, emptied, node
from planloom.errors import ConfigError
from planloom.graphs.common import Graph
from planloom.nodes.team.best_of import attempt, choose
from planloom.nodes.team.member import latest_answer
from planloom.nodes.team.voting import escalate, tally
from planloom.plumbing.arguments import whole_number
from planloom.state.agent import Hook
from planloom.state.team import AgreementState, TeamState, calls_of, owed


def all_at_once(
    pattern: Pattern,
    agent: Member,
    keys: list[str],
    verify: Hook | None,
    vote: Hook | None,
    both_orders: bool,
) -> Agent[Any]:
    def to_work(state: TeamState) -> str | list[Send]:
        return [Send("attempt", key) for key in owed(state, keys)] or "choose"

    graph = StateGraph(TeamState)
    graph.add_node("attempt", node(attempt, agent=agent))
    rules = {"verify": verify, "vote": vote, "both_orders": both_orders}
    graph.add_node("choose", node(choose, latest_answer, agent=agent, keys=keys, **rules))
    graph.add_conditional_edges(START, edge(to_work), ["attempt", "choose"])
    graph.add_edge("attempt", "choose")
    graph.add_edge("choose", END)
    fresh = {"contributions": emptied({})}
    return pattern.compile(graph, fresh_state=fresh, members={"attempt": [agent]}, calls_of=calls_of)


def until_agreed(
    pattern: Pattern,
    agent: Member,
    keys: list[str],
    vote: Hook | None,
    agree: int | None,
    otherwise: Graph | None,
) -> Agent[Any]:
    if agree is None:
        raise ConfigError("otherwise= answers when too few votes match. Say how many must, as in agree=2.")
    if whole_number("agree", agree) > len(keys):
        raise ConfigError(f"agree={agree} needs at least {agree} attempts, and n={len(keys)}. Raise n.")
    if not (otherwise is None or isinstance(otherwise, Pregel)):
        raise ConfigError("otherwise= takes an agent or a compiled graph, as in otherwise=react(model).")
    fallback = None if otherwise is None else Member(otherwise)

    def onward(state: AgreementState) -> str | list[Send]:
        if state["outcome"]:
            return END
        if state["disagreement"]:
            return "otherwise"
        return [Send("attempt", key) for key in owed(state, keys[: state["wanted"]])] or "tally"

    # The team borrows its last member's model, which should not be the dear one.
    members = ({"otherwise": [fallback]} if fallback else {}) | {"attempt": [agent]}
    graph = StateGraph(AgreementState)
    graph.add_node("attempt", node(attempt, agent=agent))
    graph.add_node(
        "tally",
        node(tally, latest_answer, agent=agent, keys=keys, vote=vote, agree=agree, escalates=bool(fallback)),
    )
    if fallback:
        graph.add_node("otherwise", node(escalate, latest_answer, agent=fallback))
        graph.add_edge("otherwise", END)
    graph.add_conditional_edges(START, edge(onward), [*members, "tally"])
    graph.add_edge("attempt", "tally")
    graph.add_conditional_edges("tally", edge(onward), [*members, END])
    fresh = {"wanted": agree, "disagreement": "", "contributions": emptied({})}
    return pattern.compile(graph, fresh_state=fresh, members=members, calls_of=calls_of)


def require_one_chooser(*, votes: bool, verifies: bool, judges: bool, both_orders: bool) -> None:
    """An option that would be ignored is refused."""
    if votes and verifies:
        raise ConfigError(
            "best_of() chooses by verify= or by votes (vote=, agree=), not both. To count only the answers "
            "that pass, give verify= to the agent that makes the attempts."
        )
    if votes and judges:
        raise ConfigError("best_of() chooses by judge= or by votes (vote=, agree=), not both. Remove one.")
    if both_orders and (verifies or not judges):
        raise ConfigError(
            "both_orders=True is for a judge that compares the attempts. Give judge=, and no verify=."
        )

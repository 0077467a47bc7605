"""Best of n: attempt in parallel, then choose."""

from typing import Any

from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from planloom.graphs.wiring import Blueprint, edge, emptied, node
from planloom.harness.hooks import Hook
from planloom.nodes.team.best_of import attempt, choose
from planloom.nodes.team.member import latest_answer
from planloom.state.team import TeamState, owed


def build(agent: Any, n: int, verify: Hook | None) -> Blueprint:
    keys = [str(number) for number in range(n)]

    def to_work(state: TeamState) -> str | list[Send]:
        return [Send("attempt", key) for key in owed(state, keys)] or "choose"

    graph = StateGraph(TeamState)
    graph.add_node("attempt", node(attempt, agent=agent))
    graph.add_node("choose", node(choose, latest_answer, agent=agent, keys=keys, verify=verify))
    graph.add_conditional_edges(START, edge(to_work), ["attempt", "choose"])
    graph.add_edge("attempt", "choose")
    graph.add_edge("choose", END)
    return Blueprint(graph, {"contributions": emptied({})}, {"attempt": [agent]})

"""Handoffs: the owner answers, or passes the conversation to another agent."""

from typing import Any

from langgraph.graph import END, START, StateGraph

from planloom.graphs.wiring import Blueprint, edge, emptied, node, node_name
from planloom.nodes.team.handoffs import own, with_transfer_tools
from planloom.nodes.team.member import latest_answer
from planloom.state.team import HandoffState


def build(team: dict[str, Any], most: int) -> Blueprint:
    nodes = {name: node_name(name) for name in team}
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
    return Blueprint(graph, fresh, {name: [agent] for name, agent in members.items()})

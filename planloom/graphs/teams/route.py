"""Route: classify, then hand to one agent."""

from typing import Any

from langgraph.graph import END, START, StateGraph

from planloom.graphs.wiring import Blueprint, edge, emptied, node, node_name
from planloom.nodes.team.member import latest_answer
from planloom.nodes.team.route import classify, hand_over
from planloom.state.team import RouteState


def build(agents: dict[str, Any]) -> Blueprint:
    nodes = {name: node_name(name) for name in agents}

    def to_choice(state: RouteState) -> str:
        return END if state["outcome"] else nodes.get(state["choice"], "classify")

    graph = StateGraph(RouteState)
    graph.add_node("classify", node(classify, latest_answer, agents=agents))
    # A run that goes on with a larger budget has made its choice already.
    graph.add_conditional_edges(START, edge(to_choice), ["classify", *nodes.values()])
    graph.add_conditional_edges("classify", edge(to_choice), [*nodes.values(), END])
    for name, agent in agents.items():
        graph.add_node(nodes[name], node(hand_over, latest_answer, agent=agent))
        graph.add_edge(nodes[name], END)
    fresh = {"choice": "", "contributions": emptied({})}
    return Blueprint(graph, fresh, {nodes[name]: [agent] for name, agent in agents.items()})

"""Debate: rounds of parallel argument, then a judge."""

from typing import Any

from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from planloom.graphs.wiring import Blueprint, edge, emptied, node
from planloom.nodes.team.debate import argue, close_round, judge, seats
from planloom.nodes.team.member import latest_answer
from planloom.state.team import DebateState, owed


def build(agents: list[Any], rounds: int) -> Blueprint:
    def onward(state: DebateState) -> str | list[Send]:
        if state["outcome"]:
            return END
        if state["round"] >= rounds:
            return "judge"
        return [Send("argue", key) for key in owed(state, seats(state["round"], agents))] or "close_round"

    graph = StateGraph(DebateState)
    graph.add_node("argue", node(argue, agents=agents))
    graph.add_node("close_round", node(close_round, latest_answer, agents=agents))
    graph.add_node("judge", node(judge, latest_answer, agents=agents))
    graph.add_conditional_edges(START, edge(onward), ["argue", "close_round", "judge"])
    graph.add_edge("argue", "close_round")
    graph.add_conditional_edges("close_round", edge(onward), ["argue", "judge", END])
    graph.add_edge("judge", END)
    return Blueprint(graph, {"round": 0, "contributions": emptied({})}, {"argue": agents})

"""Tree of Thoughts: select, propose in parallel, grow the tree, score in parallel, and select again."""

from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from planloom.graphs.wiring import Blueprint, edge, emptied, node
from planloom.nodes.search.evaluate import evaluate
from planloom.nodes.search.examine import observe, verify
from planloom.nodes.search.grow import grow, partial_answer
from planloom.nodes.search.jobs import to_examine, to_propose
from planloom.nodes.search.propose import propose
from planloom.nodes.search.reflect import reflect
from planloom.nodes.search.select import select
from planloom.nodes.search.settings import Search
from planloom.state.agent import Update
from planloom.state.tree import ROOT, TreeState

FRESH: Update = {
    "tree": emptied({ROOT: {"id": ROOT, "parent": None, "depth": 0, "text": ""}}),
    "frontier": [],
    "failed_path": None,
    "rollouts": 0,
    "best_path": [],
}


def build(search: Search) -> Blueprint:
    def onward(state: TreeState) -> str | list[Send]:
        """To whatever the tree waits for. A run that goes on with a larger budget starts anywhere in this."""
        if state["outcome"]:
            return END
        if state["failed_path"]:
            return "reflect"
        return to_propose(state, search) or to_examine(state, search) or "select"

    examiners = {"observe": observe} if search.acts else {}
    examiners |= {"verify": verify} if search.verify else {}
    reflects = search.strategy == "mcts" and not search.propose

    graph = StateGraph(TreeState)
    graph.add_node("select", node(select, partial_answer, search=search))
    graph.add_node("propose", node(propose, search=search))
    graph.add_node("grow", node(grow, partial_answer, search=search))
    graph.add_node("evaluate", node(evaluate, search=search))
    graph.add_conditional_edges(START, edge(onward), ["select", *["reflect"] * reflects])
    graph.add_conditional_edges("select", edge(onward), ["propose", *["reflect"] * reflects, END])
    graph.add_edge("propose", "grow")
    graph.add_conditional_edges("grow", edge(onward), [*examiners, "evaluate", "select", END])
    graph.add_edge("evaluate", "select")
    for name, examine in examiners.items():
        graph.add_node(name, node(examine, search=search))
        graph.add_edge(name, "grow")
    if reflects:
        graph.add_node("reflect", node(reflect, partial_answer))
        graph.add_conditional_edges("reflect", edge(onward), ["propose", END])
    return Blueprint(graph, FRESH, {"propose": [search.researcher]} if search.researcher else {})

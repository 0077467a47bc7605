"""Map-reduce: split, map each item in parallel, reduce."""

from typing import Any

from langgraph.graph import END, START, StateGraph
from langgraph.pregel import Pregel
from langgraph.types import Send

from planloom.graphs.wiring import Blueprint, edge, emptied, node
from planloom.harness.hooks import Hook
from planloom.nodes.team.map_reduce import map_item, reduce, results, split
from planloom.plumbing.data import as_text
from planloom.state.team import MapState, owed


def build(mapper: Any, items: Hook | None, reducer: Any) -> Blueprint:
    def to_work(state: MapState) -> str | list[Send]:
        if state["outcome"]:
            return END
        if not state["items"]:
            return "split"
        return [Send("map", key) for key in owed(state, list(state["items"]))] or "reduce"

    children = {"map": [mapper]} | ({"reduce": [reducer]} if isinstance(reducer, Pregel) else {})
    graph = StateGraph(MapState)
    graph.add_node("split", node(split, lambda state: None, hook=items))
    graph.add_node("map", node(map_item, mapper=mapper, says_why=bool(items), reserve=len(children) - 1))
    graph.add_node("reduce", node(reduce, lambda state: as_text(results(state)), reducer=reducer))
    graph.add_conditional_edges(START, edge(to_work), ["split", "map", "reduce"])
    graph.add_conditional_edges("split", edge(to_work), ["map", END])
    graph.add_edge("map", "reduce")
    graph.add_edge("reduce", END)
    return Blueprint(graph, {"items": emptied({}), "contributions": emptied({})}, children)

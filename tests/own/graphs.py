"""The graph that most of these tests need."""

import operator
from typing import Annotated, TypedDict

from langgraph.graph import START, StateGraph


class Log(TypedDict):
    log: Annotated[list, operator.add]


def chain(*nodes, state=Log, **policy):
    builder = StateGraph(state)
    names = [getattr(node, "__name__", "node").strip("<>") + str(n) for n, node in enumerate(nodes)]
    for name, before, node in zip(names, [START, *names], nodes, strict=False):
        builder.add_node(name, node, **policy).add_edge(before, name)
    return builder

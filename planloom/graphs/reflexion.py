"""Reflexion: attempt, check, write a lesson, undo, and attempt again."""

from typing import Any

from langgraph.graph import END, START, StateGraph

from planloom.graphs.wiring import Blueprint, edge, node, unless_ended
from planloom.harness.hooks import Hook
from planloom.nodes.reflexion.attempt import attempt
from planloom.nodes.reflexion.check import check
from planloom.nodes.reflexion.memory import recall
from planloom.nodes.reflexion.reflect import reflect
from planloom.nodes.reflexion.undo import undo
from planloom.state.agent import Update
from planloom.state.reflexion import ReflexionState
from planloom.state.verdict import best_answer

FRESH: Update = {"trial": None, "attempts": [], "lessons": [], "reflected": 0, "standing_writes": []}


def build(
    *, actor: Any, verify: Hook | None, attempts: int, patience: int | None, remembers: bool
) -> Blueprint:
    def at_start(state: ReflexionState) -> str:
        """A run that goes on with a larger budget picks up where it stopped."""
        if not state["trial"]:
            return "recall" if remembers and not state["attempts"] else "attempt"
        if state["trial"].get("halted"):
            return "attempt"
        return "reflect" if len(state["attempts"]) > state["reflected"] else "check"

    graph = StateGraph(ReflexionState)
    graph.add_node("attempt", node(attempt, _best, actor=actor, reserve=0 if verify else 1))
    graph.add_node("check", node(check, _best, verify=verify, most_attempts=attempts, patience=patience))
    graph.add_node("reflect", node(reflect, _best, remembers=remembers))
    graph.add_node("undo", node(undo, _best))
    graph.add_conditional_edges(
        START, edge(at_start), ["attempt", "check", "reflect", *["recall"] * remembers]
    )
    if remembers:
        graph.add_node("recall", node(recall, _best))
        graph.add_edge("recall", "attempt")
    for source, target in (("attempt", "check"), ("check", "reflect"), ("reflect", "undo")):
        graph.add_conditional_edges(source, unless_ended(target), [target, END])
    graph.add_edge("undo", "attempt")
    return Blueprint(graph, FRESH, {"attempt": [actor]})


def _best(state: ReflexionState) -> Any:
    return best_answer(state["attempts"]) or (state["trial"] and state["trial"]["answer"])

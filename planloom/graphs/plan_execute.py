"""Plan-and-execute: plan, run each step when its inputs are ready, replan on failure, answer."""

from typing import Any

from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from planloom.graphs.wiring import Blueprint, edge, emptied, node
from planloom.harness.hooks import Hook
from planloom.nodes.plan.answer import answer
from planloom.nodes.plan.collect import collect
from planloom.nodes.plan.plan import plan
from planloom.nodes.plan.progress import partial_answer
from planloom.nodes.plan.review import review
from planloom.nodes.plan.step import fan_out, step
from planloom.state.agent import Update
from planloom.state.plan import PlanState

FRESH: Update = {"plan": [], "round": 0, "replans": 0, "faults": [], "drafts": 0, "results": emptied({})}


def build(*, planner: Hook | None, executor: Any, reviewed: bool, replans: int) -> Blueprint:
    def to_work(state: PlanState) -> str | list[Send]:
        if state["outcome"]:
            return END
        return "plan" if state["faults"] else fan_out(state) or "collect"

    def at_start(state: PlanState) -> str | list[Send]:
        """A run that goes on with a larger budget already has its plan."""
        return "plan" if not state["round"] else to_work(state)

    def after_plan(state: PlanState) -> str | list[Send]:
        return "review" if reviewed and not (state["outcome"] or state["faults"]) else to_work(state)

    def after_steps(state: PlanState) -> str:
        if state["outcome"]:
            return END
        return "plan" if state["must_replan"] else "answer"

    graph = StateGraph(PlanState)
    graph.add_node("plan", node(plan, partial_answer, hook=planner, most_replans=replans))
    graph.add_node("step", node(step, executor=executor))
    graph.add_node("collect", node(collect, partial_answer, most_replans=replans))
    graph.add_node("answer", node(answer, partial_answer, most_replans=replans))
    work = ["plan", "step", "collect"]
    graph.add_conditional_edges(START, edge(at_start), work)
    graph.add_conditional_edges(
        "plan", edge(after_plan), ["plan", "review", END] if reviewed else [*work, END]
    )
    if reviewed:
        graph.add_node("review", node(review, partial_answer))
        graph.add_conditional_edges("review", edge(to_work), [*work, END])
    graph.add_edge("step", "collect")
    graph.add_conditional_edges("collect", edge(after_steps), ["plan", "answer", END])
    graph.add_edge("answer", END)
    return Blueprint(graph, FRESH, {"step": [executor]})

"""Plan-and-execute: plan, run each step when its inputs are ready, replan on failure, answer."""

from collections.abc import Callable
from typing import Unpack

from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from planloom.authoring import (
    Agent,
    Member,
    ModelLike,
    ModelOption,
    Pattern,
    PatternOptions,
    T,
    Tools,
    Update,
    edge,
    emptied,
    node,
)
from planloom.errors import ConfigError
from planloom.graphs.common import NESTED, Graph, required
from planloom.graphs.react import worker
from planloom.nodes.plan.answer import answer, collect
from planloom.nodes.plan.plan import plan, review
from planloom.nodes.plan.progress import partial_answer
from planloom.nodes.plan.step import fan_out, step
from planloom.plumbing.arguments import optional_function, whole_number
from planloom.state.plan import PlanState

FRESH: Update = {"plan": [], "round": 0, "replans": 0, "faults": [], "drafts": 0, "results": emptied({})}


def plan_execute(
    model: ModelOption,
    tools: Tools = (),
    *,
    planner: ModelLike | Callable[[str], object] | None = None,
    executor: Graph | ModelLike | None = None,
    review: bool = False,
    replans: int = 2,
    **options: Unpack[PatternOptions[T]],
) -> Agent[T]:
    """Plan first, then run each step as soon as its inputs are ready.

    Args:
        planner: A model, or `planner(task)` returning `{"steps": [...]}`.
        executor: The agent, or the model, for steps that have a goal. By default, ReAct with these tools.
        review: A person approves, edits or rejects each plan before it runs.
        replans: How many new plans may follow a failed step.
    """
    pattern = Pattern(plan_execute, required(model), tools, options, budget=NESTED, writes=True)
    if not isinstance(review, bool):
        raise ConfigError(f"review={review!r} must be True or False.")
    hook = None if pattern.takes_as("planner", planner) else optional_function("planner", planner)
    member = worker(pattern, executor, "executor")
    graph = _graph(hook, member, reviewed=review, replans=whole_number("replans", replans, least=0))
    return pattern.compile(graph, fresh_state=FRESH, members={"step": [member]})


def _graph(planner: object, executor: Member, *, reviewed: bool, replans: int) -> StateGraph[PlanState]:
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
    return graph

"""Plan-and-execute: plan, run each step when its inputs are ready, then answer or plan again."""

from collections.abc import Callable
from typing import Unpack, cast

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
from planloom.graphs.common import NESTED, Graph, Verify, required
from planloom.graphs.react import worker
from planloom.nodes.plan.answer import Joiner, answer, collect
from planloom.nodes.plan.plan import plan, review
from planloom.nodes.plan.progress import calls_of, partial_answer
from planloom.nodes.plan.step import fan_out, step
from planloom.plumbing.arguments import optional_checker, optional_function, whole_number
from planloom.state.agent import Hook
from planloom.state.plan import PlanState

FRESH: Update = {
    "objection": "",
    "checks": [],
    "plan": [],
    "round": 0,
    "replans": 0,
    "faults": [],
    "drafts": 0,
    "results": emptied({}),
}


def plan_execute(
    model: ModelOption,
    tools: Tools = (),
    *,
    planner: ModelLike | Callable[..., object] | None = None,
    executor: Graph | ModelLike | None = None,
    review: bool = False,
    replans: int = 2,
    verify: Verify | None = None,
    **options: Unpack[PatternOptions[T]],
) -> Agent[T]:
    """Plan first, then run each step as soon as its inputs are ready.

    Args:
        planner: A model, or `planner(task)` returning `{"steps": [...]}`. For a replan, the function may
            also take `failure`, `results` and `calls`.
        executor: The agent, or the model, for steps that have a goal. By default, ReAct with these tools.
        review: A person approves, edits or rejects each plan before it runs.
        replans: How many new plans may follow the first.
        verify: `verify(task, answer[, calls])`. A failed answer goes back with the feedback, twice at most.
    """
    pattern = Pattern(plan_execute, required(model), tools, options, budget=NESTED, writes=True)
    if not isinstance(review, bool):
        raise ConfigError(f"review={review!r} must be True or False.")
    hook = None if pattern.takes_as("planner", planner) else optional_function("planner", planner)
    member = worker(pattern, executor, "executor")
    whole_number("replans", replans, least=0)
    joiner = Joiner(cast(Hook | None, hook), replans, optional_checker(verify))
    graph = _graph(joiner, member, reviewed=review)
    return pattern.compile(graph, fresh_state=FRESH, members={"step": [member]}, calls_of=calls_of)


def _graph(joiner: Joiner, executor: Member, *, reviewed: bool) -> StateGraph[PlanState]:
    def to_work(state: PlanState) -> str | list[Send]:
        if state["outcome"]:
            return END
        return "plan" if state["faults"] else fan_out(state) or "collect"

    def at_start(state: PlanState) -> str | list[Send]:
        """A run that goes on with a larger budget already has its plan."""
        return "plan" if not state["round"] or state.get("objection") else to_work(state)

    def after_plan(state: PlanState) -> str | list[Send]:
        is_ready = state["plan"] and not (state["outcome"] or state["faults"])
        return "review" if reviewed and is_ready else to_work(state)

    def after_steps(state: PlanState) -> str:
        if state["outcome"]:
            return END
        return "plan" if state["must_replan"] else "answer"

    def after_answer(state: PlanState) -> str:
        return END if state["outcome"] else "plan" if state.get("objection") else "answer"

    graph = StateGraph(PlanState)
    graph.add_node("plan", node(plan, partial_answer, hook=joiner.planner, most_replans=joiner.most_replans))
    graph.add_node("step", node(step, executor=executor))
    graph.add_node("collect", node(collect, partial_answer, joiner=joiner))
    graph.add_node("answer", node(answer, partial_answer, joiner=joiner))
    work = ["plan", "step", "collect"]
    graph.add_conditional_edges(START, edge(at_start), work)
    graph.add_conditional_edges(
        "plan", edge(after_plan), ["plan", "review", "collect", END] if reviewed else [*work, END]
    )
    if reviewed:
        graph.add_node("review", node(review, partial_answer))
        graph.add_conditional_edges("review", edge(to_work), [*work, END])
    graph.add_edge("step", "collect")
    graph.add_conditional_edges("collect", edge(after_steps), ["plan", "answer", END])
    graph.add_conditional_edges("answer", edge(after_answer), ["plan", "answer", END])
    return graph

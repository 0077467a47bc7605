"""Reflexion: attempt, check, write a lesson, undo, and attempt again."""

from typing import Unpack

from langgraph.graph import END, START, StateGraph

from planloom.authoring import (
    Agent,
    ModelLike,
    ModelOption,
    Pattern,
    PatternOptions,
    T,
    Tools,
    Update,
    edge,
    node,
)
from planloom.errors import ConfigError
from planloom.graphs.common import NESTED, Graph, Verify, required, unless_ended
from planloom.graphs.react import worker
from planloom.nodes.reflexion.attempt import attempt, best_so_far, check
from planloom.nodes.reflexion.lessons import recall, reflect, undo
from planloom.plumbing.arguments import optional_checker, whole_number
from planloom.state.reflexion import ReflexionState, calls_of

FRESH: Update = {"trial": None, "attempts": [], "lessons": [], "reflected": 0, "standing_writes": []}


def reflexion(
    model: ModelOption,
    tools: Tools = (),
    *,
    verify: Verify | None = None,
    attempts: int = 3,
    patience: int | None = None,
    actor: Graph | ModelLike | None = None,
    remember: bool = False,
    **options: Unpack[PatternOptions[T]],
) -> Agent[T]:
    """Attempt, check, write a lesson, and attempt again in a clean context. It takes no irreversible tools.

    Args:
        verify: `verify(task, answer[, calls])`. Without it the model judges itself, and the outcome says so.
        patience: Also stop after this many attempts with no higher score.
        actor: The agent, or the model, that makes each attempt. By default, ReAct with these tools.
        remember: Keep the lessons in the store, for later threads of the same user and tenant.
    """
    pattern = Pattern(reflexion, required(model), tools, options, budget=NESTED, writes=True)
    member = worker(pattern, actor, "actor", pattern.output)
    pattern.output = pattern.output or member.output
    reachable = [*pattern.all_tools, *member.all_tools]
    if final := dict.fromkeys(tool.name for tool in reachable if tool.conduct.effect == "irreversible"):
        raise ConfigError(
            f"reflexion repeats its attempts, so it takes no irreversible tool: {', '.join(final)}. "
            "Call it after the run, or from an agent above this one."
        )
    optional_checker(verify)
    whole_number("attempts", attempts)
    if patience is not None:
        whole_number("patience", patience)

    def at_start(state: ReflexionState) -> str:
        """A run that goes on with a larger budget picks up where it stopped."""
        if not state["trial"]:
            return "recall" if remember and not state["attempts"] else "attempt"
        if state["trial"].get("halted"):
            return "attempt"
        return "reflect" if len(state["attempts"]) > state["reflected"] else "check"

    graph = StateGraph(ReflexionState)
    graph.add_node("attempt", node(attempt, best_so_far, actor=member, reserve=0 if verify else 1))
    graph.add_node(
        "check", node(check, best_so_far, verify=verify, most_attempts=attempts, patience=patience)
    )
    graph.add_node("reflect", node(reflect, best_so_far, remembers=remember))
    graph.add_node("undo", node(undo, best_so_far, writes=any(tool.writes for tool in reachable)))
    graph.add_conditional_edges(
        START, edge(at_start), ["attempt", "check", "reflect", *["recall"] * remember]
    )
    if remember:
        graph.add_node("recall", node(recall, best_so_far))
        graph.add_edge("recall", "attempt")
    for source, target in (("attempt", "check"), ("check", "reflect"), ("reflect", "undo")):
        graph.add_conditional_edges(source, unless_ended(target), [target, END])
    graph.add_edge("undo", "attempt")
    return pattern.compile(graph, fresh_state=FRESH, members={"attempt": [member]}, calls_of=calls_of)

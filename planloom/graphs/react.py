"""ReAct: think, run the turn's calls in parallel, and think again. A reasoning model gets the bare loop."""

from collections.abc import Sequence
from functools import partial
from typing import Any, Unpack

from langchain_core.runnables import Runnable
from langgraph.graph import END, START, StateGraph
from langgraph.pregel import Pregel

from planloom.authoring import (
    Agent,
    Member,
    Model,
    ModelOption,
    Pattern,
    PatternOptions,
    T,
    Tools,
    edge,
    node,
)
from planloom.errors import ConfigError
from planloom.graphs.common import LOOP, Verify, required, unless_ended
from planloom.nodes.loop.turn import act, after_thinking, partial_answer, think, verify
from planloom.plumbing.arguments import optional_checker
from planloom.state.loop import LoopState
from planloom.state.structured import Shape, json_instruction

_ROLES = {"actor": ("actor",), "executor": ("actor", "executor"), "proposer": ("proposer", "actor")}


def react(
    model: ModelOption,
    tools: Tools = (),
    *,
    verify: Verify | None = None,
    **options: Unpack[PatternOptions[T]],
) -> Agent[T]:
    """Think, call tools, and think again until there is an answer.

    An answer that fails `verify(task, answer[, calls])` goes back with the feedback, up to five times.
    """
    return loop(
        Pattern(react, required(model), tools, options, budget=LOOP, writes=True),
        optional_checker(verify),
    )


def reasoning(
    model: ModelOption,
    tools: Tools = (),
    *,
    effort: str | None = None,
    verify: Verify | None = None,
    **options: Unpack[PatternOptions[T]],
) -> Agent[T]:
    """Let a reasoning model plan for itself. `effort` is in the provider's words, such as "low" or "high"."""
    pattern = Pattern(
        reasoning, required(model).with_effort(effort), tools, options, budget=LOOP, writes=True
    )
    return loop(pattern, optional_checker(verify), roles=(), mind="reason")


def loop(
    pattern: Pattern, check: Verify | None = None, *, roles: Sequence[str] = ("actor",), mind: str = "think"
) -> Agent[Any]:
    form = json_instruction(pattern.output) if pattern.output else ""
    is_checked = bool(check or pattern.output)
    onward = partial(after_thinking, mind=mind, is_checked=is_checked, is_write=pattern.toolbox.is_write)

    graph = StateGraph(LoopState)
    graph.add_node(mind, node(think, partial_answer, roles=roles, form=form, is_checked=is_checked))
    graph.add_node("act", node(act))
    graph.add_edge(START, mind)
    graph.add_conditional_edges(mind, edge(onward), ["act", mind, END, *["verify"] * is_checked])
    graph.add_edge("act", mind)
    if is_checked:
        graph.add_node("verify", node(verify, partial_answer, check=check))
        graph.add_conditional_edges("verify", unless_ended(mind), [mind, END])
    return pattern.compile(graph, fresh_state={"checks": []}, model_nodes=[mind], only_answers=not is_checked)


def worker(parent: Pattern, given: object, role: str, output: Shape | None = None) -> Member:
    """The agent that was given, or else ReAct with the parent's tools, on any model that was given."""
    if isinstance(given, Pregel):
        return Member(given)
    if not (given is None or isinstance(given, Model | Runnable | str)):
        raise ConfigError(
            f"{role}= must be an agent, a compiled graph or a model; got a {type(given).__name__}."
        )
    return Member(loop(parent.helper("react", given, output=output), roles=_ROLES[role]))

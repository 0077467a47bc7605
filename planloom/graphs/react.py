"""ReAct: think, run the turn's calls in parallel, and think again. A reasoning model gets the bare loop."""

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
from planloom.plumbing.arguments import optional_function
from planloom.state.loop import LoopState
from planloom.state.structured import Shape, json_instruction

INSTRUCTIONS = (
    "Work step by step. Use tools to find facts and to act; never guess what a tool can tell you. Say in a "
    "sentence why you call a tool, and make calls that do not depend on each other in the same turn. "
    "When the task is done, answer without calling a tool."
)


def react(
    model: ModelOption,
    tools: Tools = (),
    *,
    verify: Verify | None = None,
    **options: Unpack[PatternOptions[T]],
) -> Agent[T]:
    """Think, call tools, and think again until there is an answer.

    With `verify(task, answer)`, a failed answer goes back to the model with the feedback, up to five times.
    """
    return loop(
        Pattern(react, required(model), tools, options, budget=LOOP, writes=True),
        optional_function("verify", verify),
    )


def reasoning(
    model: ModelOption, tools: Tools = (), *, effort: str | None = None, **options: Unpack[PatternOptions[T]]
) -> Agent[T]:
    """Let a reasoning model plan for itself. `effort` is in the provider's words, such as "low" or "high"."""
    pattern = Pattern(
        reasoning, required(model).with_effort(effort), tools, options, budget=LOOP, writes=True
    )
    return loop(pattern, instructions="", mind="reason")


def loop(
    pattern: Pattern, check: Verify | None = None, *, instructions: str = INSTRUCTIONS, mind: str = "think"
) -> Agent[Any]:
    form = json_instruction(pattern.output) if pattern.output else ""
    instructions = "\n\n".join(filter(None, (instructions, form)))
    is_checked = bool(check or pattern.output)
    onward = partial(after_thinking, mind=mind, is_checked=is_checked, is_write=pattern.toolbox.is_write)

    graph = StateGraph(LoopState)
    graph.add_node(mind, node(think, partial_answer, instructions=instructions, is_checked=is_checked))
    graph.add_node("act", node(act))
    graph.add_edge(START, mind)
    graph.add_conditional_edges(mind, edge(onward), ["act", mind, END, *["verify"] * is_checked])
    graph.add_edge("act", mind)
    if is_checked:
        graph.add_node("verify", node(verify, partial_answer, check=check))
        graph.add_conditional_edges("verify", unless_ended(mind), [mind, END])
    return pattern.compile(graph, fresh_state={"checks": []}, model_nodes=[mind])


def worker(parent: Pattern, given: object, role: str, output: Shape | None = None, brief: str = "") -> Member:
    """The agent that was given, or else ReAct with the parent's tools, on any model that was given."""
    if isinstance(given, Pregel):
        return Member(given)
    if not (given is None or isinstance(given, Model | Runnable | str)):
        raise ConfigError(
            f"{role}= must be an agent, a compiled graph or a model; got a {type(given).__name__}."
        )
    return Member(loop(parent.helper("react", given, prompt=brief, output=output)))

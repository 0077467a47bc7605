"""ReAct: think, run the turn's calls in parallel, and think again."""

from langchain_core.messages import AIMessage
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from planloom.graphs.wiring import Blueprint, edge, node, unless_ended
from planloom.harness.hooks import Hook
from planloom.harness.setup import Harness
from planloom.models.structured import json_instruction
from planloom.nodes.loop.act import act, fan_out
from planloom.nodes.loop.think import partial_answer, think
from planloom.nodes.loop.verify import verify
from planloom.state.loop import LoopState

INSTRUCTIONS = (
    "Work step by step. Use tools to find facts and to act; never guess what a tool can tell you. Say in a "
    "sentence why you call a tool, and make calls that do not depend on each other in the same turn. "
    "When the task is done, answer without calling a tool."
)


def build(
    harness: Harness, check: Hook | None, *, instructions: str = INSTRUCTIONS, mind: str = "think"
) -> Blueprint:
    form = json_instruction(harness.output) if harness.output else ""
    system = "\n\n".join(filter(None, (harness.prompt, instructions, form)))
    is_checked = bool(check or harness.output)

    def after_thinking(state: LoopState) -> str | list[Send]:
        reply = state["messages"][-1]
        if state["outcome"]:
            return END
        if not isinstance(reply, AIMessage):
            return mind
        return fan_out(harness.toolbox, reply) or ("verify" if is_checked else mind)

    graph = StateGraph(LoopState)
    graph.add_node(mind, node(think, partial_answer, system=system, is_checked=is_checked))
    graph.add_node("act", node(act))
    graph.add_edge(START, mind)
    graph.add_conditional_edges(mind, edge(after_thinking), ["act", mind, END, *["verify"] * is_checked])
    graph.add_edge("act", mind)
    if is_checked:
        graph.add_node("verify", node(verify, partial_answer, check=check))
        graph.add_conditional_edges("verify", unless_ended(mind), [mind, END])
    return Blueprint(graph, {"checks": []})

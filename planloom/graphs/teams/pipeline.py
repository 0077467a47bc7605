"""Pipeline: a stage, its checks, and on to the next stage or back to the same one."""

from langgraph.graph import END, START, StateGraph

from planloom.graphs.wiring import Blueprint, edge, emptied, node, node_name, unless_ended
from planloom.nodes.team.member import latest_answer
from planloom.nodes.team.pipeline import Stage, check, work
from planloom.state.team import PipelineState


def build(stages: list[Stage], retries: int) -> Blueprint:
    names = [node_name(f"{number}_{stage.agent.name}") for number, stage in enumerate(stages, 1)]

    def to_stage(state: PipelineState) -> str:
        return END if state["outcome"] else names[state["stage"]]

    def at_start(state: PipelineState) -> str:
        """A run that goes on with a larger budget may have stopped in a stage, or in its check."""
        given = state["contributions"].get(str(state["stage"]))
        return f"check_{state['stage'] + 1}" if given and given["status"] == "completed" else to_stage(state)

    graph = StateGraph(PipelineState)
    checks = [f"check_{number}" for number in range(1, len(stages) + 1)]
    graph.add_conditional_edges(START, edge(at_start), [*names, *checks])
    for number, (name, checking) in enumerate(zip(names, checks, strict=True)):
        graph.add_node(name, node(work, latest_answer, stages=stages))
        graph.add_node(checking, node(check, latest_answer, stages=stages, retries=retries))
        graph.add_conditional_edges(name, unless_ended(checking), [checking, END])
        graph.add_conditional_edges(checking, edge(to_stage), [*names[number : number + 2], END])
    fresh = {"stage": 0, "tries": 0, "feedback": "", "contributions": emptied({})}
    return Blueprint(graph, fresh, {name: [stage.agent] for name, stage in zip(names, stages, strict=True)})

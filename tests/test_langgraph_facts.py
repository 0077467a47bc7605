"""What the door and the scheduler take for granted about LangGraph. A failure here explains others."""

import asyncio
import operator
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from planloom.plumbing import pregel
from tests.support.agents import thread

OUR_ID = "a" * 32


class State(TypedDict):
    log: Annotated[list, operator.add]


def graph_of(node, *payloads, saver=True):
    graph = StateGraph(State).add_node("node", node)
    graph.add_conditional_edges(START, lambda state: [Send("node", p) for p in payloads] or "node", ["node"])
    return graph.compile(checkpointer=InMemorySaver() if saver else None)


def test_a_resume_with_an_unknown_id_is_ignored():
    graph = graph_of(lambda state: {"log": [interrupt("?")]})
    graph.invoke({"log": []}, thread())

    assert "__interrupt__" in graph.invoke(Command(resume={OUR_ID: "yes"}), thread())


def test_a_new_input_drops_the_pending_interrupt():
    graph = graph_of(lambda state: {"log": [state["log"] or interrupt("?")]})
    graph.invoke({"log": []}, thread())

    assert "__interrupt__" not in graph.invoke({"log": ["new"]}, thread())


def test_an_interrupt_keeps_the_id_that_we_give_it():
    graph = graph_of(lambda state: pregel.pause("?", OUR_ID, {}))
    graph.invoke({"log": []}, thread())

    assert [pause.id for pause in pregel.pending_interrupts(graph.checkpointer.get_tuple(thread()))] == [
        OUR_ID
    ]


def test_a_held_task_runs_again_on_resume_and_a_finished_sibling_does_not():
    ran = []

    def node(name):
        ran.append(name)
        if name == "held" and ran.count(name) == 1:
            pregel.hold()
        return {"log": [name, *pregel.read_state("log")]}

    graph = graph_of(node, "held", "free")
    graph.invoke({"log": []}, thread())
    assert pregel.pending_values(graph.checkpointer.get_tuple(thread()), "log") == [["free"]]

    assert graph.invoke(None, thread()) == {"log": ["held", "free"]}
    assert sorted(ran) == ["free", "held", "held"]


def test_a_bare_resume_stays_with_the_parent_and_answers_a_childs_next_interrupt():
    child = StateGraph(State).add_sequence([(name, lambda state: {"log": [interrupt("?")]}) for name in "ab"])
    graph = graph_of(child.add_edge(START, "a").compile())
    graph.invoke({"log": []}, thread())
    graph.invoke(Command(resume="yes"), thread())

    assert graph.invoke(None, thread()) == {"log": ["yes", "yes"]}


@pytest.mark.filterwarnings("ignore:`durability` has no effect")
def test_sync_durability_needs_a_saver_but_for_our_default(monkeypatch):
    monkeypatch.delattr(pregel.PregelLoop, "_put_checkpoint_fut")

    with pytest.raises(AttributeError):
        asyncio.run(graph_of(lambda state: {}, saver=False).ainvoke({"log": []}, durability="sync"))


def test_our_config_keys_stay_out_of_metadata_and_debug_streams():
    config = {"configurable": {"thread_id": "t", pregel.SCOPE: "private"}}

    assert "private" not in str(
        list(graph_of(lambda state: {}).stream({"log": []}, config, stream_mode="debug"))
    )

"""Our shorter ways of reading a thread give what LangGraph's own give."""

import operator
from enum import Enum, IntEnum
from typing import Annotated, TypedDict

import psycopg
import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.graph import START, StateGraph
from langgraph.types import Overwrite, Send

from planloom import react, tool
from planloom.errors import IncompatibleThreadError
from planloom.nodes.loop.history import History
from planloom.plumbing.pregel import DeltaSnapshot
from planloom.state.agent import concatenate, deltas
from planloom.state.messages import message_tokens
from planloom.storage.checkpoints import StrictSerializer, types_reached
from planloom.storage.connect import connect, saver_for
from planloom.testing import ScriptedModel, call


class Priority(IntEnum):
    HIGH = 1


class Level(int, Enum):
    LOW = 1


@pytest.mark.parametrize("value", [Priority.HIGH, Level.LOW, 2**70])
def test_an_integer_comes_back_as_its_own_type(value):
    serde = StrictSerializer(types_reached(Priority, Level))

    [read] = serde.loads_typed(serde.dumps_typed([value]))

    assert (read, type(read)) == (value, type(value))


class Unlisted(Enum):
    TYPE = "type"


def test_a_type_that_may_not_be_built_is_refused_inside_a_message_too():
    message = ToolMessage("", tool_call_id="c", id="m", artifact=Unlisted.TYPE)

    with pytest.raises(IncompatibleThreadError, match="Unlisted"):
        StrictSerializer().loads_typed(JsonPlusSerializer().dumps_typed(DeltaSnapshot([message])))


class Logs(TypedDict):
    log: Annotated[list[int], deltas(concatenate)]
    other: Annotated[list[int], deltas(concatenate)]


class Earlier(TypedDict):
    log: Annotated[list[int], operator.add]
    other: str


def fanning_out(saver, state=Logs, update=lambda n: {"log": [n], "other": [-n]}):
    graph = StateGraph(state).add_node("write", update)
    graph.add_conditional_edges(START, lambda _: [Send("write", n) for n in range(12)])
    return graph.compile(saver)


@pytest.mark.parametrize("past", ["straight", "rewound", "overwritten", "plain channels", "cut off"])
def test_the_history_at_every_checkpoint_is_the_librarys(postgres, past):
    saver, config = saver_for(connect(postgres)), {"configurable": {"thread_id": "t"}}
    graph = fanning_out(saver)
    if past == "plain channels":
        fanning_out(saver, Earlier, lambda n: {"log": [n]}).invoke({"other": "inline"}, config)
    for thread_id in ("t", "another", "t"):
        graph.invoke({"log": [99]}, {"configurable": {"thread_id": thread_id}})
    points = [saved.config for saved in saver.list(config)]
    if past == "rewound":
        graph.invoke({"log": [100]}, points[3])
    elif past == "overwritten":
        graph.invoke({"log": Overwrite([100])}, config)
    elif past == "cut off":
        gone = points[-2]["configurable"]["checkpoint_id"]
        saver.db.query("DELETE FROM checkpoints WHERE checkpoint_id = ?", gone)
    graph.invoke({"log": [101]}, config)
    missing = {"configurable": {"thread_id": "t", "checkpoint_id": "z"}}

    for point in (config, missing, *(saved.config for saved in saver.list(config))):
        for channels in (["log"], ["other"], ["log", "other", "unused"], []):
            where = {"config": point, "channels": channels}
            assert saver.get_delta_channel_history(**where) == PostgresSaver.get_delta_channel_history(
                saver, **where
            )
    assert saver.get_delta_channel_history(config=config, channels=["log"])["log"]["writes"]


def test_a_threads_messages_are_read_in_one_statement(postgres, monkeypatch):
    model = ScriptedModel([call("fetch"), "ok"])
    agent = react(model, [tool(lambda: "page", name="fetch", effect="read")], db=postgres)
    run = agent.run("Go.", thread_id="t")
    head = agent.checkpointer.get_tuple({"configurable": {"thread_id": "t"}}).config
    statements, execute = [], psycopg.Cursor.execute
    monkeypatch.setattr(
        psycopg.Cursor,
        "execute",
        lambda self, sql, *a, **k: statements.append(sql) or execute(self, sql, *a, **k),
    )

    history = agent.checkpointer.get_delta_channel_history(config=head, channels=["messages"])

    assert [m for *_, written in history["messages"]["writes"] for m in written] == run.state["messages"]
    assert sum("checkpoint" in sql for sql in statements) == 1


def test_tokens_are_counted_from_any_place_in_any_order():
    messages, history = [HumanMessage("word " * n) for n in range(9)], History()

    for length, start in ((4, 3), (6, 5), (6, 6), (7, 1), (9, 4), (9, 0)):
        history.catch_up(messages[:length])
        assert history.tokens(start) == sum(map(message_tokens, messages[start:length]))

"""Our shorter ways of reading a thread give what LangGraph's own give."""

import operator
import uuid
from datetime import date
from enum import Enum
from typing import Annotated, TypedDict

import psycopg
import pytest
from langchain_core.messages import AIMessage, AIMessageChunk, HumanMessage, SystemMessage, ToolMessage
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
from planloom.storage.checkpoints import StrictSerializer
from planloom.storage.connect import connect, saver_for
from planloom.testing import ScriptedModel, call

CALL = {"name": "pay", "args": {"on": date(2026, 1, 31), "cents": 2**70}, "id": "c"}
RAW_CALLS = {"tool_calls": [{"id": "c", "type": "function", "function": {"name": "pay", "arguments": "{}"}}]}
USAGE = {"input_tokens": 1, "output_tokens": 2, "total_tokens": 3, "input_token_details": {"cache_read": 1}}


def edited(message, **fields):
    """Assignment skips the validators."""
    for name, value in fields.items():
        setattr(message, name, value)
    return message


PLAIN = [
    HumanMessage("Pay.", name="ann"),
    HumanMessage(["See", {"type": "image", "base64": "AA=="}]),
    AIMessage("", tool_calls=[CALL], usage_metadata=USAGE, response_metadata={1: None}),
    AIMessage("", additional_kwargs=RAW_CALLS),
    edited(AIMessage(""), usage_metadata=USAGE | {"cost": 0.5}),
    ToolMessage("no", tool_call_id="c", id="m", status="error", artifact={"ids": {1}}),
]
OTHERS = [
    SystemMessage("Be brief."),
    AIMessageChunk("Pa"),
    HumanMessage("Pay.", unknown_field=1),
    edited(HumanMessage("Pay."), id=7),
    edited(HumanMessage("Pay."), id=None),
    edited(HumanMessage("Pay."), content=b"Pay."),
    edited(HumanMessage("Pay."), additional_kwargs=None),
    edited(AIMessage(""), tool_calls=[CALL]),
    edited(AIMessage(""), tool_calls=[CALL | {"type": "function"}]),
    edited(AIMessage(""), tool_calls=None),
    edited(AIMessage(""), additional_kwargs=RAW_CALLS),
    edited(AIMessage(""), invalid_tool_calls=[{"name": "pay"}]),
    edited(ToolMessage("", tool_call_id="c", id="m"), content={"paid": 1}),
    edited(ToolMessage("", tool_call_id="c", id="m"), content=["paid", 1]),
    edited(ToolMessage("", tool_call_id="c", id="m"), tool_call_id=uuid.UUID(int=1)),
]


@pytest.mark.filterwarnings("ignore:Pydantic serializer warnings")
@pytest.mark.parametrize("message", [*PLAIN, *OTHERS])
def test_a_stored_message_is_the_one_that_langgraph_would_build(message):
    stock = JsonPlusSerializer()
    stored = stock.dumps_typed([message, DeltaSnapshot([message]), Send("act", message)])

    ours, theirs = StrictSerializer().loads_typed(stored), stock.loads_typed(stored)

    assert ours == theirs
    assert ours[0].__getstate__() == theirs[0].__getstate__()


def test_a_plain_message_is_not_validated_again(monkeypatch):
    serde = StrictSerializer()
    stored, built = serde.dumps_typed(DeltaSnapshot(PLAIN)), []
    for kind in (HumanMessage, AIMessage, ToolMessage):
        monkeypatch.setattr(kind, "__init__", lambda self, **fields: built.append(fields))

    assert (serde.loads_typed(stored).value, built) == (PLAIN, [])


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

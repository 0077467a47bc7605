"""Agents of each kind, and a model that writes at the pace that a test sets."""

import asyncio
from pathlib import Path

from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition

from planloom import create_agent, from_graph, react, tool_node
from planloom.testing import ScriptedModel
from planloom.workers.advance import Crew
from tests.support.system import wait_for


def hand_written(model, tools=(), **options):
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": model.bind_tools([]).invoke(state["messages"])})
    builder.add_node("tools", tool_node(tools)).add_edge(START, "model").add_edge("tools", "model")
    return from_graph(builder.add_conditional_edges("model", tools_condition), **options)


KINDS = [react, create_agent, hand_written]


class Writer(ScriptedModel):
    """At the word HOLD it waits for a file named `go`. At BREAK its stream breaks."""

    folder: Path | None = None

    def _stream(self, *args, **kwargs):
        for chunk in super()._stream(*args, **kwargs):
            if chunk.text.strip() == "HOLD":
                wait_for((self.folder / "go").exists)
            elif chunk.text.strip() == "BREAK":
                raise ConnectionResetError
            else:
                yield chunk


def work(agent, thread_id="t"):
    """What a worker does for one thread."""
    asyncio.run(Crew([agent]).advance(thread_id, agent.agent_config.name))


def shown(events):
    """The messages that a client ends up with."""
    texts = {}
    for event in events:
        if event["event"] == "text":
            texts[event["message_id"]] = texts.get(event["message_id"], "") + event["text"]
        elif event["event"] == "text_discarded":
            texts.pop(event["message_id"], None)
    return list(texts.values())


def kinds(events):
    return [event["event"] for event in events]

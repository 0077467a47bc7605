"""Users' graphs for the commands and pages to operate."""

from typing import Annotated, Any

from langchain_core.messages import AIMessage
from langgraph.config import get_stream_writer
from langgraph.graph import START, StateGraph, add_messages
from langgraph.types import interrupt
from pydantic import BaseModel
from typing_extensions import TypedDict

from planloom import current_run, from_graph, react, tool
from tests.support.agents import one_call_model
from tests.tutorials.graphs import example


class Size(BaseModel):
    litres: float


class State(TypedDict, total=False):
    """Its keys are ones that the patterns have too, and hold other things."""

    plan: Size
    tree: str
    results: list[int]
    outcome: str
    said: Any


class Counting(State):
    messages: int


class Chat(TypedDict):
    messages: Annotated[list, add_messages]


def one_node(node, state=State, **options):
    return from_graph(StateGraph(state).add_node("ask", node).add_edge(START, "ask"), **options)


def asks(db=None):
    """It takes any value, and its state is full of what a reader might trip on."""
    builder = StateGraph(Counting, input_schema=State)
    odd = {"plan": Size(litres=2), "tree": "oak", "results": [1], "outcome": "mine", "messages": 7}
    builder.add_node("fill", lambda state: odd)
    builder.add_node("ask", lambda state: {"said": interrupt({"question": "Which <b>kettle</b>?"})})
    return from_graph(builder.add_edge(START, "fill").add_edge("fill", "ask"), db=db)


def asks_twice(db=None):
    return one_node(lambda state: {"said": [interrupt("First?"), interrupt("Second?")]}, db=db)


def asks_a_person(db=None):
    def ask(state):
        run = current_run()
        return {"said": [run.ask_person("Which order?"), run.ask_person("How big?", output=Size).litres]}

    return one_node(ask, db=db)


def delegates():
    child = one_node(lambda state: {"messages": [AIMessage(interrupt("Which?"))]}, Chat)
    return react(one_call_model("child", goal="Ask."), [tool(child, name="child", description="Asks.")])


def noisy():
    def talk(state):
        current_run().emit("boiled", degrees=100)
        for event in ("text", 3, None, Size(litres=1), {"event": "model_called", "usage": 1}):
            get_stream_writer()(event)
        get_stream_writer()({"event": "planned", "steps": ["boil"]})
        get_stream_writer()({"event": "tool_finished", "ok": True, "preview": 5})
        return {"messages": AIMessage("Boiled.") if len(state["messages"]) > 1 else ("ai", "Boiling.")}

    return one_node(talk, Chat)


def breaks():
    return one_node(lambda state: {"said": "past it"}, interrupt_before=["ask"])


def mailer():
    return example("mailer")


def sign_off():
    return example("sign_off")


def orchestrator():
    return example("orchestrator")

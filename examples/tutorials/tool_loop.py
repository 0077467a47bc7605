"""A model that calls tools until it has an answer."""

import operator
from typing import Annotated, Any, Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AnyMessage, SystemMessage
from langchain_core.tools import tool
from langgraph.graph import END, START, StateGraph
from typing_extensions import TypedDict

from planloom import Agent, from_graph, tool_node
from planloom.testing import Sent, call

TASK = "What do 3 crates of 12 bottles come to, with 5 loose ones?"


class State(TypedDict):
    messages: Annotated[list[AnyMessage], operator.add]
    model_calls: int


@tool
def multiply(a: int, b: int) -> int:
    """Multiply two whole numbers."""
    return a * b


@tool
def add(a: int, b: int) -> int:
    """Add two whole numbers."""
    return a + b


def build(model: BaseChatModel) -> StateGraph[State]:
    with_tools = model.bind_tools([multiply, add])

    def think(state: State) -> dict[str, Any]:
        reply = with_tools.invoke([SystemMessage("Use the tools for all arithmetic."), *state["messages"]])
        return {"messages": [reply], "model_calls": state.get("model_calls", 0) + 1}

    def route(state: State) -> Literal["tools", "__end__"]:
        return "tools" if getattr(state["messages"][-1], "tool_calls", None) else END

    builder = StateGraph(State)
    builder.add_node(think)
    builder.add_node("tools", tool_node([multiply, add]))
    builder.add_edge(START, "think")
    builder.add_conditional_edges("think", route)
    builder.add_edge("tools", "think")
    return builder


def agent(model: BaseChatModel, **options: Any) -> Agent:
    return from_graph(build(model), name="tool_loop", **options)


def stand_in(sent: Sent) -> object:
    last = sent.messages[-1]
    if last.type != "tool":
        return call("multiply", a=3, b=12)
    return call("add", a=int(last.text), b=5) if last.name == "multiply" else f"{last.text} bottles."

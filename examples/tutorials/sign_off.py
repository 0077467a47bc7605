"""A draft waits at an `interrupt()` for a person, who accepts it or asks for a change."""

from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from planloom import Agent, from_graph
from planloom.testing import Sent

TASK = {"subject": "the shop is closed on Monday"}


class State(BaseModel):
    subject: str
    notice: str = ""
    change: str = ""


class SignOff(BaseModel):
    accepted: bool
    change: str = ""


def build(model: BaseChatModel) -> StateGraph[State]:
    def draft(state: State) -> dict[str, str]:
        return {"notice": model.invoke(f"Write a notice that {state.subject}. {state.change}").text}

    def review(state: State) -> Command[Literal["draft", "__end__"]]:
        said = interrupt({"question": "May this go up?", "notice": state.notice}, response_schema=SignOff)
        return Command(goto=END) if said.accepted else Command(goto="draft", update={"change": said.change})

    builder = StateGraph(State)
    builder.add_node(draft)
    builder.add_node(review)
    builder.add_edge(START, "draft")
    builder.add_edge("draft", "review")
    return builder


def agent(model: BaseChatModel, **options: Any) -> Agent:
    return from_graph(build(model), name="sign_off", **options)


def stand_in(sent: Sent) -> object:
    return "Sorry, we are closed on Monday." if "sorry" in sent.text.lower() else "Closed on Monday."

"""An orchestrator plans a guide, and a worker writes each chapter. The state holds pydantic objects."""

import operator
from typing import Annotated, Any

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage, SystemMessage
from langgraph.graph import END, START, StateGraph
from langgraph.types import Send
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from planloom import Agent, from_graph
from planloom.testing import Sent, call

TASK = {"topic": "making tea"}


class Chapter(BaseModel):
    title: str
    brief: str = Field(description="What the chapter must cover.")


class Outline(BaseModel):
    """The chapters of a guide."""

    chapters: list[Chapter]


class State(TypedDict):
    topic: str
    plan: list[Chapter]
    results: Annotated[list[str], operator.add]
    guide: str


class Assignment(TypedDict):
    chapter: Chapter


def build(model: BaseChatModel) -> StateGraph[State]:
    planner = model.with_structured_output(Outline)

    def outline(state: State) -> dict[str, Any]:
        asked = [SystemMessage("Plan a short guide."), HumanMessage(state["topic"])]
        return {"plan": planner.invoke(asked).chapters}

    def assign(state: State) -> list[Send]:
        return [Send("write", {"chapter": chapter}) for chapter in state["plan"]]

    def write(state: Assignment) -> dict[str, Any]:
        chapter = state["chapter"]
        reply = model.invoke([SystemMessage("Write one chapter."), HumanMessage(chapter.brief)])
        return {"results": [f"# {chapter.title}\n{reply.text}"]}

    def assemble(state: State) -> dict[str, Any]:
        return {"guide": "\n\n".join(state["results"])}

    builder = StateGraph(State)
    builder.add_node(outline)
    builder.add_node(write)
    builder.add_node(assemble)
    builder.add_edge(START, "outline")
    builder.add_conditional_edges("outline", assign, ["write"])
    builder.add_edge("write", "assemble")
    builder.add_edge("assemble", END)
    return builder


def agent(model: BaseChatModel, **options: Any) -> Agent:
    return from_graph(build(model), name="orchestrator", **options)


def stand_in(sent: Sent) -> object:
    if not sent.tools:
        return f"All about {sent.messages[-1].text}."
    briefs = {"Water": "how hot", "Leaves": "how much", "Time": "how long"}
    return call("Outline", chapters=[{"title": title, "brief": brief} for title, brief in briefs.items()])

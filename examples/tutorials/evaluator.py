"""One call writes and another judges, until the judge is content. The state has no messages."""

from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langgraph.graph import END, START, StateGraph
from pydantic import BaseModel, Field
from typing_extensions import TypedDict

from planloom import Agent, from_graph
from planloom.testing import Sent, call

TASK = {"product": "a kettle"}


class State(TypedDict):
    product: str
    slogan: str
    verdict: str
    advice: str


class Review(BaseModel):
    """A judgement of a slogan."""

    verdict: Literal["catchy", "dull"]
    advice: str = Field(description="How to improve it, if it is dull.")


def build(model: BaseChatModel) -> StateGraph[State]:
    judge = model.with_structured_output(Review)

    def write(state: State) -> dict[str, str]:
        advice = f" Take this advice: {state['advice']}" if state.get("advice") else ""
        return {"slogan": model.invoke(f"Write a slogan for {state['product']}.{advice}").text}

    def review(state: State) -> dict[str, str]:
        found = judge.invoke(f"Judge this slogan: {state['slogan']}")
        return {"verdict": found.verdict, "advice": found.advice}

    builder = StateGraph(State)
    builder.add_node(write)
    builder.add_node(review)
    builder.add_edge(START, "write")
    builder.add_edge("write", "review")
    builder.add_conditional_edges("review", lambda state: state["verdict"], {"catchy": END, "dull": "write"})
    return builder


def agent(model: BaseChatModel, **options: Any) -> Agent:
    return from_graph(build(model), name="evaluator", **options)


def stand_in(sent: Sent) -> object:
    if not sent.tools:
        return "Tea, sooner." if "advice" in sent.text else "It heats water to the boil."
    if "sooner" in sent.text:
        return call("Review", verdict="catchy", advice="")
    return call("Review", verdict="dull", advice="Say what the buyer gets.")

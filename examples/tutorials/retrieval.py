"""Retrieval with a grader, which has the question reworded when what was found is beside the point."""

from typing import Any, Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import HumanMessage
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import tools_condition
from pydantic import BaseModel, Field

from planloom import Agent, from_graph, tool_node
from planloom.testing import Sent, call

TASK = "How long do I have to send a kettle back?"
HANDBOOK = [
    "Delivery: we send parcels on the next working day.",
    "Returns: goods may be returned within 30 days.",
    "Warranty: electrical goods are covered for two years.",
]


class Grade(BaseModel):
    """Whether a passage helps to answer a question."""

    relevant: bool = Field(description="True if the passage holds the answer.")


@tool
def search_handbook(query: str) -> str:
    """Find the passage of the shop's handbook that best fits the query."""
    words = set(query.lower().split())
    return max(HANDBOOK, key=lambda passage: len(words & set(passage.lower().split())))


def build(model: BaseChatModel) -> StateGraph[MessagesState]:
    def question(state: MessagesState) -> str:
        return next(message.text for message in reversed(state["messages"]) if message.type == "human")

    def with_passage(state: MessagesState) -> str:
        return f"Question: {question(state)}\nPassage: {state['messages'][-1].text}"

    def search_or_reply(state: MessagesState) -> dict[str, Any]:
        return {"messages": [model.bind_tools([search_handbook]).invoke(state["messages"])]}

    def grade(state: MessagesState) -> Literal["answer", "reword"]:
        found = model.with_structured_output(Grade).invoke(f"Grade the passage.\n{with_passage(state)}")
        return "answer" if found.relevant else "reword"

    def reword(state: MessagesState) -> dict[str, Any]:
        reply = model.invoke(f"Reword this in a handbook's terms: {question(state)}")
        return {"messages": [HumanMessage(reply.text)]}

    def answer(state: MessagesState) -> dict[str, Any]:
        return {"messages": [model.invoke(f"Answer from the passage alone.\n{with_passage(state)}")]}

    builder = StateGraph(MessagesState)
    builder.add_node(search_or_reply)
    builder.add_node("retrieve", tool_node([search_handbook]))
    builder.add_node(reword)
    builder.add_node(answer)
    builder.add_edge(START, "search_or_reply")
    builder.add_conditional_edges("search_or_reply", tools_condition, {"tools": "retrieve", END: END})
    builder.add_conditional_edges("retrieve", grade)
    builder.add_edge("reword", "search_or_reply")
    builder.add_edge("answer", END)
    return builder


def agent(model: BaseChatModel, **options: Any) -> Agent:
    return from_graph(build(model), name="retrieval", **options)


def stand_in(sent: Sent) -> object:
    asked = sent.messages[-1].text
    if sent.tools == ["search_handbook"]:
        return call("search_handbook", query=asked)
    if sent.tools == ["Grade"]:
        return call("Grade", relevant="30 days" in asked)
    return "Within what time may goods be returned?" if asked.startswith("Reword") else "You have 30 days."

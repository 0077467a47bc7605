"""An auction: agents bid for each task. The best value wins, and if it fails the runner-up takes over.

`python -m examples.auction`. PLANLOOM_MODEL names a real model. The shop and the fees are made up.
"""

import asyncio
import operator
import os
import re
from dataclasses import dataclass
from typing import Annotated, TypedDict

from langchain_core.language_models import BaseChatModel
from langgraph.graph import START, StateGraph
from langgraph.types import Send
from pydantic import BaseModel, Field

from planloom import Agent, Budget, current_run, from_graph, react, tool
from planloom.testing import ScriptedModel, Sent, call

TASK = {"tasks": ["Is item A1 in stock?", "Is item B2 in stock?", "Write a poem about tea."]}
RESERVE = 0.5  # a bid with less confidence than this is not taken


@tool(effect="read")
def check_shelf(item: str) -> str:
    """Look an item's stock up on the shop's shelf, which holds only the best sellers."""
    return {"A1": "3 on the shelf"}.get(item, "unknown")


@tool(effect="read")
def check_warehouse(item: str) -> str:
    """Look any item's stock up in the warehouse."""
    return {"A1": "40 in the warehouse", "B2": "12 in the warehouse"}.get(item, "unknown")


class Bid(BaseModel):
    confidence: float = Field(ge=0, le=1, description="The chance that your skill is enough for the task.")


class Work(BaseModel):
    result: str | None = Field(description="Null if your tools did not give the answer.")


@dataclass
class Bidder:
    agent: Agent[Work]
    skill: str
    fee: int  # ours to set, so that no model can undercut the rest

    async def bid(self, task: str) -> float:
        brief = f"Bid for this task, and do not do it. You are an agent that only {self.skill}."
        return (await current_run().acall_model([("system", brief), task], output=Bid)).confidence


class State(TypedDict):
    tasks: list[str]
    results: Annotated[dict[str, str], operator.or_]


class Lot(TypedDict):
    task: str


def build(model: str | BaseChatModel, db: str | None = None) -> Agent:
    bidders = [
        Bidder(react(model, [check_shelf], name="clerk", output=Work), "looks up best sellers' stock", 1),
        Bidder(react(model, [check_warehouse], name="buyer", output=Work), "looks up any item's stock", 5),
    ]

    async def auction(state: Lot) -> dict[str, dict[str, str]]:
        task = state["task"]
        bids = await asyncio.gather(*(bidder.bid(task) for bidder in bidders))
        offers = [(each.fee / bid, each) for each, bid in zip(bidders, bids, strict=True) if bid >= RESERVE]
        for _, winner in sorted(offers, key=operator.itemgetter(0)):  # by the expected cost of a success
            work = await current_run().acall_agent(winner.agent, task)
            if work.status == "completed" and work.answer and work.answer.result:
                return {"results": {task: f"{winner.agent.name}: {work.answer.result}"}}
        return {"results": {task: "every bidder failed" if offers else "no bids"}}

    graph = StateGraph(State).add_node(auction)
    graph.add_conditional_edges(START, lambda state: [Send("auction", Lot(task=t)) for t in state["tasks"]])
    return from_graph(graph, model=model, name="auction", db=db, budget=Budget(steps=40))


def stand_in(sent: Sent) -> object:
    """Plays the model: bids for any task that names an item, looks that up, and reports what it read."""
    for result in (message.text for message in sent.messages if message.type == "tool"):
        return Work(result=None if result == "unknown" else result)
    items = re.findall(r"\b[A-Z]\d\b", sent.messages[1].text)
    return call(sent.tools[0], item=items[0]) if sent.tools else Bid(confidence=0.8 if items else 0.1)


if __name__ == "__main__":
    run = build(os.environ.get("PLANLOOM_MODEL") or ScriptedModel(stand_in)).run(TASK)
    print(*(f"{task} -> {result}" for task, result in run.state["results"].items()), run.status, sep="\n")

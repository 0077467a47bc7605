"""Search in rounds, each following up what the last one found, until a round finds nothing new.

`python -m examples.exhaustive_search`. PLANLOOM_MODEL names a real model. The parts list is made up.
"""

import asyncio
import json
import os
import re
from typing import Literal

from langchain_core.language_models import BaseChatModel
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from pydantic import BaseModel, Field

from planloom import Agent, Budget, current_run, from_graph, tool
from planloom.testing import ScriptedModel, Sent

TASK = "Valve V-1 is faulty. Find everything that contains it, directly or not."
PARTS = [
    "Pump P-2 contains valve V-1.",
    "Boiler B-3 contains valve V-1.",
    "Coffee machine C-4 contains pump P-2 and boiler B-3.",
    "Kiosk K-5 contains coffee machine C-4.",
    "Toaster T-6 contains element E-7.",
]


@tool(effect="read")
def search(query: str) -> list[str]:
    """Find the records that hold every word of the query."""
    return [record for record in PARTS if all(word in record.lower() for word in query.lower().split())]


class Queries(BaseModel):
    queries: list[str] = Field(description="Each is a part's code alone. Empty if no lead is left.")


class State(MessagesState):
    tried: list[str]
    found: list[str]


def begin(state: State) -> dict[str, list[str]]:
    return {"tried": [], "found": []}  # a thread's next question starts afresh


async def search_round(state: State) -> Command[Literal["search_round", "report"]]:
    run, tried, found = current_run(), state["tried"], state["found"]
    brief = "Choose searches that follow up every lead, and that have not been tried."
    so_far = json.dumps({"task": run.task, "tried": tried, "found": found})
    proposed = await run.acall_model([("system", brief), so_far], output=Queries)
    queries = [query for query in dict.fromkeys(proposed.queries) if query not in tried]
    results = await asyncio.gather(*(run.acall_tool("search", {"query": query}) for query in queries))
    for failed in (result for result in results if result.status == "error"):
        # A search that failed is no proof that nothing is left.
        return Command(update=run.end("\n".join(found), status="incomplete", reason=failed.text))
    # The code decides what is new. A model would say that it has finished too soon, or never.
    new = sorted({record for result in results for record in json.loads(result.text)} - set(found))
    update = {"tried": tried + queries, "found": found + new}
    return Command(update=update, goto="search_round" if new else "report")


def report(state: State) -> dict[str, object]:
    run = current_run()
    records = "\n".join(state["found"]) or "(none)"
    return run.end(run.call_model(f"{run.task}\n\nAnswer from these records alone:\n{records}").text)


def build(model: str | BaseChatModel, db: str | None = None) -> Agent:
    graph = StateGraph(State).add_sequence([begin, search_round]).add_node(report).add_edge(START, "begin")
    return from_graph(graph, model=model, tools=[search], name="search", db=db, budget=Budget(steps=15))


def stand_in(sent: Sent) -> Queries | str:
    """Plays the model: searches for each code that it is shown, and at the end lists what it found."""
    shown = sent.messages[-1].text
    if sent.messages[0].type == "system":
        return Queries(queries=re.findall(r"[A-Z]-\d", shown))
    return ", ".join(re.findall(r"^(.+) contains [a-z ]+[A-Z]", shown, re.MULTILINE))


if __name__ == "__main__":
    run = build(os.environ.get("PLANLOOM_MODEL") or ScriptedModel(stand_in)).run(TASK)
    print(f"Searched for {', '.join(run.state['tried'])}.\n{run.status}: {run.answer or run.reason}")

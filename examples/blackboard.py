"""A blackboard: specialists share notes, and each acts only on news of a kind that it watches.

`python -m examples.blackboard`. PLANLOOM_MODEL names a real model. The shop and its records are made up.
"""

import asyncio
import os
from dataclasses import dataclass
from typing import Literal

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langgraph.graph import START, MessagesState, StateGraph
from pydantic import BaseModel, Field

from planloom import Agent, Budget, current_run, from_graph
from planloom.testing import ScriptedModel, Sent

TASK = "Checkout has been timing out since 09:00. Why, and what should we do?"

Kind = Literal["problem", "evidence", "cause", "fix"]


@dataclass
class Note:
    kind: Kind
    text: str


class Contribution(BaseModel):
    text: str | None = Field(description="One sentence; null if you have nothing relevant and new to add.")


@dataclass
class Specialist:
    watches: set[Kind]
    writes: Kind
    records: str

    async def contribute(self, board: list[Note]) -> Note | None:
        brief = f"You add {self.writes} notes to a team's board, from your own records: {self.records}"
        reply = await current_run().acall_model([("system", brief), show(board)], output=Contribution)
        return Note(self.writes, reply.text) if reply.text else None


SPECIALISTS = [
    Specialist({"problem", "cause"}, "evidence", "Checkout has waited for database connections since 09:00."),
    Specialist({"problem"}, "evidence", "The warehouse printer ran out of labels on Monday."),
    Specialist({"evidence"}, "cause", "Release 41 cut the pool of database connections from 50 to 5."),
    Specialist({"cause"}, "fix", "Release 41 can be rolled back in two minutes."),
]


class State(MessagesState):
    board: list[Note]
    news: list[Note]  # what the last round added


def show(board: list[Note]) -> str:
    return "\n".join(f"{note.kind}: {note.text}" for note in board)


def post_problem(state: State) -> dict[str, list[Note]]:
    problem = Note("problem", current_run().task)
    return {"board": [problem], "news": [problem]}


async def consult(state: State) -> dict[str, list[Note]]:
    board, kinds = state["board"], {note.kind for note in state["news"]}
    notes = await asyncio.gather(*(each.contribute(board) for each in SPECIALISTS if each.watches & kinds))
    news = [note for note in notes if note and note not in board]
    return {"board": board + news, "news": news}


def conclude(state: State) -> dict[str, list[AIMessage]]:
    brief = "Answer the problem from these notes alone."
    return {"messages": [current_run().call_model([("system", brief), show(state["board"])])]}


def build(model: str | BaseChatModel, db: str | None = None) -> Agent:
    graph = StateGraph(State).add_sequence([post_problem, consult]).add_node(conclude)
    graph.add_edge(START, "post_problem")
    graph.add_conditional_edges("consult", lambda state: "consult" if state["news"] else "conclude")
    return from_graph(graph, model=model, name="blackboard", db=db, budget=Budget(steps=20))


def stand_in(sent: Sent) -> Contribution | str:
    """Plays the model: a specialist offers its record if that shares a key word with the board."""
    brief, board = sent.messages[0].text, sent.messages[1].text
    for record in (each.records for each in SPECIALISTS if each.records in brief):
        is_relevant = any(word in record and word in board for word in ("09:00", "connections", "Release"))
        return Contribution(text=record if is_relevant and record not in board else None)
    return " ".join(line.partition(": ")[2] for line in board.splitlines()[-2:])


if __name__ == "__main__":
    run = build(os.environ.get("PLANLOOM_MODEL") or ScriptedModel(stand_in)).run(TASK)
    print(f"{show(run.state['board'])}\n\n{run.status}: {run.answer or run.reason}")

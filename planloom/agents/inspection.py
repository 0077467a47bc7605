"""What a stored run did, read without its agent's code."""

import functools
from dataclasses import dataclass
from typing import Any, Literal

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langgraph.graph import StateGraph

from planloom.agents.inputs import checked_thread_id
from planloom.errors import UnknownThreadError
from planloom.plumbing import pregel
from planloom.plumbing.data import as_text
from planloom.state.messages import note_kind, result_text
from planloom.state.plan import PlanState
from planloom.state.reflexion import ReflexionState
from planloom.state.team import TeamState
from planloom.state.tree import TreeState
from planloom.storage import listings, runs
from planloom.storage.connect import saver_for
from planloom.storage.listings import StoredRun
from planloom.storage.postgres import Postgres
from planloom.storage.sqlite import Sqlite


@dataclass(frozen=True)
class Moment:
    """One entry of a timeline."""

    kind: Literal["user", "model", "call", "result", "error", "note"]
    title: str
    text: str


def stored_state(db: Postgres | Sqlite, thread_id: str, ns: str = "") -> dict[str, Any]:
    """The latest state at this place in the thread. Empty if its checkpoints are kept elsewhere."""
    saver = saver_for(db)
    saved = saver.get_tuple(pregel.checkpoint_at({"thread_id": thread_id}, ns))
    if saved is None:
        return {}
    state = pregel.channel_values(_channels(), saver, saved)
    for written in pregel.pending_values(saved, "results"):  # steps that finished while others wait
        state["results"] = state.get("results", {}) | written
    state["messages"] = [
        *state["messages"],
        *(m for ms in pregel.pending_values(saved, "messages") for m in ms),
    ]
    return state


def timeline(state: dict[str, Any]) -> list[Moment]:
    moments = [moment for message in state.get("messages", ()) for moment in _moments(message)]
    closing = [moments.pop()] if moments and state.get("outcome") and moments[-1].kind == "model" else []
    for result in state.get("results", {}).values():
        step = result["step"]
        moments.append(
            Moment("call", step.get("tool", step["id"]), as_text(step.get("args") or step.get("goal", {})))
        )
        moments.append(Moment("result" if result["ok"] else "error", step["id"], result_text(result)))
    for number, attempt in enumerate(state.get("attempts", ()), 1):
        text = f"{as_text(attempt['answer'])}\n\n{attempt['feedback']}".strip()
        moments.append(Moment("result" if attempt["passed"] else "error", f"attempt {number}", text))
    moments += (Moment("note", "lesson", lesson) for lesson in state.get("lessons", ()))
    for given in state.get("contributions", {}).values():
        text = given["reason"] if given["answer"] is None else as_text(given["answer"])
        moments.append(Moment("result" if given["status"] == "completed" else "error", given["agent"], text))
    return moments + closing


def _moments(message: AnyMessage) -> list[Moment]:
    if isinstance(message, ToolMessage):
        return [Moment("error" if message.status == "error" else "result", message.name or "", message.text)]
    if not isinstance(message, AIMessage):
        return [Moment("note" if note_kind(message) else "user", "", message.text)]
    calls = [Moment("call", call["name"], as_text(call["args"])) for call in message.tool_calls]
    return [Moment("model", "", message.text), *calls] if message.text else calls


@functools.cache
def _channels() -> dict[str, Any]:
    schemas = (PlanState, TreeState, ReflexionState, TeamState)
    return {name: channel for schema in schemas for name, channel in StateGraph(schema).channels.items()}


def last_run(db: Postgres | Sqlite, thread_id: str) -> tuple[StoredRun, dict[str, Any]]:
    """The thread's latest run, and its state."""
    if not (found := listings.runs(db, checked_thread_id(thread_id), None, 1)):
        raise UnknownThreadError(f"There is no thread {thread_id!r} in {db.label}.")
    row = runs.latest(db, thread_id)
    return found[0], stored_state(db, thread_id, row.ns if row else "")

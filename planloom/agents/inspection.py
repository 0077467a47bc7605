"""What a stored run did, read without its agent's code."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Literal

from langchain_core.messages import AIMessage, AnyMessage
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.graph import StateGraph

from planloom.errors import UnknownThreadError
from planloom.plumbing import pregel
from planloom.plumbing.data import as_text
from planloom.runtime.lifecycle.inputs import checked_thread_id
from planloom.runtime.lifecycle.saving import Saved
from planloom.state.agent import RESERVED_CHANNELS, delta_channel
from planloom.state.plan import PlanState
from planloom.state.reflexion import ReflexionState
from planloom.state.tape import Entry, Recording
from planloom.state.team import TeamState
from planloom.state.tree import TreeState
from planloom.storage import listings, runs
from planloom.storage.checkpoints import OwnSaver
from planloom.storage.connect import reader_for
from planloom.storage.listings import StoredRun
from planloom.storage.sqlite.database import Sqlite

if TYPE_CHECKING:
    from planloom.storage.postgres.database import Postgres


@dataclass(frozen=True)
class TimelineEntry:
    """One entry of a timeline."""

    kind: Literal["user", "model", "call", "result", "error", "note"]
    title: str
    text: str


def stored_state(
    db: "Postgres | Sqlite", thread_id: str, ns: str = "", checkpoint_id: str | None = None
) -> dict[str, Any]:
    """The state at this place in the thread, by default the latest. Empty if it is kept elsewhere."""
    reader = reader_for(db)
    if not (point := reader.get_tuple(pregel.checkpoint_at({"thread_id": thread_id}, ns, checkpoint_id))):
        return {}
    if (saved := Saved(point)).channels is RESERVED_CHANNELS:
        return {"messages": _messages_of_a_graph(reader, point), "run": saved.run}
    state = pregel.channel_values(_channels(), reader, point)
    for written in pregel.pending_values(point, "results"):  # steps that finished while others wait
        state["results"] = state.get("results", {}) | written
    pending = (message for written in pregel.pending_values(point, "messages") for message in written)
    state["messages"] = [*state["messages"], *pending]
    return state


def _messages_of_a_graph(reader: OwnSaver, point: CheckpointTuple) -> list[AnyMessage]:
    """Its keys are the user's, so even this one may hold something else."""
    try:
        channels = {"messages": delta_channel("messages", "messages")}
        saved = pregel.channel_values(channels, reader, point)["messages"]
        return pregel.merge_messages(saved, pregel.pending_values(point, "messages"))
    except (ValueError, TypeError, NotImplementedError, KeyError):
        return []


@functools.cache
def _channels() -> dict[str, Any]:
    schemas = (PlanState, TreeState, ReflexionState, TeamState)
    return {name: channel for schema in schemas for name, channel in StateGraph(schema).channels.items()}


def last_run(db: "Postgres | Sqlite", thread_id: str) -> tuple[StoredRun, dict[str, Any]]:
    """The thread's latest run, and its state."""
    if not (found := listings.runs(db, checked_thread_id(thread_id), None, 1)):
        raise UnknownThreadError(f"There is no thread {thread_id!r} in {db.label}.")
    row = runs.latest(db, thread_id)
    return found[0], stored_state(db, thread_id, row.ns if row else "")


def recorded_timeline(recording: Recording) -> Iterator[TimelineEntry]:
    """Every model call, numbered as a step, with the tool calls and decisions between them."""
    step = 0
    for entry in recording.entries:
        within = f"{entry['agent']}: " if "agent" in entry else ""
        got, asked = entry.get("got"), entry["asked"]
        if entry["kind"] == "model":
            step += 1
            yield TimelineEntry("model", f"step {step}, {within}{entry['name']}", _said(entry))
        elif entry["kind"] == "tool" and got:
            title = f"{within}{entry['name']} {asked['args']}"
            yield TimelineEntry("result" if got["ok"] else "error", title, as_text(got["value"]))
        elif entry["kind"] == "request":
            decided = f"{got['type']} {got.get('message', '')}".strip() if got else "undecided"
            yield TimelineEntry("note", f"{within}{entry['name']} of {asked['tool']}", decided)


def _said(entry: Entry) -> str:
    if "error" in entry["got"]:
        return str(entry["got"]["error"])
    reply = AIMessage(**entry["got"]["reply"])
    calls = (f"{call['name']} {as_text(call['args'])}" for call in reply.tool_calls)
    return "\n".join([reply.text, *calls]).strip()

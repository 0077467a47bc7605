"""Forking a run: the start of its recording is played on a new thread, which then goes on for real."""

from typing import Any

from langchain_core.messages import HumanMessage, messages_from_dict
from langgraph.checkpoint.base import empty_checkpoint

from planloom.errors import InputError
from planloom.plumbing import pregel
from planloom.runtime import guards
from planloom.runtime.calls.direct import play_direct_calls
from planloom.runtime.config import AgentConfig
from planloom.runtime.lifecycle import inputs
from planloom.runtime.lifecycle.saving import RunSaver, Saver
from planloom.state.tape import EDITION, Entry, Recording, place_of
from planloom.storage.checkpoints import StrictSerializer


class Prefix:
    """Plays what happened before one step, whatever the prompts now say."""

    def __init__(self, recording: Recording, step: int) -> None:
        steps = [n for n, entry in enumerate(recording.entries) if entry["kind"] == "model"]
        if not (isinstance(step, int) and 1 <= step <= len(steps) + 1):
            raise InputError(f"That run took {len(steps)} step(s), so step= must be 1 to {len(steps) + 1}.")
        before = recording.entries[: steps[step - 1]] if step <= len(steps) else recording.entries
        # What is not played is done for real, and an old decision must not clear that.
        ran = [entry for entry in before if entry["asked"].get("outcome") == "ran"]
        self._entries = {
            place_of(entry): entry
            for entry in before
            if not _is_a_mishap(entry)
            and (not _clears_a_call(entry) or any(_is_about(entry, call) for call in ran))
        }
        self.has_old_review = any(
            e["kind"] == "request" and e["name"] in ("plan_review", "interrupt") and "got" in e
            for e in before
        )
        self.edition, self.prompts = EDITION, dict[str, str]()  # what it does for real, it does as today
        self.start = recording.start.state
        self.forked_from = [*recording.start.forked_from, recording.thread_id]

    def peek(self, entry: Entry) -> Entry | None:
        return self._entries.get(place_of(entry))

    def take(self, entry: Entry, texts: dict[str, str]) -> Entry | None:
        recorded = self._entries.get(place_of(entry))
        if recorded and _call(recorded) == _call(entry):
            return recorded
        if recorded:  # the fork has taken another course, so the old replies no longer fit
            self._entries = {place: kept for place, kept in self._entries.items() if kept["kind"] != "model"}
        return None


async def starting_input(
    config: AgentConfig, recording: Recording, saver: Saver, thread_id: str, new_task: str | None
) -> Any:
    """The recorded run's input, or one with another task.

    A user's graph has its earlier state put in place too.
    """
    start, given = recording.start, None if new_task is None else inputs.as_input(new_task, config.graph)
    play_direct_calls()
    vault = await guards.open_vault(config, config.db, thread_id) if given and config.db else None
    if config.graph.is_pattern:
        messages: list[Any] = messages_from_dict(start.messages)
        for task in await guards.screen_messages(config, inputs.read_messages(given), vault) if given else ():
            asked = max((n for n, message in enumerate(messages) if message.type == "human"), default=-1)
            messages[asked] = HumanMessage(task.content, id=messages[asked].id)
        return {"messages": messages}
    serde = StrictSerializer(config.graph.types)
    if start.state:
        values = {name: serde.unpack(value) for name, value in start.state.items()}
        values |= {name: pregel.DeltaSnapshot(values[name]) for name in config.graph.deltas if name in values}
        versions = {name: saver.get_next_version(None, None) for name in values}
        checkpoint = empty_checkpoint() | {"channel_values": values, "channel_versions": versions}
        at = pregel.checkpoint_at({"thread_id": thread_id}, "")
        await RunSaver(saver).aput(at, checkpoint, {"source": "update", "step": -1, "parents": {}}, versions)
    return (await inputs.screened_input(config, given, vault))[0] if given else serde.unpack(start.input)


def _call(entry: Entry) -> list[str | None]:
    """What makes it the same call, whatever has become of its prompt or its tool's rules."""
    return [entry["name"], *map(entry["asked"].get, ("args", "outcome", "call"))]


def _clears_a_call(entry: Entry) -> bool:
    if (entry["kind"], entry["name"]) == ("request", "tool_approval"):
        return "got" in entry and entry["got"]["type"] in ("approve", "edit")
    if entry["kind"] == "fact" and entry["name"] in ("check", "early check", "placeholders"):
        return not entry["got"]
    return (entry["kind"], entry["name"]) == ("fact", "repeats")


def _is_about(entry: Entry, call: Entry) -> bool:
    """Middleware asks for its approvals in an earlier task than the one that makes the call."""
    if entry["at"] == call["at"]:
        return entry["nth"] == call["nth"]
    asked = entry["asked"]
    if asked.get("asked_by") != "the graph":
        return False
    return asked["tool"] == call["name"] and asked["args"] == call["asked"]["args"]


def _is_a_mishap(entry: Entry) -> bool:
    if entry["kind"] == "model":
        return "error" in entry["got"]
    return (entry["kind"], entry["name"]) == ("request", "unknown_outcome")

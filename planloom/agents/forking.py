"""Forking a run: the start of its recording is played on a new thread, which then goes on for real."""

from typing import Any

from langchain_core.messages import BaseMessage, HumanMessage, messages_from_dict

from planloom.errors import InputError
from planloom.state.tape import Entry, Recording, place_of


class Prefix:
    """Plays what happened before one step, whatever the prompts now say."""

    def __init__(self, recording: Recording, step: int) -> None:
        steps = [n for n, entry in enumerate(recording.entries) if entry["kind"] == "model"]
        if not (isinstance(step, int) and 1 <= step <= len(steps) + 1):
            raise InputError(f"That run took {len(steps)} step(s), so step= must be 1 to {len(steps) + 1}.")
        before = recording.entries[: steps[step - 1]] if step <= len(steps) else recording.entries
        # What is not played is done for real, and an old decision must not clear that.
        ran = {(entry["at"], entry["nth"]) for entry in before if entry["asked"].get("outcome") == "ran"}
        self._entries = {
            place_of(entry): entry
            for entry in before
            if not _is_a_mishap(entry) and (not _clears_a_call(entry) or (entry["at"], entry["nth"]) in ran)
        }
        self.has_old_review = any(
            (e["kind"], e["name"]) == ("request", "plan_review") and "got" in e for e in before
        )
        self.start = recording.start.state
        self.forked_from = [*recording.start.forked_from, recording.thread_id]

    def take(self, entry: Entry, texts: dict[str, str]) -> Entry | None:
        recorded = self._entries.get(place_of(entry))
        if recorded and _call(recorded) == _call(entry):
            return recorded
        if recorded:  # the fork has taken another course, so the old replies no longer fit
            self._entries = {place: kept for place, kept in self._entries.items() if kept["kind"] != "model"}
        return None


def starting_messages(recording: Recording, new_task: BaseMessage | None = None) -> list[BaseMessage]:
    messages: list[Any] = messages_from_dict(recording.start.messages)
    if new_task:
        asked = max((n for n, message in enumerate(messages) if message.type == "human"), default=-1)
        messages[asked] = HumanMessage(new_task.content, id=messages[asked].id)
    return messages


def _call(entry: Entry) -> list[str | None]:
    """What makes it the same call, whatever has become of its prompt or its tool's rules."""
    return [entry["name"], *map(entry["asked"].get, ("args", "outcome", "call"))]


def _clears_a_call(entry: Entry) -> bool:
    if (entry["kind"], entry["name"]) == ("request", "tool_approval"):
        return "got" in entry and entry["got"]["type"] in ("approve", "edit")
    return (entry["kind"], entry["name"]) == ("fact", "repeats")


def _is_a_mishap(entry: Entry) -> bool:
    if entry["kind"] == "model":
        return "error" in entry["got"]
    return (entry["kind"], entry["name"]) == ("request", "unknown_outcome")

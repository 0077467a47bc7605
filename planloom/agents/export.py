"""Making a stored run into a recording that stands alone, with no need of the agent's code."""

import json
from collections import defaultdict
from functools import cached_property
from typing import TYPE_CHECKING, Any

from langchain_core.messages import ToolMessage, messages_to_dict
from langgraph.checkpoint.base import CheckpointTuple
from langgraph.graph import START

from planloom.agents.inspection import last_run
from planloom.errors import IncompatibleThreadError
from planloom.plumbing import pregel
from planloom.plumbing.data import digest, plain
from planloom.runtime.approvals import inbox
from planloom.runtime.lifecycle.inputs import CALLER_KEYS
from planloom.state.agent import RESERVED_CHANNELS, delta_channel
from planloom.state.placeholders import concealed, with_what_was_said
from planloom.state.tape import Ending, Entry, Recording, Start, place_of
from planloom.storage import placeholders, results, tapes, waits
from planloom.storage.connect import reader_for
from planloom.storage.sqlite.database import Sqlite

if TYPE_CHECKING:
    from planloom.storage.postgres.database import Postgres

# The channels that a new run does not reset, besides the messages.
_CARRIED = ("summary", "exposure", "stored_aside", "owner")


def recording_of(db: "Postgres | Sqlite", thread_id: str) -> Recording:
    """The thread's last run."""
    run, state = last_run(db, thread_id)
    lines = tapes.read(db, thread_id, run.id)
    openings = [line["opened"] for line in lines if "opened" in line]
    if not (openings and "head" in openings[0] and (state.get("run") or {}).get("id") == run.id):
        raise IncompatibleThreadError(
            f"The last run on thread {thread_id!r} has not begun, or its checkpoints are not in {db.label}. "
            "An agent's own checkpointer, or that of a graph which it is a node of, must be the one from db=."
        )
    if any(opening.get("rewound") for opening in openings):
        raise IncompatibleThreadError(
            f"The last run on thread {thread_id!r} was rewound, so it has no one course to export."
        )
    saved = list(reader_for(db).list({"configurable": {"thread_id": thread_id}}))
    head = next((point for point in saved if point.checkpoint["id"] == openings[0]["head"]), None)
    began = (
        _start_of_a_graph(db, head, openings[0])
        if "input" in openings[0]
        else _start_of_a_pattern(state, head, openings[0])
    )
    start = Start(
        **began,
        caller={key: state["run"][key] for key in CALLER_KEYS},
        forked_from=state["run"]["forked_from"],
    )
    return Recording(
        thread_id=thread_id,
        agent=run.agent,
        pattern=run.pattern,
        start=start,
        budgets=[opening["budget"] for opening in openings if "budget" in opening],
        limits=run.budget,
        texts={short: text for line in lines for short, text in line.get("texts", {}).items()},
        edition=openings[0].get("edition", 1),
        prompts={role: text for line in lines for role, text in line.get("prompts", {}).items()},
        entries=_Entries(db, thread_id, run.id, saved).of(lines),
        ending=Ending(status=run.status, reason=run.reason, answer=run.answer),
    )


def _start_of_a_pattern(
    state: dict[str, Any], head: CheckpointTuple | None, opening: dict[str, Any]
) -> dict[str, Any]:
    values = head.checkpoint["channel_values"] if head else {}
    carried = {key: value for key, value in values.items() if key in _CARRIED}
    ids = [message.id for message in state["messages"]]
    if opening["last_message"] not in ids:
        raise IncompatibleThreadError("The run's task has been removed from its thread's messages.")
    messages = plain(messages_to_dict(state["messages"][: ids.index(opening["last_message"]) + 1]))
    return {"messages": messages, "state": carried | opening.get("state", {})}


def _start_of_a_graph(
    db: "Postgres | Sqlite", head: CheckpointTuple | None, opening: dict[str, Any]
) -> dict[str, Any]:
    reader, values = reader_for(db), dict[str, Any]()
    if head:
        deltas = {name: delta_channel(name, kind) for name, kind in opening["deltas"].items()}
        values = head.checkpoint["channel_values"] | pregel.channel_values(deltas, reader, head)
    left_behind = (START, RESERVED_CHANNELS.run, RESERVED_CHANNELS.outcome)
    kept = {
        name: value for name, value in values.items() if not (pregel.is_routing(name) or name in left_behind)
    }
    return {
        "messages": [],
        "input": opening["input"],
        "state": {name: reader.serde.pack(value) for name, value in kept.items()},
    }


def as_json(recording: Recording) -> str:
    """ASCII, so that no editor, shell or terminal can change it or act on it."""
    return json.dumps(recording.model_dump(), indent=1) + "\n"


class _Entries:
    """The tape points to what is stored elsewhere: messages, large results, decisions and waits."""

    def __init__(
        self, db: "Postgres | Sqlite", thread_id: str, run_id: str, saved: list[CheckpointTuple]
    ) -> None:
        self.db, self.thread_id, self.waits = db, thread_id, waits.of_run(db, thread_id, run_id)
        self.shown: defaultdict[str | None, list[str]] = defaultdict(list)
        for written in (value for point in saved for value in pregel.pending_values(point, "messages")):
            for message in written if isinstance(written, list) else ():
                if isinstance(message, ToolMessage):
                    self.shown[message.id].append(message.text)

    def of(self, lines: list[Any]) -> list[Entry]:
        latest: dict[object, Any] = {}
        for line in lines:
            if "at" in line:
                if "wait" not in line:  # each restart passes it again, but it belongs where it first came
                    latest.pop(place_of(line), None)
                latest[place_of(line)] = line
        return [entry for line in latest.values() if (entry := self._whole(line))]

    @cached_property
    def _hidden(self) -> dict[str, str]:
        """An approver was shown these values, and may have typed them."""
        return placeholders.values_of(self.db, self.thread_id)

    def _whole(self, timed: Any) -> Any:
        line = {key: part for key, part in timed.items() if key not in ("ms", "result")}  # the timeline's
        if "request" in line:
            stored = inbox.find(self.db, line.pop("request"))
            if not (decision := stored and stored.decision):
                return line
            got = decision.model_dump(exclude_none=True, exclude={"request", "version"})
            return line | {"got": with_what_was_said(got, lambda said: concealed(said, self._hidden))}
        if "wait" in line:
            wait = self.waits[line.pop("wait")]
            return line | {"got": {"status": wait.status, "value": wait.value}} if wait.has_ended else line
        if line["kind"] != "tool":
            return line
        result = line["got"]
        if "shown_as" in result:
            message_id, length, check, is_json = result.pop("shown_as")
            texts = (text[:length] for text in self.shown[message_id])
            if (text := next((text for text in texts if digest(text)[:4] == check), None)) is None:
                return None  # the run died before the result was saved
            result["value"] = json.loads(text) if is_json else text
        if "aside" in result:
            result["whole"] = results.get(self.db, self.thread_id, result["aside"], True)
        return line

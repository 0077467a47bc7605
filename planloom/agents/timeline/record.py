"""All that is stored of one run."""

import json
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias, cast

from langchain_core.messages import BaseMessage

from planloom.agents.inspection import stored_state
from planloom.plumbing import pregel
from planloom.plumbing.data import digest
from planloom.runtime.approvals import inbox
from planloom.runtime.approvals.requests import StoredRequest
from planloom.runtime.lifecycle.inputs import messages_in
from planloom.state.messages import Result, result_text
from planloom.state.plan import Step, StepResult
from planloom.storage import ledger, results, runs, tapes, waits, writes
from planloom.storage.connect import reader_for
from planloom.storage.database import Row
from planloom.storage.postgres.database import Postgres
from planloom.storage.sqlite.database import Sqlite
from planloom.storage.waits import Wait
from planloom.storage.writes import Write

Line: TypeAlias = dict[str, Any]

_MOST_AUDIT_ENTRIES = 100_000
# A user's graph may well have a "plan" of its own.
_WRITTEN_BY_OUR_PLANNER = {"plan", "plan_id", "earlier_plan", "round", "replans", "faults", "drafts"}


@dataclass
class PlanRound:
    """One plan of a run, and how its steps went. `steps` has any edit by its reviewer."""

    number: int
    drafted: list[Step]
    steps: list[Step]
    is_a_childs: bool
    results: dict[str, StepResult] = field(default_factory=dict)
    kept: dict[str, StepResult] = field(default_factory=dict)  # finished under an earlier plan


@dataclass(frozen=True)
class Record:
    """Each part is read when it is first asked for, and once."""

    db: Postgres | Sqlite
    thread_id: str
    run_id: str

    @cached_property
    def lines(self) -> list[Line]:
        return tapes.read(self.db, self.thread_id, self.run_id)

    @cached_property
    def row(self) -> runs.RunRow | None:
        return runs.find(self.db, self.thread_id, self.run_id)

    @cached_property
    def ledger(self) -> list[ledger.Entry]:
        return ledger.of_run(self.db, self.thread_id, self.run_id)

    @cached_property
    def requests(self) -> dict[str, StoredRequest]:
        return inbox.current(self.db, self.thread_id, self.run_id)

    @cached_property
    def waits(self) -> dict[str, Wait]:
        return waits.of_run(self.db, self.thread_id, self.run_id)

    @cached_property
    def open_waits(self) -> list[Wait]:
        return waits.still_open(self.db, self.thread_id, self.run_id) if self.waits else []

    @cached_property
    def audit(self) -> list[Row]:
        """Of its own requests and writes, and of the thread as a whole."""
        own = {"", *self.requests, *(entry.request_id for entry in self.ledger)}
        trail = inbox.audit_trail(self.db, self.thread_id, None, _MOST_AUDIT_ENTRIES)
        return [entry for entry in trail if entry["request_id"] in own]

    @cached_property
    def under_way(self) -> set[str]:
        """The ids of the writes and undos that a live process is making."""
        given_up = {entry.id for entry in self.ledger if entry.request_id in self.requests}
        return ledger.being_attempted(self.db, self.thread_id, self.run_id) - given_up

    @cached_property
    def writes(self) -> list[Write]:
        """To state, by its own tasks and its children's."""
        first, end = self._bounds
        return writes.between(self.db, self.thread_id, self.ns, first, end) if first else []

    @property
    def ns(self) -> str:
        return self.row.ns if self.row else ""

    @cached_property
    def opening_state(self) -> dict[str, Any]:
        """With its input in it."""
        first, _ = self._bounds
        return stored_state(self.db, self.thread_id, self.ns, first) if first else {}

    @cached_property
    def last_state(self) -> dict[str, Any]:
        """As the run left it, whatever later runs have done."""
        first, end = self._bounds
        if not (first and end):
            return stored_state(self.db, self.thread_id, self.ns) if first else {}
        graph, next_run = (
            pregel.checkpoint_at({"thread_id": self.thread_id}, self.ns, at) for at in (None, end)
        )
        [last] = reader_for(self.db).list(graph, before=next_run, limit=1)
        return stored_state(self.db, self.thread_id, self.ns, last.checkpoint["id"])

    @cached_property
    def task(self) -> str:
        """Whole, as its row does not keep it."""
        values = (write.value for write in self.writes if write.channel in writes.RUN_CHANNELS)
        return next(
            (run["task"] for run in values if isinstance(run, dict) and run.get("id") == self.run_id), ""
        )

    @cached_property
    def plans(self) -> list[PlanRound]:
        """In the order in which they were made."""
        plans, latest = list[PlanRound](), dict[str, PlanRound]()
        for task in self.by_task.values():
            written, before = {write.channel: write for write in task}, latest.get(ns := task[0].ns)
            if written.keys() >= _WRITTEN_BY_OUR_PLANNER and (steps := written["plan"].value):
                latest[ns] = plan = PlanRound(written["round"].value, steps, steps, ns != self.ns)
                earlier = before.kept | before.results if before and plan.number > 1 else {}
                plan.kept = {step_id: result for step_id, result in earlier.items() if result["ok"]}
                plans.append(plan)
            elif "run" in written:  # the input, which only resets the channels
                continue
            elif before and "plan" in written:
                before.steps = written["plan"].value
            elif before and "results" in written:
                before.results |= {i: r for i, r in written["results"].value.items() if "@" not in i}
        return plans

    @cached_property
    def by_task(self) -> dict[str, list[Write]]:
        tasks = defaultdict[str, list[Write]](list)
        for write in self.writes:
            tasks[write.task_id].append(write)
        return dict(tasks)

    def messages_written(self) -> Iterator[list[BaseMessage]]:
        return (messages_in({"messages": w.value}) for w in self.writes if w.channel == "messages")

    def text_of(self, got: dict[str, Any]) -> str | None:
        """A tool's whole result, to which the tape may only point. None if that was never saved."""
        if "aside" in got and (whole := results.get(self.db, self.thread_id, got["aside"])) is not None:
            return str(whole)
        if "shown_as" in got:
            message_id, length, check, is_json = got["shown_as"]
            texts = (text[:length] for text in self._tool_messages[message_id])
            if (text := next((text for text in texts if digest(text)[:4] == check), None)) is None:
                return None
            got = got | {"value": json.loads(text) if is_json else text}
        return result_text(cast(Result, got))

    @cached_property
    def _tool_messages(self) -> defaultdict[str | None, list[str]]:
        texts = defaultdict[str | None, list[str]](list)
        for message in (m for written in self.messages_written() for m in written if m.type == "tool"):
            texts[message.id].append(message.text)
        return texts

    @cached_property
    def _bounds(self) -> tuple[str | None, str | None]:
        return writes.bounds_of_run(self.db, self.thread_id, self.ns, self.run_id)

"""What a caller at the door may do with a thread as it stands: start a run, or carry one on."""

from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import BaseMessage
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import Command

from planloom.agents import inputs, resuming
from planloom.agents.saved import Saved
from planloom.errors import ThreadBusyError, ThreadWaitingError, UnknownThreadError
from planloom.harness.meter import Meter
from planloom.harness.scope import Errand
from planloom.harness.screening import screen_messages
from planloom.harness.setup import Harness
from planloom.state.agent import Outcome, RunInfo
from planloom.state.budget import Limits
from planloom.state.exposure import Exposure, merged
from planloom.state.tickets import Ticket
from planloom.storage import ledger, queue, requests, runs
from planloom.storage.leases import Lease

_WHERE_TO_LOOK = "Check the id and db=. If the agent is a node of your graph, call graph.invoke(None, config)"


@dataclass(frozen=True, kw_only=True)
class Admitted:
    run: RunInfo
    input: Any
    limits: Limits
    spent: runs.Spent
    tickets: dict[str, Ticket]
    is_resuming: bool
    decided: int = 0
    opening: dict[str, Any]  # what the tape must know of this entry to the run
    head: Saved | None = None
    exposure: Exposure = field(default_factory=dict)
    cancelled: bool = False
    outcome: Outcome | None = None  # set if the run has ended already


@dataclass(frozen=True)
class Admission:
    harness: Harness
    lease: Lease
    saver: BaseCheckpointSaver[Any] | None
    conf: dict[str, Any]
    errand: Errand

    async def start(self, messages: list[BaseMessage], base: Saved | None, *, is_rewind: bool) -> Admitted:
        """`base` is the checkpoint to follow on from: the latest, unless the caller is rewinding."""
        harness, playback = self.harness, self.errand.playback
        if not (self.errand.run_id or playback):  # those were screened before they were stored
            messages = await screen_messages(harness, messages)
        run = inputs.new_run(harness, messages, self.conf, None)
        if self.errand.run_id:
            run["id"] = self.errand.run_id
            await self.lease.db.call(self._require_still_queued, run["id"])
        if base:
            run["first_step"] = base.point.metadata["step"] + 1
        if base and base.run:
            run["forked_from"] = base.run["forked_from"]
            if not (base.outcome or is_rewind):
                await self.lease.db.call(self._require_at_rest, base, base.run)
                run["replaces"] = [*base.run["replaces"], base.run["id"]]
        if playback:
            run["forked_from"], run["has_old_review"] = playback.forked_from, playback.has_old_review
        elif harness.memory:
            messages = inputs.with_recalled(messages, await harness.memory.at_start(run["task"], run))
        state = inputs.starting_state(harness, run, messages)
        carried = playback.start if playback else {}
        exposure = merged([carried.get("exposure"), state.get("exposure")])
        opening = {"head": base and base.id, "last_message": messages[-1].id, "budget": self.errand.limits}
        return Admitted(
            run=run,
            input=carried | state | ({"exposure": exposure} if exposure else {}),
            exposure=exposure,
            limits=harness.limits | self.errand.limits,
            spent={},
            tickets={},
            is_resuming=False,
            opening=opening | ({"state": carried} if carried else {}),
        )

    async def resume(self, given: Any, saved: Saved | None, *, is_nested: bool, is_rewind: bool) -> Admitted:
        db, thread_id = self.lease.db, self.lease.thread_id
        if not (saved and saved.run):
            hint = _WHERE_TO_LOOK if self.saver else "Nothing is saved: build the agent with db="
            raise UnknownThreadError(f"There is no run on thread {thread_id!r} to resume. {hint}.")
        run, outcome = saved.run, saved.outcome
        if not (is_nested or is_rewind):
            await db.call(self._require_no_lost_start, run)
        row = await db.call(runs.find, db, thread_id, run["id"])
        limits = (row.limits if row else self.harness.limits) | self.errand.limits
        spent = row.spent if row else {"": outcome["usage"]} if outcome else {}
        goes_on = self._may_go_on(outcome, limits, spent)
        if goes_on or not outcome:
            saved.require_same_shape(self.harness, thread_id)

        tickets = await db.call(requests.current, db, thread_id, run["id"])
        if is_nested and self.saver:
            answers = await resuming.from_parent(self.conf, self.saver, tickets, saved.interrupts)
        elif isinstance(given, Command):
            answers = resuming.address(given.resume, tickets, saved.interrupts)
        else:
            answers = {}
        if answers:
            await db.call(resuming.record, db, self.harness, answers, tickets, saved.interrupts)
            row = await db.call(runs.find, db, thread_id, run["id"])
            tickets = await db.call(requests.current, db, thread_id, run["id"])
        return Admitted(
            run=run,
            input=inputs.continuing_state(run)
            if goes_on
            else Command(resume=_for_the_graph(answers, tickets))
            if answers
            else None,
            limits=limits,
            spent=spent,
            tickets=tickets,
            is_resuming=not goes_on,
            opening={"rewound": True} if is_rewind else {"budget": self.errand.limits} if goes_on else {},
            decided=row.decided if row else 0,
            cancelled=bool(row and row.cancelled),
            outcome=None if goes_on else outcome,
        )

    def _may_go_on(self, outcome: Outcome | None, limits: Limits, spent: runs.Spent) -> bool:
        has_more = (
            bool(self.errand.limits or any(member.daily for member in self.harness.family()))
            and not Meter(limits, spent.get("")).exhausted()
        )
        return has_more and outcome is not None and outcome["status"] == "budget"

    def _require_at_rest(self, head: Saved, run: RunInfo) -> None:
        """A new message replaces a run that merely failed, but never drops a request or an action."""
        db, thread_id = self.lease.db, self.lease.thread_id
        if (row := runs.find(db, thread_id, run["id"])) and row.cancelled:
            return
        tickets = requests.current(db, thread_id, run["id"])
        if pending := [f"{t.request.name} ({i})" for i, t in tickets.items() if t.status == "pending"]:
            state = f"is waiting for a decision on {', '.join(pending)}. Decide and resume"
        elif head.interrupts:
            state = "is paused. Resume it"
        elif any(entry.checkpoint_id == head.id for entry in ledger.of_run(db, thread_id, run["id"])):
            state = "stopped in the middle of an action. Resume it"
        else:
            return
        raise ThreadWaitingError(
            f"Thread {thread_id!r} {state}, or cancel it, before you send a new message."
        )

    def _require_still_queued(self, run_id: str) -> None:
        """The worker read the message before it had the thread."""
        row = runs.find(self.lease.db, self.lease.thread_id, run_id)
        has_run = row and (row.has_begun or row.status not in ("running", "failed"))
        if has_run or not queue.is_queued(self.lease.db, run_id):
            raise ThreadBusyError(f"Queued run {run_id} has been started elsewhere, or cancelled.")

    def _require_no_lost_start(self, run: RunInfo) -> None:
        db, thread_id = self.lease.db, self.lease.thread_id
        latest = runs.latest(db, thread_id)
        if (
            latest
            and latest.id != run["id"]
            and latest.status in ("running", "failed")
            and not latest.has_begun
        ):
            runs.replace_others(self.lease, run["id"])
            raise UnknownThreadError(
                f"The last message to thread {thread_id!r} was never saved, and nothing ran. Send it again."
            )


def _for_the_graph(answers: dict[str, Any], tickets: dict[str, Ticket]) -> dict[str, Any]:
    """Nodes read our decisions from their rows. Only the answers to a tool's own interrupts travel on."""
    return {key: "decided" if key in tickets else answer for key, answer in answers.items()}

"""One person's thread: what a client may add to it, and the events that it is sent."""

from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeAlias

from ag_ui import core as ui
from langchain_core.messages import AnyMessage, HumanMessage

from planloom.agents.agent import Agent
from planloom.agents.conversation import conversation_on
from planloom.agents.following import events_of_run, new_events
from planloom.errors import UnknownThreadError
from planloom.plumbing.data import digest
from planloom.plumbing.threads import in_thread
from planloom.runtime.approvals import inbox
from planloom.runtime.approvals.requests import StoredRequest
from planloom.state.messages import STEERED
from planloom.storage import following, owners, queue, runs, waits
from planloom.storage.following import Reader, StoredEvent
from planloom.storage.owners import Caller, View
from planloom.storage.postgres.database import Postgres
from planloom.storage.sqlite.database import Sqlite
from planloom.web.agui.interrupts import Interrupts, Refusal
from planloom.web.agui.messages import answers_only, as_shown, unanswered
from planloom.web.agui.signin import Person
from planloom.web.agui.transcript import Transcript

# The events that one of ours becomes, and its seq.
Batch: TypeAlias = tuple[Sequence[ui.BaseEvent], int | None]

FAILED = "Something went wrong on our side. Please try again."
_LONGEST_ID = 200


@dataclass(frozen=True)
class Place:
    """Where a stream starts."""

    run_ids: Sequence[str]
    after: int = -1  # the events up to this one are sent as a snapshot
    needs_snapshot: bool = True


@dataclass(frozen=True)
class Conversation:
    agent: Agent[Any]
    db: Postgres | Sqlite
    interrupts: Interrupts
    person: Person
    thread_id: str

    def admit(self, *, may_start: bool) -> None:
        """Unlike the agent's own methods, it refuses a thread that has no owner, or is another agent's."""
        db, person, config = self.db, self.person, self.agent.agent_config
        is_shared = config.private_to == "tenant" and person.tenant is not None
        claim = person.caller.as_owner("tenant" if is_shared else "user")
        owners.admit(db, self.thread_id, person.caller, claim if may_start else None)
        View(Caller.of(person.tenant, None) if is_shared else person.caller).require(db, self.thread_id)
        if runs.latest(db, self.thread_id) and not runs.latest(db, self.thread_id, config.name):
            raise owners.not_yours(self.thread_id)

    def take(self, given: ui.RunAgentInput, after: int | None) -> Place:
        """Record what is new in a client's input. With nothing new, the client is reconnecting."""
        said, requests = unanswered(given.messages), self._requests()
        # The same in every process, so that a message which is sent twice runs once.
        run_id = digest(self.thread_id, said.id, said.content) if said else ""
        said = said and self._if_new(said, run_id)
        decisions = self.interrupts.decisions(given.resume or (), requests, self.person.name)
        if said and any(each.status == "pending" and id not in decisions for id, each in requests.items()):
            raise Refusal(
                "interrupted", "This conversation waits for a decision. Settle or cancel that first."
            )
        if said and self._is_asleep():
            raise Refusal(
                "waiting", "The assistant is waiting to go on with your last message. Try again later."
            )
        following.follow(self.db, self.thread_id)  # now, so that the first words are streamed too
        if decisions:
            after = following.last_seq(self.db, self.thread_id)
            self.interrupts.record(decisions)
        if not said:
            return self.rejoin(after)
        user, tenant = self.person.user, self.person.tenant
        self.agent._queue({"messages": [said]}, self.thread_id, user=user, tenant=tenant, run_id=run_id)
        return self.rejoin(after) if given.resume else Place([run_id], needs_snapshot=False)

    def rejoin(self, after: int | None) -> Place:
        if after is not None:
            return Place(self._runs_since(after), after)
        run_ids, latest = self._runs_since(0), runs.latest(self.db, self.thread_id)
        return Place(run_ids[run_ids.index(latest.id) :] if latest and latest.id in run_ids else run_ids)

    async def events(self, place: Place, stream_id: str) -> AsyncGenerator[Batch, None]:
        """All that follows RUN_STARTED. `stream_id` is what the protocol calls the run's id."""
        ending: StoredEvent = {"status": "completed", "answer": None}
        transcript = Transcript("")
        for run_id in place.run_ids:
            transcript, reader = Transcript(run_id), Reader(self.db, self.thread_id, run_id)
            if place.needs_snapshot:
                backlog = await new_events(reader)
                for event in (event for event in backlog if event["seq"] <= place.after):
                    transcript.add(event)
                transcript.end_text()  # so that a message which goes on is opened in this stream too
                yield [await in_thread(self._snapshot, transcript)], None
                for event in (event for event in backlog if event["seq"] > place.after):
                    yield await self._batch(transcript, event)
            async with aclosing(events_of_run(reader)) as events:
                async for ending in events:
                    yield await self._batch(transcript, ending)
            if ending["status"] == "waiting":
                break
        yield await in_thread(self._last_events, ending, transcript, stream_id), None

    async def _batch(self, transcript: Transcript, event: StoredEvent) -> Batch:
        events = transcript.add(event)
        if transcript.is_revised:
            events.append(await in_thread(self._snapshot, transcript))
        return events, event["seq"] if event["seq"] >= following.PER_ROW else None

    def _last_events(self, ending: StoredEvent, transcript: Transcript, stream_id: str) -> list[ui.BaseEvent]:
        finished = partial(ui.RunFinishedEvent, thread_id=self.thread_id, run_id=stream_id)
        status, answer = ending["status"], ending["answer"]
        if status == "cancelled":
            return [finished(outcome=ui.RunFinishedCancelledOutcome())]
        if status in ("waiting", "queued"):
            requests = list(self._requests().values())
            if ending["reason"] and self._has_waited() and all(s.status != "pending" for s in requests):
                # Nobody is asked anything, so it is no interrupt.
                waiting = {"planloom": {"status": "waiting"}}
                return [finished(outcome=ui.RunFinishedSuccessOutcome(), metadata=waiting)]
            # If all were decided just now, the client's answer to any of them leads it on.
            asked = [stored for stored in requests if stored.status == "pending"] or requests[-1:]
            interrupts = [
                self.interrupts.describe(each, transcript.id_of(each.request.tool_call_id, each.request.name))
                for each in asked
            ]
            outcome = ui.RunFinishedInterruptOutcome(interrupts=interrupts)
            return [self._snapshot(transcript), finished(outcome=outcome)]
        if status != "completed" and answer is None:
            raise Refusal(status, FAILED if status == "failed" else "The assistant could not finish this.")
        # A graph's answer may be its whole state, which is not for the customer.
        result = answer if isinstance(answer, str) or self.agent.agent_config.output else None
        metadata = {"planloom": {"status": status}}
        return [finished(outcome=ui.RunFinishedSuccessOutcome(), result=result, metadata=metadata)]

    def _snapshot(self, transcript: Transcript) -> ui.MessagesSnapshotEvent:
        """What the run has said comes from the transcript alone, since its checkpoint may be further on."""
        stored, run_ids = self._stored(), self._runs_since(0)
        later = run_ids[::-1].index(transcript.run_id) if transcript.run_id in run_ids else 0
        tasks = [n for n, m in enumerate(stored) if m.type == "human" and STEERED not in m.response_metadata]
        start = tasks[-1 - later] if later < len(tasks) else 0
        kept = [*stored[:start], *(message for message in stored[start:] if message.type == "human")]
        if later:  # each of those is sent when its turn comes
            kept = [message for message in kept if message.id not in {stored[n].id for n in tasks[-later:]}]
        if any(guard.answer for guard in self.agent.agent_config.guards):
            kept = list(answers_only(kept))
        earlier = [shown for message in kept for shown in as_shown(message)]
        return ui.MessagesSnapshotEvent(messages=[*earlier, *transcript.messages.values()])

    def _if_new(self, said: HumanMessage, run_id: str) -> HumanMessage | None:
        if queue.is_queued(self.db, run_id) or runs.find(self.db, self.thread_id, run_id):
            return None
        namesake = next((message for message in self._stored() if message.id == said.id), None)
        if namesake and namesake.text == said.text:
            return None
        # Under an id that is taken, it would replace the earlier message.
        is_usable = not namesake and 0 < len(str(said.id)) <= _LONGEST_ID
        return said if is_usable else said.model_copy(update={"id": run_id})

    def _stored(self) -> list[AnyMessage]:
        try:
            return conversation_on(self.db, self.thread_id)
        except UnknownThreadError:
            return []

    def _requests(self) -> dict[str, StoredRequest]:
        latest = runs.latest(self.db, self.thread_id)
        return inbox.current(self.db, self.thread_id, latest.id) if latest else {}

    def _is_asleep(self) -> bool:
        latest = runs.latest(self.db, self.thread_id)
        return bool(latest and waits.still_open(self.db, self.thread_id, latest.id))

    def _has_waited(self) -> bool:
        """Its wait may have ended since it paused, so that need not be open."""
        latest = runs.latest(self.db, self.thread_id)
        return bool(latest and waits.of_run(self.db, self.thread_id, latest.id))

    def _runs_since(self, seq: int) -> list[str]:
        queued = following.queued(self.db, self.thread_id)  # first: a run leaves the queue after it has a row
        return list(dict.fromkeys([*following.runs_since(self.db, self.thread_id, seq), *queued]))

"""Where code stands in a run: the session of the whole run, and the scope of one agent in it."""

import asyncio
import copy
import math
import uuid
from collections.abc import AsyncIterator, Callable, Collection, Coroutine, Iterator, Mapping
from contextlib import (
    AbstractAsyncContextManager,
    AbstractContextManager,
    AsyncExitStack,
    asynccontextmanager,
    contextmanager,
    nullcontext,
    suppress,
)
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, TypeVar, cast

from langchain_core.messages import AIMessage
from langgraph.config import get_stream_writer
from pydantic import ValidationError

from planloom.errors import ConfigError
from planloom.models.model import Model
from planloom.plumbing import pregel
from planloom.plumbing.data import as_text, digest, plain
from planloom.runtime.approvals.requests import StoredRequest
from planloom.runtime.config import AgentConfig, PerRun
from planloom.runtime.deps import LiveDeps
from planloom.runtime.lifecycle.saving import Outbox, RunSaver
from planloom.runtime.tracing import Facts, tag_langsmith_run
from planloom.runtime.vault import Vault
from planloom.state.agent import Exposure, Outcome, RunInfo, Status
from planloom.state.budget import RESOURCES, Halt, Limits, Meter, Resource
from planloom.state.events import Event
from planloom.state.messages import BYTES_PER_TOKEN
from planloom.state.structured import Answered, Reading, as_json_data, validated
from planloom.storage import runs, tapes
from planloom.storage.checkpoints import StrictSerializer
from planloom.storage.leases import Lease
from planloom.storage.steering import Steer
from planloom.storage.waits import Wait
from planloom.tools.context import ToolContext
from planloom.tools.toolbox import Breaker

if TYPE_CHECKING:
    from planloom.runtime.recording.tape import Playback, Tape

T = TypeVar("T")


LONGEST_RESULT = 20_000  # characters
_SHORTEST_LIMIT = 300


@dataclass(kw_only=True)
class RunOptions:
    """What `run()` or a parent tells an agent, beyond its input. Starting the run fills in `scope`."""

    limits: Limits = field(default_factory=dict)
    caller: dict[str, Any] | None = None  # its user, tenant and context
    context: object = None  # as given to `invoke`
    given_keys: Collection[str] = ()  # under this call's own `configurable`, which beat any that were saved
    task: str | None = None  # a parent's, for its child
    reserve: int = 0
    escalated: bool = False
    continues: str | None = None  # the namespace of a child that the run's budget cut short
    run_id: str | None = None  # of a queued run: sending its input twice starts it once
    background: bool = False
    is_watched: bool = True  # its caller hears of each checkpoint, and may then read the database
    needs_no_context: bool = False  # it is entered only to be stopped, or has its parent graph's
    playback: "Playback | None" = None
    model: Model | None = None  # in a fork, in place of the top agent's own
    speaks: bool = False  # a child whose words go to the user, as its parent's would
    is_one_of_many: bool = False  # a child that needs no checkpoints if it is one call
    scope: "Scope | None" = None


@dataclass(kw_only=True, eq=False)
class Session:
    """One stretch of a run in one process, until it ends or pauses. Children share it."""

    config: AgentConfig
    options: RunOptions
    run: RunInfo
    lease: Lease
    saver: RunSaver | None
    requests: dict[str, StoredRequest]
    spent: runs.Spent
    is_resumed: bool  # if not, no child can have been saved before
    exposure: Exposure
    context: object
    cancelled: bool
    follows_a_crash: bool
    vault: Vault | None = None  # with reversible redaction

    def __post_init__(self) -> None:
        self.db, self.thread_id, self.loop = self.lease.db, self.lease.thread_id, asyncio.get_running_loop()
        self.live_deps: dict[PerRun, LiveDeps] = {}
        self.outbox = Outbox(self.lease, self.run["id"], self.all_spent, self._stop)
        self.tape: Tape | None = None
        self.meters: dict[str, Meter] = {}
        self.daily_ceiling_hit: Resource | None = None
        self.waiting_on: set[str] = set()
        self.waits: dict[str, Wait] | None = None  # the run's, once a task has come to one
        self.sleeping_on: dict[str, Wait] = {}
        self.interrupted_by: set[str] = set()  # the ids of users' interrupts
        self.answers_sent: dict[str, bool] = {}  # by interrupt id: whether the caller gave it just now
        self.claimed: set[str] = set()  # writes that were attempted here
        self.answering: set[str] = set()  # writes that are under way here, or have ended well
        # Checkpoints on this branch of the thread, each with the way in which the branch left it.
        self.lineage: dict[str, str] | None = None
        self.timers: set[asyncio.Timeout] = set()
        self._protected: set[asyncio.Task[Any]] = set()
        self.last_said: str | None = None  # to the user
        self.steering: list[Steer] = []  # that a model has read
        self.lease.on_stop = partial(self.call_soon, self._stop)
        self.lease.on_followed = partial(self.call_soon, self._send_events_soon)
        if self.saver:
            self.saver.attach(self.outbox)

    def check(self) -> None:
        if self.lease.lost:
            raise self.lease.loss()
        if self.cancelled:
            raise Halt("cancelled", "cancelled by request")

    @property
    def is_waiting(self) -> bool:
        return bool(self.waiting_on or self.sleeping_on)

    def for_the_user(self, data: T) -> T:
        """With values in place of placeholders."""
        return self.vault.restore(data) if self.vault else data

    def all_spent(self) -> runs.Spent:
        return self.spent | {ns: meter.usage() for ns, meter in list(self.meters.items())}

    async def sync(self) -> None:
        """Save the spending now, and learn of a cancel."""
        if self.db.durable:
            await self.outbox.send()

    async def sync_soon(self) -> None:
        """Save the spending with the next checkpoint, where that goes to the same database."""
        if self.outbox.saver:
            self.outbox.send_soon()
        else:
            await self.sync()

    def keep(self, event: Mapping[str, object], path: str = "") -> None:
        """For `join_stream`, from any thread. Unless someone follows, it waits for the run's next save.

        `path` tells the timeline which child sent it.
        """
        if self.db.durable:
            self.outbox.tape.append({tapes.SENT: event, "in": path} if path else {tapes.SENT: event})
            if self.lease.is_followed:
                self.call_soon(self._send_events_soon)

    def call_soon(self, function: Callable[[], object]) -> None:
        """From any thread."""
        with suppress(RuntimeError):  # the run is over, and its loop closed
            self.loop.call_soon_threadsafe(function)

    def protect(self, work: Coroutine[Any, Any, T]) -> "asyncio.Future[T]":
        """Let `work` finish even if its caller is cancelled, as when a sibling task fails."""
        task = asyncio.create_task(work)
        self._protected.add(task)
        task.add_done_callback(self._protected.discard)
        return asyncio.shield(task)

    async def drain(self) -> None:
        await asyncio.gather(*self._protected, return_exceptions=True)

    async def close_deps(self) -> None:
        """Newest first, since a child's may be made of its parent's."""
        while self.live_deps:
            await self.live_deps.popitem()[1].close()

    def _send_events_soon(self) -> None:
        if self.outbox.tape and not self.lease.is_given_back:
            self.outbox.send_soon()

    def _stop(self) -> None:
        self.cancelled = True
        for timer in self.timers:
            if not timer.expired():
                timer.reschedule(0)


@dataclass(kw_only=True, eq=False)
class Scope:
    """One agent's part in the run."""

    session: Session
    config: AgentConfig
    run: RunInfo  # a child has its own, for its checkpoints
    ns: str
    meter: Meter
    slots: list[asyncio.Semaphore]
    daily: Limits
    parent: "Scope | None" = None
    path: str = ""  # the tasks that led to this child
    escalated: bool = False
    speaks: bool = True  # to the user
    is_for_a_tool: bool = False  # a tool's own code has started this child
    is_journalled: bool = False  # it has no checkpoints, so its replies are kept with the task that called it
    send_event: Callable[[Any], None] | None = None  # a child's events go to its parent's stream
    outcome: Outcome | None = None
    kept_steering: frozenset[str | None] = frozenset()  # ids that are in its conversation, or its summary
    turn_width: int = 1  # how many results will share the next prompt
    facts: Facts = field(default_factory=dict)  # for this agent's span
    _memo: dict[Any, Any] = field(default_factory=dict)
    # What depends on the run: see `per_run`.
    must_choose: bool = False
    choices: dict[tuple[str, int], object] = field(default_factory=dict)  # by the hook's name and id
    live_deps: LiveDeps | None = None
    # What a user's graph, whose nodes write no outcome, has come to.
    halt: Halt | None = None
    is_paused: bool = False
    read_state: Callable[[str | list[str]], Any] | None = None
    answer: object = None  # as the graph made it; the outcome has it as plain data

    @property
    def task(self) -> str:
        return self.run["task"]

    def for_its_caller(self, data: T) -> T:
        """With values for the user or a tool. A parent's model and nodes work on placeholders."""
        return data if self.parent and not self.is_for_a_tool else self.session.for_the_user(data)

    def configs(self) -> Iterator[AgentConfig]:
        """This agent's, and those of the agents above it."""
        yield self.config
        if self.parent:
            yield from self.parent.configs()

    @property
    def deps(self) -> object:
        """This agent's own, or those of the nearest above it that has any."""
        own = self.live_deps.get() if self.live_deps else self.config.deps
        return self.parent.deps if own is None and self.parent else own

    @property
    def tool_context(self) -> ToolContext:
        session = self.session
        return ToolContext(
            session.run["user"], session.run["tenant"], session.context, session.thread_id, self.deps
        )

    def breaker(self, tool: str) -> Breaker:
        """Clients that are made for each run may fail for one tenant and work for the rest."""
        is_own = self.session.live_deps and self.session.run["tenant"] is not None
        return self.config.toolbox.breakers[digest(tool, self.session.run["tenant"]) if is_own else tool]

    def unfenced(self) -> "Scope":
        """Only to finish the report of a write that has happened: see `ledger.report`."""
        session = copy.copy(self.session)
        session.db = session.lease.unfenced
        return replace(self, session=session)

    @cached_property
    def serde(self) -> StrictSerializer:
        return StrictSerializer(self.config.graph.types)

    @property
    def longest_result(self) -> int:
        window = self.config.model and self.config.model.window
        # An eighth of the window for one result, and half of it for all those of a turn.
        share = window and window * BYTES_PER_TOKEN // max(8, 2 * self.turn_width)
        return min(LONGEST_RESULT, max(share, _SHORTEST_LIMIT)) if share else LONGEST_RESULT

    def memo(self, make: Callable[[], T]) -> T:
        """What `make` gave the first time. For caches only: it does not outlive the session."""
        if make not in self._memo:
            self._memo[make] = make()
        value: T = self._memo[make]
        return value

    def turns(self, what: str, least: int = 1) -> asyncio.Semaphore:
        """Lets `concurrency` of these run at once. They hold no slot, as their own calls need those."""
        semaphores = self.memo(dict[str, asyncio.Semaphore])
        return semaphores.setdefault(what, asyncio.Semaphore(max(least, self.config.concurrency)))

    def id_for(self, *parts: Any) -> str:
        """An id that is the same on every resume, and different in any other run or child."""
        return digest(self.session.thread_id, self.session.run["id"], self.ns, *parts)

    def model(self, role: str = "model") -> Model:
        if model := self.config.roles.get(role, self.config.model):
            return model
        option = "judge" if self.config.graph.is_pattern else "model"
        raise ConfigError(
            f"{self.config.name} has no model to act as its {role}. Give it one with {option}=."
        )

    def emit(self, event: Event) -> None:
        """A user's graph with no database streams only what it did before it was ours."""
        if self.session.config.graph.is_pattern or self.session.db.durable:
            self.send(event)

    def send(self, event: Mapping[str, object], *, is_plain: bool = True) -> None:
        signed = {**event, "agent": self.config.name}
        self.session.keep(signed if is_plain else plain(signed), self.path)
        (self.send_event or get_stream_writer())(signed)

    def say(self, message_id: str, text: str) -> None:
        if text:
            self.session.keep(
                {"event": "text", "message_id": message_id, "text": text, "agent": self.config.name}
            )

    def say_the_answer(self, message_id: str | None = None) -> None:
        """Unless it has just been said, as it has not after a search, a team's work or a guard's check."""
        answer = self.outcome and self.outcome["answer"]
        if not self.parent and isinstance(answer, str) and answer != self.session.last_said:
            self.say(message_id or str(uuid.uuid4()), answer)

    def span(self, operation: str, name: str, facts: Facts) -> AbstractContextManager[None]:
        telemetry = self.session.config.telemetry
        above = self.facts if facts is not self.facts else self.parent.facts if self.parent else None
        return telemetry.span(operation, name, facts, above) if telemetry else nullcontext()

    @contextmanager
    def traced(self) -> Iterator[None]:
        """This agent's own span."""
        self.facts |= {"thread_id": self.session.thread_id, "pattern": self.config.pattern}
        with self.span("invoke_agent", self.config.name, self.facts):
            try:
                yield
            finally:
                self.facts |= self.meter.usage()
                if self.outcome or self.session.is_waiting:
                    self.facts["status"] = self.outcome["status"] if self.outcome else "waiting"
                if self.outcome and self.outcome["status"] == "budget":
                    self.facts["limit"] = self.outcome["reason"]

    def check(self) -> None:
        """Raise `Halt` if no more work may start."""
        self.session.check()
        if self.meter.left("seconds") <= 0:
            raise Halt("budget", "seconds")

    def slot(self, *, is_held: bool = False) -> AbstractAsyncContextManager[None]:
        """Held only while a model or a tool works, so nothing that waits can starve the rest."""
        return nullcontext() if is_held else self.slots[0] if len(self.slots) == 1 else self._every_slot()

    @asynccontextmanager
    async def _every_slot(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as held:
            for slots in self.slots:
                await held.enter_async_context(slots)
            yield

    @asynccontextmanager
    async def deadline(self, *, cancellable: bool = True) -> AsyncIterator[None]:
        """Raise `Halt` in the block when the run's time is up, or it is cancelled."""
        if cancellable:
            self.check()
        left = self.meter.left("seconds")
        try:
            async with asyncio.timeout(None if left == math.inf else left) as timer:
                if cancellable:
                    self.session.timers.add(timer)
                try:
                    yield
                finally:
                    self.session.timers.discard(timer)
        except TimeoutError:
            if not timer.expired():
                raise
            self.session.check()
            raise Halt("budget", "seconds") from None

    def end(self, status: Status, reason: str, answer: Any) -> Outcome:
        """`answer` is plain data. One that `output=` does not take is no answer."""
        kept = (
            self._validated(answer) if self.config.output and answer is not None else Answered(answer=answer)
        )
        self.outcome = {"status": status, "reason": reason, **kept, "usage": self.meter.usage()}
        if getattr(callbacks := pregel.running_config().get("callbacks"), "handlers", None):
            tag_langsmith_run(cast(Any, callbacks), status)
        return self.outcome

    def _validated(self, answer: object) -> Answered:
        output = self.config.output
        assert output
        if self.answer is not None and as_json_data(self.answer) == answer:  # the graph has made the instance
            return {"answer": answer}
        try:
            reading = Reading(output, answer, validated(output, answer))
        except ValidationError:
            return {"answer": None}
        self.answer = reading.value
        return reading.as_data()

    def parents_halt(self) -> Halt | None:
        """Set when this child has stopped for its parent's limits, not for its own."""
        status, reason = (
            (self.outcome["status"], self.outcome["reason"]) if self.outcome else ("completed", "")
        )
        if status == "budget" and reason in RESOURCES:
            halted = bool(self.session.daily_ceiling_hit) or self.meter.is_bound_by_parent(reason)
        else:
            halted = status == "cancelled" and self.session.cancelled
        return Halt(status, reason) if halted else None

    def closing_message(self) -> AIMessage:
        """Gives the outcome's answer, or says why there is none."""
        outcome = self.outcome
        assert outcome
        daily = " of the tenant's daily ceiling" if self.session.daily_ceiling_hit else ""
        stopped = f"Stopped with no answer ({outcome['status']}: {outcome['reason']}{daily})."
        text = stopped if outcome["answer"] in (None, "") else as_text(outcome["answer"])
        return AIMessage(text, id=str(uuid.uuid4()), response_metadata={"planloom": "closing"})

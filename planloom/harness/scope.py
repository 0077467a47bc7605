"""One agent's view of the run that it is part of. Every node receives it."""

import asyncio
import json
import math
import uuid
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from langchain_core.messages import AIMessage
from langgraph.config import get_config, get_stream_writer
from pydantic import BaseModel, ValidationError

from planloom.errors import ConfigError
from planloom.harness.meter import Halt, Meter
from planloom.harness.session import Session
from planloom.harness.setup import Harness
from planloom.harness.tape import Playback
from planloom.harness.tracing import Facts, tag_langsmith_run
from planloom.models.model import Model
from planloom.plumbing import pregel
from planloom.plumbing.data import as_text, digest
from planloom.state.agent import Outcome, Status, Update
from planloom.state.budget import Limits
from planloom.state.events import Event

T = TypeVar("T")


@dataclass(kw_only=True, eq=False)
class Scope:
    session: Session
    harness: Harness
    ns: str
    task: str
    meter: Meter
    slots: list[asyncio.Semaphore]
    daily: Limits
    parent: "Scope | None" = None
    path: str = ""  # the tasks that led to this child
    turn_width: int = 1  # how many results will share the next prompt
    escalated: bool = False
    send_event: Callable[[Any], None] | None = None  # a child's events go to its parent's stream
    outcome: Outcome | None = None
    facts: Facts = field(default_factory=dict)  # for this agent's span
    _memo: dict[Any, Any] = field(default_factory=dict)

    @staticmethod
    def current() -> "Scope":
        try:
            scope: Scope = get_config()["configurable"][pregel.SCOPE]
        except (RuntimeError, KeyError):
            raise ConfigError(
                "This works only inside a run. Give it to an agent rather than call it."
            ) from None
        return scope

    def harnesses(self) -> Iterator[Harness]:
        """This agent's, and those of the agents above it."""
        yield self.harness
        if self.parent:
            yield from self.parent.harnesses()

    def here(self) -> str:
        """The running task's name on the tape. Unlike its id, this is the same in a replay."""
        node, step, index = pregel.task_position()
        return f"{self.path}{node}.{step - (-1 if self.parent else self.session.run['first_step'])}.{index}"

    def memo(self, make: Callable[[], T]) -> T:
        """What `make` gave the first time. For caches only: it does not outlive the session."""
        if make not in self._memo:
            self._memo[make] = make()
        value: T = self._memo[make]
        return value

    def turns(self, what: str) -> asyncio.Semaphore:
        """Lets `concurrency` of these run at once. They hold no slot, as their own calls need those."""
        semaphores = self.memo(dict[str, asyncio.Semaphore])
        return semaphores.setdefault(what, asyncio.Semaphore(self.harness.concurrency))

    def id_for(self, *parts: Any) -> str:
        """An id that is the same on every resume, and different in any other run or child."""
        return digest(self.session.thread_id, self.session.run["id"], self.ns, *parts)

    def model(self, role: str = "model", *, after_failure: bool = False) -> Model:
        stronger = self.harness.roles.get("stronger")
        return stronger if stronger and (after_failure or self.escalated) else self.harness.model_for(role)

    def emit(self, event: Event) -> None:
        (self.send_event or get_stream_writer())({**event, "agent": self.harness.name})

    def span(self, operation: str, name: str, facts: Facts) -> AbstractContextManager[Any]:
        return self.session.harness.telemetry.span(operation, name, facts, self.facts)

    @contextmanager
    def traced(self) -> Iterator[None]:
        """This agent's own span."""
        self.facts |= {"thread_id": self.session.thread_id, "pattern": self.harness.pattern}
        telemetry, parent = self.session.harness.telemetry, self.parent
        with telemetry.span("invoke_agent", self.harness.name, self.facts, parent.facts if parent else None):
            try:
                yield
            finally:
                self.facts |= self.meter.usage()
                if self.outcome or self.session.waiting_on:
                    self.facts["status"] = self.outcome["status"] if self.outcome else "waiting"
                if self.outcome and self.outcome["status"] == "budget":
                    self.facts["limit"] = self.outcome["reason"]

    def check(self) -> None:
        """Raise `Halt` if no more work may start."""
        self.session.check()
        if self.meter.left("seconds") <= 0:
            raise Halt("budget", "seconds")

    @asynccontextmanager
    async def slot(self) -> AsyncIterator[None]:
        """Held only while a model or a tool works, so nothing that waits can starve the rest."""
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

    def end(self, status: Status, reason: str, answer: Any, *, spoken: bool = False) -> Update:
        """The update that ends the run. Unless the answer was just `spoken`, a closing message gives it."""
        if status != "completed" and self.harness.output and not fits(self.harness.output, answer):
            answer = None
        self.outcome = {"status": status, "reason": reason, "answer": answer, "usage": self.meter.usage()}
        tag_langsmith_run(self.outcome)
        if spoken:
            return {"outcome": self.outcome}
        daily = " of the tenant's daily ceiling" if self.session.daily_ceiling_hit else ""
        text = (
            f"Stopped with no answer ({status}: {reason}{daily})."
            if answer in (None, "")
            else as_text(answer)
        )
        closing = AIMessage(text, id=str(uuid.uuid4()), response_metadata={"planloom": "closing"})
        return {"outcome": self.outcome, "messages": [closing]}


def fits(output: type[BaseModel], answer: Any) -> bool:
    try:
        output.model_validate_json(json.dumps(answer))
    except ValidationError:
        return False
    return True


@dataclass(kw_only=True)
class Errand:
    """What `run()` or a parent tells the door, beyond the input. The door fills in `scope`."""

    limits: Limits = field(default_factory=dict)
    task: str | None = None
    reserve: int = 0
    escalated: bool = False
    continues: str | None = None  # the namespace of a child that the run's budget cut short
    run_id: str | None = None  # of a queued run: sending its input twice starts it once
    background: bool = False
    playback: Playback | None = None
    model: Model | None = None
    scope: Scope | None = None

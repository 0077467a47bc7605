"""One stretch of a run in one process, from the door until it ends or pauses. Children share it."""

import asyncio
import contextlib
from collections.abc import Coroutine
from dataclasses import dataclass, field
from typing import Any, TypeVar

from langgraph.checkpoint.base import BaseCheckpointSaver

from planloom.harness.meter import Halt, Meter
from planloom.harness.setup import Harness
from planloom.harness.tape import Playback, Tape
from planloom.models.model import Model
from planloom.state.agent import RunInfo
from planloom.state.budget import Resource
from planloom.state.exposure import Exposure
from planloom.state.requests import Decision
from planloom.state.tickets import Ticket
from planloom.storage import runs
from planloom.storage.leases import Lease
from planloom.storage.outbox import Outbox
from planloom.storage.saver import OwnSaver
from planloom.tools.context import ToolContext

T = TypeVar("T")


@dataclass(kw_only=True, eq=False)
class Session:
    harness: Harness
    run: RunInfo
    lease: Lease
    saver: BaseCheckpointSaver[Any] | None
    tickets: dict[str, Ticket]
    spent: runs.Spent
    is_resumed: bool  # if not, no child can have been saved before
    exposure: Exposure
    playback: Playback | None = None
    model: Model | None = None  # in a fork, in place of the top agent's own
    cancelled: bool = False
    daily_ceiling_hit: Resource | None = None
    meters: dict[str, Meter] = field(default_factory=dict)
    waiting_on: set[str] = field(default_factory=set)
    timers: set[asyncio.Timeout] = field(default_factory=set)
    # Checkpoints on this branch of the thread, each with the way in which the branch left it.
    lineage: dict[str, str] | None = None
    played: dict[str, Decision] = field(default_factory=dict)  # from a recording, so with no ticket
    claimed: set[str] = field(default_factory=set)
    answering: set[str] = field(default_factory=set)  # writes that are under way here, or have ended well

    def __post_init__(self) -> None:
        self.db = self.lease.db
        self.thread_id = self.lease.thread_id
        self.tool_context = ToolContext(
            self.run["user"], self.run["tenant"], self.run["context"], self.thread_id
        )
        self._protected: set[asyncio.Task[Any]] = set()
        self.outbox = Outbox(self.lease, self.run["id"], self.all_spent, self._stop)
        self.tape = Tape(self.outbox, self.playback) if self.harness.is_taped and self.saver else None
        loop = asyncio.get_running_loop()

        def stop_soon() -> None:
            with contextlib.suppress(RuntimeError):  # the run is over, and its loop closed
                loop.call_soon_threadsafe(self._stop)

        self.lease.on_stop = stop_soon

    def check(self) -> None:
        if self.lease.lost:
            raise self.lease.loss()
        if self.cancelled:
            raise Halt("cancelled", "cancelled by request")

    def all_spent(self) -> runs.Spent:
        return self.spent | {ns: meter.usage() for ns, meter in self.meters.items()}

    async def sync(self) -> None:
        """Save the spending now, and learn of a cancel."""
        if self.db.durable:
            await self.outbox.send()

    async def sync_soon(self) -> None:
        """Save the spending with the next checkpoint, where that goes to the same database."""
        if isinstance(self.saver, OwnSaver) and self.saver.db is self.db:
            self.outbox.send_soon()
        else:
            await self.sync()

    async def protect(self, work: Coroutine[Any, Any, T]) -> T:
        """Let `work` finish even if its caller is cancelled, as when a sibling task fails."""
        task = asyncio.create_task(work)
        self._protected.add(task)
        task.add_done_callback(self._protected.discard)
        return await asyncio.shield(task)

    async def drain(self) -> None:
        await asyncio.gather(*self._protected, return_exceptions=True)

    def _stop(self) -> None:
        self.cancelled = True
        for timer in self.timers:
            if not timer.expired():
                timer.reschedule(0)

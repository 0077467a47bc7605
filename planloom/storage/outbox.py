"""Group commit. What a run has to save waits here a moment, so that one statement can carry it all.

A checkpoint is saved before any more work is done, with its tasks' writes, the run's spending and its tape.
"""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import ChannelVersions, Checkpoint, CheckpointMetadata, CheckpointTuple

from planloom.plumbing import pregel
from planloom.storage import runs, tapes
from planloom.storage.leases import Lease

LONGEST_WAIT = 0.02  # seconds, for the writes of a task whose siblings are still at work


class TaskWrites(NamedTuple):
    config: RunnableConfig
    writes: list[tuple[str, Any]]
    task_id: str
    task_path: str


class NewCheckpoint(NamedTuple):
    config: RunnableConfig
    checkpoint: Checkpoint
    metadata: CheckpointMetadata
    new_versions: ChannelVersions


@dataclass
class Batch:
    run_id: str = ""
    tape: list[Any] = field(default_factory=list)
    writes: list[TaskWrites] = field(default_factory=list)
    checkpoints: list[NewCheckpoint] = field(default_factory=list)
    # Saves the batch and the spending together, and says whether the run has been cancelled.
    save: Callable[["Batch", Lease, runs.Spent], bool] | None = None

    def needed_writes(self) -> list[TaskWrites]:
        """Without the routing of supersteps that end in this batch, which their checkpoints hold anyway."""
        ended = {
            _checkpoint_id(new.config) for new in self.checkpoints if new.metadata.get("source") == "loop"
        }
        return [
            task._replace(writes=[write for write in task.writes if not pregel.is_routing(write[0])])
            if _checkpoint_id(task.config) in ended
            else task
            for task in self.writes
        ]


class Outbox:
    def __init__(
        self, lease: Lease, run_id: str, spent: Callable[[], runs.Spent], on_cancel: Callable[[], None]
    ) -> None:
        self.lease, self._spent, self._on_cancel = lease, spent, on_cancel
        self.batch = Batch(run_id)
        self.heads: dict[str, CheckpointTuple | None] = {}  # read by the door, so that LangGraph need not
        self._sending = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[None] | None = None  # the one that will take `batch`
        self._failure: Exception | None = None

    def send_soon(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(LONGEST_WAIT, self._sending_task)

    async def send(self) -> None:
        """Return once everything added so far is saved. Callers that arrive together share one write."""
        # Shielded: others count on this batch, and a later one must not overtake it.
        await asyncio.shield(self._sending_task())
        # It sticks, since a later checkpoint without these writes would be a history with a hole in it.
        if self._failure:
            raise self._failure

    async def close(self) -> None:
        is_waiting = self.batch.save or self.batch.tape or self._timer
        if is_waiting or self._task or self._sending.locked() or self._failure:
            await self.send()

    def _sending_task(self) -> "asyncio.Task[None]":
        self._task = self._task or asyncio.create_task(self._send_in_turn())
        return self._task

    async def _send_in_turn(self) -> None:
        async with self._sending:
            if self._timer:
                self._timer.cancel()
            batch, self.batch, self._task, self._timer = self.batch, Batch(self.batch.run_id), None, None
            if not self._failure:
                await self._save(batch)

    async def _save(self, batch: Batch) -> None:
        lease, spent = self.lease, self._spent()
        try:
            cancelled = await lease.db.call(batch.save or _save_without_checkpoints, batch, lease, spent)
        except Exception as error:
            self._failure = error
        else:
            if cancelled:
                self._on_cancel()


def _save_without_checkpoints(batch: Batch, lease: Lease, spent: runs.Spent) -> bool:
    cancelled = runs.save_spent(lease, spent)
    tapes.append(lease.db.query, lease.thread_id, batch.run_id, batch.tape)
    return cancelled


def _checkpoint_id(config: RunnableConfig) -> str | None:
    return config["configurable"].get("checkpoint_id")

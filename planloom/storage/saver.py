"""Checkpoint savers that serve sync and async callers alike."""

import secrets
from abc import abstractmethod
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)

from planloom.plumbing import pregel, threads
from planloom.storage.database import Database, T
from planloom.storage.leases import Lease
from planloom.storage.outbox import Batch, NewCheckpoint, Outbox, TaskWrites
from planloom.storage.runs import Spent

Writes = Sequence[tuple[str, Any]]
_BEFORE_THINKING = {"branch:to:think", "branch:to:reason"}


def outbox_of(config: RunnableConfig) -> Outbox | None:
    return config["configurable"].get(pregel.OUTBOX)


def address_of(config: RunnableConfig, checkpoint: Checkpoint) -> RunnableConfig:
    conf = config["configurable"]
    return pregel.checkpoint_at(conf, conf["checkpoint_ns"], checkpoint["id"])


def _has_a_lift(checkpoint: Checkpoint, metadata: CheckpointMetadata) -> bool:
    """Whether another save is sure to follow before any model, tool or hook runs, and can carry this one.

    An input is followed at once by the next checkpoint, and a loop saves its step count before it thinks.
    """
    is_our_loop = {"run", "checks"} <= checkpoint["channel_versions"].keys()
    thinks_next = is_our_loop and not _BEFORE_THINKING.isdisjoint(checkpoint["updated_channels"] or ())
    return thinks_next or metadata.get("source") == "input"


class OwnSaver(BaseCheckpointSaver[str]):
    """Runs the sync methods of a subclass off the loop. A run's writes go through its outbox."""

    db: Database
    tables: tuple[str, ...]

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        outbox, conf = outbox_of(config), config["configurable"]
        if outbox and not conf.get("checkpoint_id") and (ns := conf.get("checkpoint_ns", "")) in outbox.heads:
            return outbox.heads.pop(ns)
        return await self.db.call(self.get_tuple, config)

    async def alist(self, config: RunnableConfig | None, **filters: Any) -> AsyncIterator[CheckpointTuple]:
        for saved in await self.db.call(lambda: [*self.list(config, **filters)]):
            yield saved

    async def aget_delta_channel_history(self, **where: Any) -> Mapping[str, DeltaChannelHistory]:
        return await self.db.call(partial(self.get_delta_channel_history, **where))

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        if not (outbox := self._outbox(config)):
            return await self.db.call(self.put, config, checkpoint, metadata, new_versions)
        outbox.batch.checkpoints.append(NewCheckpoint(config, checkpoint, metadata, new_versions))
        if _has_a_lift(checkpoint, metadata):
            outbox.send_soon()
        else:
            await outbox.send()
        return address_of(config, checkpoint)

    async def aput_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        if not (outbox := self._outbox(config)):
            await self.db.call(self.put_writes, config, writes, task_id, task_path)
            return
        outbox.batch.writes.append(TaskWrites(config, [*writes], task_id, task_path))
        outbox.send_soon()

    async def adelete_thread(self, thread_id: str) -> None:
        await self.db.call(self.delete_thread, thread_id)

    @abstractmethod
    def save(self, batch: Batch, lease: Lease, spent: Spent) -> bool:
        """Save all of this or, if the lease is lost, none. Say whether the run has been cancelled."""

    def get_next_version(self, current: str | None, channel: None) -> str:
        """A quarter the length of the library's versions, of which each checkpoint holds about ten.

        LangGraph's server writes the long kind whatever the saver does. The "+" parses as a number there, and
        sorts before it; once a thread has a long version, it keeps to those.
        """
        number = int(str(current or 0).partition(".")[0]) + 1
        digits = f"+{number:07}" if current is None or str(current).startswith("+") else f"{number:032}"
        return f"{digits}.{secrets.token_urlsafe(5)}"

    def _outbox(self, config: RunnableConfig) -> Outbox | None:
        """The run's outbox, if its lease lives in this database."""
        outbox = outbox_of(config)
        if not (outbox and outbox.lease.db is self.db):
            return None
        outbox.batch.save = self.save
        return outbox


class BorrowedSaver(BaseCheckpointSaver[Any]):
    """Someone else's saver, which may have only sync or only async methods, and knows nothing of leases."""

    def __init__(self, inner: BaseCheckpointSaver[Any]) -> None:
        super().__init__(serde=inner.serde)
        self.inner = inner

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self._either(self.inner.get_tuple, self.inner.aget_tuple, config)

    async def alist(self, config: RunnableConfig | None, **filters: Any) -> AsyncIterator[CheckpointTuple]:
        async def gather() -> list[CheckpointTuple]:
            return [saved async for saved in self.inner.alist(config, **filters)]

        for saved in await self._either(lambda: [*self.inner.list(config, **filters)], gather):
            yield saved

    async def aget_delta_channel_history(self, **where: Any) -> Mapping[str, DeltaChannelHistory]:
        inner = self.inner
        return await self._either(inner.get_delta_channel_history, inner.aget_delta_channel_history, **where)

    async def aput(self, config: RunnableConfig, *args: Any, **kwargs: Any) -> RunnableConfig:
        await self._check_lease(config)
        return await self._either(self.inner.put, self.inner.aput, config, *args, **kwargs)

    async def aput_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        await self._check_lease(config)
        await self._either(self.inner.put_writes, self.inner.aput_writes, config, writes, task_id, task_path)

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.inner.get_next_version(current, channel)

    def with_allowlist(self, extra_allowlist: Any) -> BaseCheckpointSaver[Any]:
        return BorrowedSaver(self.inner.with_allowlist(extra_allowlist))

    async def _check_lease(self, config: RunnableConfig) -> None:
        if (outbox := outbox_of(config)) and not outbox.lease.is_fresh:
            await outbox.lease.db.call(outbox.lease.check)

    async def _either(
        self, sync: Callable[..., T], coroutine: Callable[..., Any], *args: Any, **kw: Any
    ) -> T:
        ways: list[Callable[..., Any]] = [partial(threads.in_thread, sync), coroutine]
        preferred, other = ways if threads.CALLER_IS_SYNC.get() else reversed(ways)
        try:
            result: T = await preferred(*args, **kw)
        except NotImplementedError:
            result = await other(*args, **kw)
        return result


def two_way(saver: Any) -> BaseCheckpointSaver[Any] | None:
    """A saver that async code can use, whichever methods this one has."""
    if not isinstance(saver, BaseCheckpointSaver):
        return None
    return saver if isinstance(saver, OwnSaver | BorrowedSaver) else BorrowedSaver(saver)

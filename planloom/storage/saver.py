"""Checkpoint savers that serve sync and async callers alike."""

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

Writes = Sequence[tuple[str, Any]]


def lease_of(config: RunnableConfig) -> Lease | None:
    return config["configurable"].get(pregel.LEASE)


class OwnSaver(BaseCheckpointSaver[str]):
    """Runs the sync methods of a subclass off the loop. Subclasses refuse writes from a lost lease."""

    db: Database
    tables: tuple[str, ...]

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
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
        return await self.db.call(self.put, config, checkpoint, metadata, new_versions)

    async def aput_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        await self.db.call(self.put_writes, config, writes, task_id, task_path)

    async def adelete_thread(self, thread_id: str) -> None:
        await self.db.call(self.delete_thread, thread_id)

    def lease(self, config: RunnableConfig) -> Lease | None:
        """The writer's lease, if it lives in this database."""
        lease = lease_of(config)
        return lease if lease and lease.db is self.db else None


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
        if (lease := lease_of(config)) and not lease.is_fresh:
            await lease.db.call(lease.check)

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

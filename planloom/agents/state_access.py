"""LangGraph's calls that read or change a thread's state, held to the thread's owner and its lease."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import nullcontext
from typing import Any, TypedDict, Unpack

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import StateSnapshot, StateUpdate

from planloom.plumbing.threads import run_sync
from planloom.runtime.approvals.chat_ui import as_one_batch
from planloom.runtime.config import AgentConfig
from planloom.runtime.lifecycle import inputs
from planloom.runtime.lifecycle.saving import RunSaver, Saved
from planloom.storage import owners
from planloom.storage.leases import holding, writing_for


class _Filters(TypedDict, total=False):
    filter: dict[str, Any] | None
    before: RunnableConfig | None
    limit: int | None


class StateAccess(CompiledStateGraph[Any, Any, Any, Any]):
    agent_config: AgentConfig

    async def aget_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        await self._require_access(config)
        return await super().aget_state(config, subgraphs=subgraphs)

    def get_state(self, config: RunnableConfig, *, subgraphs: bool = False) -> StateSnapshot:
        run_sync(self._require_access(config))
        return super().get_state(config, subgraphs=subgraphs)

    async def aget_state_history(
        self, config: RunnableConfig, **filters: Unpack[_Filters]
    ) -> AsyncIterator[StateSnapshot]:
        await self._require_access(config)
        async for snapshot in super().aget_state_history(config, **filters):
            yield as_one_batch(snapshot)

    def get_state_history(
        self, config: RunnableConfig, **filters: Unpack[_Filters]
    ) -> Iterator[StateSnapshot]:
        run_sync(self._require_access(config))
        return (as_one_batch(snapshot) for snapshot in super().get_state_history(config, **filters))

    async def abulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        await self._require_access(config, may_claim=True)
        db, saver = self.agent_config.db, self.checkpointer
        async with holding(db, str(config["configurable"]["thread_id"])) if db else nullcontext() as lease:
            lent = self.copy(
                {"checkpointer": RunSaver(saver, lease) if isinstance(saver, BaseCheckpointSaver) else saver}
            )
            with writing_for(lease):
                return await super(StateAccess, lent).abulk_update_state(config, supersteps)

    def bulk_update_state(
        self, config: RunnableConfig, supersteps: Sequence[Sequence[StateUpdate]]
    ) -> RunnableConfig:
        return run_sync(self.abulk_update_state(config, supersteps))

    async def _require_access(self, config: RunnableConfig, *, may_claim: bool = False) -> None:
        conf, db = merge_configs(self.config, config).get("configurable", {}), self.agent_config.db
        if (caller := inputs.caller_of(conf)) is owners.OPERATOR or "thread_id" not in conf:
            return
        thread_id = str(conf["thread_id"])
        if db:
            claim = caller.as_owner(self.agent_config.private_to) if may_claim else None
            await db.call(owners.admit, db, thread_id, caller, claim)
        elif isinstance(self.checkpointer, BaseCheckpointSaver):
            saved = await Saved.load(RunSaver(self.checkpointer), thread_id, "")
            caller.require_access(thread_id, saved.run.get("owner") if saved and saved.run else None)

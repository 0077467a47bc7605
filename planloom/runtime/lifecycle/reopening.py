"""A run that has ended, opened again for an `undo` that asks for it."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import is_dataclass

from langgraph.checkpoint.base import BaseCheckpointSaver
from pydantic import BaseModel

from planloom.runtime.config import AgentConfig
from planloom.runtime.context import RunContext
from planloom.runtime.guards import open_vault
from planloom.runtime.lifecycle.saving import RunSaver, Saved
from planloom.runtime.per_run import as_child, open_deps
from planloom.runtime.scope import RunOptions, Scope, Session
from planloom.state.budget import Meter
from planloom.storage.checkpoints import StrictSerializer
from planloom.storage.leases import Lease
from planloom.storage.ledger import Entry
from planloom.storage.runs import RunRow


@asynccontextmanager
async def reopened(
    config: AgentConfig, lease: Lease, row: RunRow, checkpointer: object, context_schema: type | None
) -> AsyncIterator[Scope | None]:
    """None if its checkpoints, which say whose run it was, are gone."""
    saver = RunSaver(checkpointer) if isinstance(checkpointer, BaseCheckpointSaver) else None
    saved = await Saved.load(saver, lease.thread_id, row.ns)
    if not (saved and (run := saved.run) and run["id"] == row.id):
        yield None
        return
    context = StrictSerializer(config.graph.types).unpack(run["context"])
    has_a_class = context_schema and (is_dataclass(context_schema) or issubclass(context_schema, BaseModel))
    if context_schema and has_a_class and isinstance(context, dict):
        context = context_schema(**context)
    session = Session(
        config=config,
        options=RunOptions(),
        run=run,
        lease=lease,
        saver=None,
        requests={},
        spent=row.spent,
        is_resumed=True,
        exposure={},
        context=context,
        cancelled=False,
        follows_a_crash=False,
        vault=await open_vault(config, lease.db, lease.thread_id),
    )
    try:
        meter = Meter({}, row.spent.get(""))
        yield Scope(session=session, config=config, run=run, ns=row.ns, meter=meter, slots=[], daily={})
    finally:
        await session.close_deps()


async def run_of(scope: Scope, entry: Entry) -> RunContext:
    """As the agent that made this write saw it: `scope`'s own, or one below."""
    await open_deps(scope)
    while not (scope.config.name == entry.agent and scope.config.toolbox.whole.get(entry.name)):
        below = next(child for child in scope.config.below() if child.toolbox_of(entry.agent, entry.name))
        scope = await as_child(scope, below)
    return RunContext(scope, _sees_values=True)

"""Compensating for finished writes, newest first, through the ledger."""

import asyncio
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from planloom.errors import ToolError
from planloom.plumbing import threads
from planloom.plumbing.arguments import asks_for
from planloom.plumbing.data import digest, text_of
from planloom.runtime.config import AgentConfig
from planloom.runtime.lifecycle.reopening import run_of
from planloom.runtime.scope import Scope
from planloom.state.messages import failure, failure_in, success
from planloom.state.placeholders import concealed, restored
from planloom.storage import ledger, placeholders, results
from planloom.storage.leases import Lease
from planloom.storage.ledger import Entry
from planloom.tools.toolbox import Call


@dataclass(frozen=True)
class PastAction:
    name: str
    args: dict[str, Any]
    reason: str = ""  # why it was not undone


@dataclass(frozen=True)
class Rollback:
    """What `agent.rollback()` did, newest action first."""

    undone: list[PastAction] = field(default_factory=list)
    not_undone: list[PastAction] = field(default_factory=list)


async def undo_writes(
    config: AgentConfig, lease: Lease, run_id: str, within: str = "", *, scope: Scope | None
) -> Rollback:
    """Safe to repeat: an undo that finished, or may have, is not run again. `scope` is for its `run`."""
    entries = await lease.db.call(ledger.of_run, lease.db, lease.thread_id, run_id, within)
    values = await lease.db.call(placeholders.values_of, lease.db, lease.thread_id)
    undos = {entry.undoes: entry for entry in entries if entry.undoes}
    report = Rollback()
    for entry in reversed(entries):
        if not entry.undoes and entry.happened is not False:
            reason = await _undo(config, lease, entry, undos.get(entry.id), values, scope)
            listed = report.not_undone if reason else report.undone
            listed.append(PastAction(entry.name, entry.args, reason))
    return report


async def _undo(
    config: AgentConfig,
    lease: Lease,
    entry: Entry,
    earlier: Entry | None,
    values: dict[str, str],
    scope: Scope | None,
) -> str:
    """Undo one write, or say why not. `values` are those of the thread's placeholders."""
    if not (entry.happened and entry.result):
        return "nobody knows whether it happened"
    if earlier and earlier.happened is not False:
        return _verdict(earlier)
    toolbox = config.toolbox_of(entry.agent, entry.name)
    db = lease.db
    given = entry.result.get("invalid", entry.result)
    value = given["value"]
    if "aside" in given:
        value = await db.call(results.get, db, lease.thread_id, given["aside"], True)
    args, value = restored((entry.args, value), values)
    call = toolbox and toolbox.check(entry.name, args)
    if not (isinstance(call, Call) and (undo := call.tool.conduct.undo)):
        return "its tool declares no undo"
    if asks_for(undo, "run", after=2):
        if not scope:
            return "its undo takes the run, whose checkpoints are gone"
        undo = partial(undo, run=await run_of(scope, entry))
    undo_id = digest(entry.id, "undo")
    wanted = earlier or replace(
        entry, id=undo_id, fingerprint=undo_id, undoes=entry.id, keyed=False, attempt=0
    )
    if not (claimed := await db.call(ledger.claim, lease, wanted)):
        return "the run was cancelled"
    if claimed.result:
        return _verdict(claimed)
    await lease.confirm()
    happened: bool | None
    try:
        async with asyncio.timeout(call.tool.conduct.timeout):
            await threads.call(undo, call.with_bound, value)
        result, happened = success(None), True
    except Exception as error:
        values = await db.call(placeholders.values_of, db, lease.thread_id)  # the undo may have added some
        result = failure(type(error).__name__, concealed(text_of(error), values), "")  # a model may read it
        happened = False if isinstance(error, ToolError) else None
    return _verdict(await db.call(ledger.report, lease, claimed, result, happened))


def _verdict(undo: Entry) -> str:
    if undo.result is None:
        return "its undo was started, and nobody knows whether that finished"
    error = failure_in(undo.result)
    return "" if undo.happened else f"its undo failed: {error['type']}: {error['error']}"

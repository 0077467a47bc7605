"""The one door. `invoke`, `stream`, `run`, Studio and parent graphs all enter an agent here."""

import asyncio
import warnings
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import Command

from planloom.agents import inputs, resuming
from planloom.agents.admission import Admission, Admitted
from planloom.agents.holding import holding
from planloom.agents.saved import Saved
from planloom.agents.settling import settle
from planloom.errors import ThreadBusyError
from planloom.harness.meter import Meter
from planloom.harness.scope import Errand, Scope
from planloom.harness.session import Session
from planloom.harness.setup import Harness
from planloom.plumbing import pregel
from planloom.plumbing.pregel import keys
from planloom.storage import queue, requests, runs
from planloom.storage.saver import two_way
from planloom.storage.sqlite import Scratch

Saver = BaseCheckpointSaver[Any]


@dataclass(frozen=True)
class Entry:
    """What LangGraph is given in place of the caller's input and `configurable`."""

    input: Any
    conf: dict[str, Any]


@asynccontextmanager
async def enter(
    harness: Harness, given: Any, conf: dict[str, Any], saver: Saver | None
) -> AsyncIterator[Entry]:
    """Take the thread, check the input and record its decisions; on leaving, record how the run stands."""
    errand: Errand = conf.pop(pregel.CALL, None) or Errand()
    conf["thread_id"] = thread_id = inputs.checked_thread_id(conf.get("thread_id"))
    harness.require_prices(errand.limits)
    value = resuming.resume_value(given) if isinstance(given, Command) else None
    ns = pregel.take_namespace(conf) if pregel.is_nested(conf) else ""
    saver = two_way(saver)
    db = harness.db or _scratch(harness, saver)
    try:
        async with holding(db, thread_id, ns) as lease:
            admission = Admission(harness, lease, saver, conf, errand)
            admitted = await _admit(admission, given)
            errand.scope = scope = await _begin(admission, admitted)
            conf |= {pregel.SCOPE: scope, pregel.OUTBOX: scope.session.outbox, pregel.CALL: None}
            conf[keys.CONFIG_KEY_CHECKPOINTER] = saver
            conf |= dict.fromkeys(inputs.CALLER_KEYS)  # saved once, with the run, not with each checkpoint
            if ns:
                conf |= {"checkpoint_ns": ns, keys.CONFIG_KEY_RESUMING: admitted.is_resuming}
            failure: BaseException | None = None
            lease.before_release = lambda: settle(scope, conf, failure)
            try:
                with scope.traced():
                    yield Entry(admitted.input, conf)
            except BaseException as error:
                failure = error
                raise
    except ThreadBusyError:
        await db.call(resuming.explain_if_decided, db, thread_id, value)
        raise


def _scratch(harness: Harness, saver: Saver | None) -> Scratch:
    if saver and any(tool.writes for tool in harness.all_tools()):
        warnings.warn(
            f"{harness.name} has a checkpointer but no db=, so no ledger protects its writes: after a crash "
            "or two resumes at once, one may run twice.",
            stacklevel=2,
        )
    return Scratch(inline=saver is None)


async def _admit(admission: Admission, given: Any) -> Admitted:
    conf, lease = admission.conf, admission.lease
    head = saved = await Saved.load(admission.saver, conf, lease.ns)
    wanted = conf.get("checkpoint_map", {}).get(lease.ns) or (None if lease.ns else conf.get("checkpoint_id"))
    if head and wanted == head.id and not conf.get("checkpoint_ns"):
        conf["checkpoint_id"] = wanted = None  # UIs name the latest checkpoint; that is no rewind
    if wanted:
        saved = await Saved.load(admission.saver, conf, lease.ns, wanted)
    if saved:
        saved.require_readable(lease.thread_id)
        if isinstance(lease.db, Scratch):
            await lease.db.call(lease.db.restore, saved.records)
    # A parent graph sends its first input again on each resume, and so does a server that retries a run.
    server_run = conf.get("run_id") and str(conf["run_id"])
    is_repeat = (
        saved
        and saved.run
        and (lease.ns or (server_run and server_run == saved.point.metadata.get("run_id")))
    )
    is_repeat = is_repeat or (saved and saved.run and saved.run["id"] == admission.errand.run_id)
    if given is None or isinstance(given, Command) or is_repeat:
        admitted = await admission.resume(given, saved, is_nested=bool(lease.ns), is_rewind=bool(wanted))
    else:
        admitted = await admission.start(inputs.read_messages(given), saved, is_rewind=bool(wanted))
    return replace(admitted, head=head, exposure=admitted.exposure | (saved.exposure if saved else {}))


async def _begin(admission: Admission, admitted: Admitted) -> Scope:
    harness, lease, saver = admission.harness, admission.lease, admission.saver
    run, db = admitted.run, lease.db
    parent = admission.conf.get("checkpoint_map", {}).get("", "") if lease.ns else ""

    opening = runs.Opening(
        run=run,
        parent=parent,
        agent=harness.name,
        pattern=harness.pattern,
        limits=admitted.limits,
        spent=admitted.spent,
        decided=admitted.decided,
        background=admission.errand.background,
    )

    def mark_running() -> None:
        if runs.begin(lease, opening):
            for replaced in runs.replace_others(lease, run["id"], parent):
                requests.close(db, lease.thread_id, replaced, "another run took its place")
        if admission.errand.run_id and not admitted.is_resuming and not queue.is_queued(db, run["id"]):
            runs.cancel(db, lease.thread_id)  # a cancel came just before there was a run for it to find

    if saver or db.durable:
        await db.call(mark_running)
    meter = Meter(admitted.limits, admitted.spent.get(""))
    session = Session(
        harness=harness,
        run=run,
        lease=lease,
        saver=saver,
        tickets=admitted.tickets,
        spent=admitted.spent,
        exposure=admitted.exposure,
        playback=admission.errand.playback,
        model=admission.errand.model,
        cancelled=admitted.cancelled,
        is_resumed=admitted.is_resuming or bool(admitted.spent),
        meters={"": meter},
    )
    if session.tape and admitted.opening:
        session.tape.add({"opened": admitted.opening})
    session.outbox.heads[lease.ns] = admitted.head.point if admitted.head else None
    slots = [asyncio.Semaphore(harness.concurrency)]
    return Scope(
        session=session,
        harness=harness,
        ns=lease.ns,
        task=run["task"],
        meter=meter,
        slots=slots,
        daily=harness.daily,
        outcome=admitted.outcome,
    )

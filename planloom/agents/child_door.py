"""The door of an agent that runs below another. It joins its parent's session instead of opening one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from planloom.agents import inputs
from planloom.agents.door import Entry
from planloom.agents.saved import Saved
from planloom.harness import taping
from planloom.harness.exposure import absorb
from planloom.harness.meter import Meter
from planloom.harness.scope import Errand, Scope
from planloom.harness.screening import screen_messages, screen_task
from planloom.harness.setup import Harness
from planloom.plumbing import pregel
from planloom.plumbing.pregel import keys
from planloom.state.budget import tighter
from planloom.state.exposure import stamped_on


@asynccontextmanager
async def enter_child(harness: Harness, given: Any, conf: dict[str, Any]) -> AsyncIterator[Entry]:
    parent: Scope = conf[pregel.SCOPE]
    session, errand = parent.session, conf.get(pregel.CALL)
    # With no errand, a tool or a hook is calling, and already holds one of the parent's slots.
    inherited_slots = parent.slots if errand else []
    if not errand:
        await session.sync()  # if the tool is being retried, its last attempt's checkpoints must be there
    may_be_saved = session.is_resumed or not errand
    nth = pregel.namespaces(conf).used
    path = f"{parent.here()}{'>' if errand else '~'}{nth}/"
    errand = errand or Errand()
    ns = pregel.take_namespace(conf)
    ns = errand.continues or ns
    saved = await Saved.load(session.saver, conf, ns) if may_be_saved else None

    session.outbox.heads[ns] = saved.point if saved else None
    if saved and saved.run:
        saved.require_same_shape(harness, session.thread_id)
        run, outcome = saved.run, saved.outcome
        absorb(parent, saved.exposure)
        goes_on = bool(errand.continues and outcome and outcome["status"] == "budget")
        state = inputs.continuing_state(run) if goes_on else None
        spent = session.spent.get(ns) or (outcome["usage"] if outcome else None)
    else:
        messages = await screen_messages(harness, inputs.read_messages(given))
        run = inputs.new_run(harness, messages, {}, errand.task and await screen_task(harness, errand.task))
        if harness.memory:
            recalling = partial(harness.memory.at_start, run["task"], session.run)
            messages = inputs.with_recalled(messages, await taping.fact(parent, "recalled", recalling, nth))
        absorb(parent, stamped_on(messages))
        state, spent = inputs.starting_state(harness, run, messages), session.spent.get(ns)

    session.meters[ns] = meter = Meter(harness.limits, spent, parent.meter, errand.reserve)
    errand.scope = scope = Scope(
        session=session,
        parent=parent,
        path=path,
        harness=harness,
        ns=ns,
        task=run["task"],
        meter=meter,
        slots=[asyncio.Semaphore(harness.concurrency), *inherited_slots],
        daily=tighter(parent.daily, harness.daily),
        escalated=errand.escalated,
        send_event=parent.send_event or conf[keys.CONFIG_KEY_RUNTIME].stream_writer,
    )
    conf |= {
        pregel.SCOPE: scope,
        pregel.CALL: None,
        "checkpoint_ns": ns,
        keys.CONFIG_KEY_RESUMING: state is None,
    }
    try:
        with scope.traced():
            yield Entry(state, conf)
        session.spent.pop(ns, None)
    except BaseException:
        session.spent[ns] = meter.usage()
        raise
    finally:
        del session.meters[ns]
        session.outbox.heads.pop(ns, None)

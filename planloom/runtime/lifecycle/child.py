"""Entering an agent that runs below another. It joins its parent's session instead of opening one."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt

from planloom.errors import ConfigError
from planloom.plumbing import pregel
from planloom.plumbing.pregel import keys
from planloom.runtime import guards
from planloom.runtime.config import AgentConfig
from planloom.runtime.lifecycle import inputs
from planloom.runtime.lifecycle.saving import Saved
from planloom.runtime.lifecycle.start import Started, subgraph_namespace
from planloom.runtime.recording import tape
from planloom.runtime.scope import RunOptions, Scope
from planloom.runtime.task import Task
from planloom.state.agent import RunInfo
from planloom.state.budget import Meter, tighter


@asynccontextmanager
async def started_as_child(
    config: AgentConfig, given: Any, running: RunnableConfig, *, is_saved: bool
) -> AsyncIterator[Started]:
    conf, caller = dict(running["configurable"]), Task.of(running)
    parent, session, options = caller.scope, caller.scope.session, conf.get(pregel.OPTIONS) or RunOptions()
    # With no task from the parent, a node, a tool or a hook is calling, and may already hold one of its
    # slots.
    is_delegated, calls = options.task is not None, pregel.namespaces(conf)
    path, nth = f"{caller.place}{'>' if is_delegated else '~'}{calls.label}{calls.used}/", calls.used
    called_at, ns = subgraph_namespace(config, conf)
    ns, saver = options.continues or ns, session.saver if is_saved else None
    if saver:
        saver.allow(config.graph.types)
    may_be_saved = session.is_resumed or not is_delegated or caller.is_restart or config.graph.keeps_state
    saved = await Saved.load(saver, session.thread_id, ns) if may_be_saved else None
    if is_journalled := bool(saver and options.is_one_of_many and config.graph.is_one_call and not saved):
        conf[keys.CONFIG_KEY_CHECKPOINTER] = saver = None
    if saver:
        saver.prefetched[ns] = saved.point if saved else None
        saver.saved_later[ns] = config.graph.saved_later
    run, outcome = (saved.run, saved.outcome) if saved else (None, None)
    if saved and run and (options.continues or run.get("called_at", ns) == called_at):
        saved.require_same_shape(config.graph, session.thread_id)
        guards.absorb(parent, saved.exposure)
        given, spent = None, session.spent.get(ns) or (outcome["usage"] if outcome else None)
    else:
        run, given = await _first_input(config, given, parent, options.task, nth)
        outcome, spent = None, session.spent.get(ns)
        if called_at != ns:
            run["called_at"] = called_at
    session.meters[ns] = meter = Meter(config.limits, spent, parent.meter, options.reserve)
    # A user's graph calls its child again only when it has more to spend.
    may_go_on = options.continues or not (parent.config.graph.is_pattern or meter.exhausted())
    if config.graph.is_pattern and outcome and outcome["status"] == "budget" and may_go_on:
        given, outcome = inputs.continuing_state(run), None
    options.scope = scope = Scope(
        session=session,
        parent=parent,
        path=path,
        config=config,
        ns=ns,
        meter=meter,
        slots=[
            asyncio.Semaphore(config.concurrency),
            *(parent.slots if is_delegated and not caller.is_in_tool else ()),
        ],
        daily=tighter(parent.daily, config.daily),
        escalated=options.escalated,
        speaks=parent.speaks and options.speaks,
        is_for_a_tool=caller.is_in_tool,
        is_journalled=is_journalled,
        send_event=parent.send_event or conf[keys.CONFIG_KEY_RUNTIME].stream_writer,
        outcome=outcome,
        run=run,
        must_choose=config.depends_on_the_run or bool(parent.config.toolbox.left_out),
    )
    conf |= {
        pregel.SCOPE: scope,
        pregel.OPTIONS: None,
        "checkpoint_ns": ns,
        keys.CONFIG_KEY_RESUMING: given is None,
    }
    try:
        with scope.traced():
            yield Started(scope, given, conf)
    except GraphInterrupt as pause:
        if not is_delegated:
            caller.managed.pauses.append(pause.args[0])  # in case the caller catches it
        raise
    finally:
        del session.meters[ns]
        session.spent.pop(ns, None)
        if scope.halt or not scope.outcome:  # its checkpoints do not say what it has spent
            session.spent[ns] = meter.usage()
        if saver:
            saver.prefetched.pop(ns, None)
            saver.saved_later.pop(ns, None)
    # A pattern's tool gets a pattern's partial answer. Anywhere else, the caller must not go on as if all
    # were well.
    is_between_patterns = parent.config.graph.is_pattern and config.graph.is_pattern
    if not (is_delegated or is_between_patterns) and (halt := scope.parents_halt()):
        caller.managed.stop = halt
        raise halt


async def _first_input(
    config: AgentConfig, given: Any, parent: Scope, task: str | None, nth: int
) -> tuple[RunInfo, Any]:
    vault = parent.session.vault
    if config.reversible_guard and not vault:
        raise ConfigError(
            f"{config.name} has redact(reversible=True), and the agent above it could not restore its "
            "placeholders. Give that guard to the top agent, which covers its children."
        )
    if config.graph.is_pattern:
        messages = await guards.screen_messages(config, inputs.read_messages(given), vault)
        asked = inputs.task_in(messages)
    else:
        given, asked = await inputs.screened_input(config, given, vault)
        messages = inputs.messages_in(given)
    run = inputs.new_run(config, await guards.screen_task(config, task, vault) if task else asked, {})
    if config.memory and messages:
        recalling = partial(config.memory.at_start, run["task"], parent.session.run)
        messages = inputs.with_recalled(messages, await tape.fact(parent, "recalled", recalling, nth))
        given = inputs.with_messages(given, messages)
    guards.absorb(parent, guards.stamped_on(messages))
    return run, inputs.starting_state(config, run, messages) if config.graph.is_pattern else given

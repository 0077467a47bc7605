"""Entering a run: take the thread, check the input, record its decisions, and open a session."""

import asyncio
import re
import warnings
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.types import Command, Interrupt, StateSnapshot

from planloom.errors import ConfigError, ThreadBusyError, UnknownThreadError
from planloom.plumbing import pregel
from planloom.plumbing.pregel import keys
from planloom.runtime import guards, steering
from planloom.runtime.approvals import chat_ui, inbox, interrupts, resuming
from planloom.runtime.approvals.requests import StoredRequest
from planloom.runtime.config import AgentConfig
from planloom.runtime.lifecycle import inputs, replacing
from planloom.runtime.lifecycle.finish import finish
from planloom.runtime.lifecycle.saving import RunSaver, Saved, Saver
from planloom.runtime.recording.tape import Tape
from planloom.runtime.scope import RunOptions, Scope, Session
from planloom.runtime.task import Task, counts_direct_calls
from planloom.runtime.vault import Vault
from planloom.state.agent import Exposure, Outcome, RunInfo
from planloom.state.budget import Halt, Limits, Meter
from planloom.state.tape import EDITION
from planloom.storage import following, owners, queue, runs
from planloom.storage.database import Sql
from planloom.storage.leases import Lease, holding, writing_for
from planloom.storage.sqlite.database import Scratch

_WHERE_TO_LOOK = "Check the id and db=. If the agent is a node of your graph, call graph.invoke(None, config)"


@dataclass(frozen=True)
class Started:
    """What LangGraph is given in place of the caller's input and `configurable`."""

    scope: Scope
    input: Any
    conf: dict[str, Any]


@asynccontextmanager
async def started(
    config: AgentConfig,
    given: Any,
    conf: dict[str, Any],
    options: RunOptions,
    checkpointer: Saver | None,
    admitting: "Callable[..., Admission]",
) -> AsyncIterator[Started]:
    """`invoke`, `stream`, `run`, Studio and parent graphs all come through here.

    `finish` runs on the way out.
    """
    thread_id = inputs.checked_thread_id(conf.get("thread_id"))
    if checkpointer or config.graph.is_pattern:
        conf["thread_id"] = thread_id
    if options.limits:
        config.require_prices(options.limits)
    if isinstance(given, Command) and config.graph.is_pattern:
        resuming.require_a_decision(given)
    called_at, ns = subgraph_namespace(config, conf) if pregel.is_nested(conf) else ("", "")
    db = config.db or _scratch(config, checkpointer)
    caller = inputs.caller_of(conf, options)
    # Before the lease, which would show a stranger that the thread is busy.
    if db.durable and caller is not owners.OPERATOR:
        is_resume = given is None or (isinstance(given, Command) and given.resume is not None)
        claim = None if is_resume else caller.as_owner(config.private_to)
        await db.call(partial(owners.admit, db, thread_id, caller, claim, is_node=bool(ns)))
    try:
        async with holding(db, thread_id, ns) as lease:
            saver = RunSaver(checkpointer, lease) if checkpointer else None
            admission = admitting(config, lease, saver, conf, options, called_at)
            with writing_for(lease):
                admitted = await admission.admit(given)
            options.scope = scope = await admission.open_session(admitted)
            conf |= {pregel.SCOPE: scope, pregel.OPTIONS: None, keys.CONFIG_KEY_CHECKPOINTER: saver}
            if config.graph.is_pattern:
                conf |= dict.fromkeys(inputs.CALLER_KEYS)  # saved with the run, not with each checkpoint
            if ns:
                conf |= {"checkpoint_ns": ns, keys.CONFIG_KEY_RESUMING: admitted.is_resuming}
            failure: BaseException | None = None
            lease.before_release = lambda: _leave(scope, failure)
            try:
                with scope.traced():
                    yield Started(scope, admitted.input, conf)
            except BaseException as error:
                failure = error
                raise
    except ThreadBusyError:
        await db.call(resuming.explain_if_decided, db, thread_id, getattr(given, "resume", None))
        raise


async def _leave(scope: Scope, failure: BaseException | None) -> None:
    try:
        await finish(scope, failure)  # which waits for any write that is using them
    finally:
        await scope.session.close_deps()


def subgraph_namespace(config: AgentConfig, conf: dict[str, Any]) -> tuple[str, str]:
    """Where it is called, and where it is saved. With `checkpointer=True` it keeps one state across calls."""
    called_at = pregel.take_namespace(conf)
    return called_at, re.sub(r":[^|]*", "", called_at) if config.graph.keeps_state else called_at


def _scratch(config: AgentConfig, saver: Saver | None) -> Scratch:
    if saver and any(tool.writes and tool.is_declared for tool in config.all_tools()):
        warnings.warn(
            f"{config.name} has a checkpointer but no db=, so no ledger protects its writes: after a crash "
            "or two resumes at once, one may run twice.",
            stacklevel=2,
        )
    return Scratch(inline=saver is None)


@dataclass(kw_only=True)
class Admitted:
    run: RunInfo
    input: Any
    limits: Limits
    opening: dict[str, Any]  # what the tape must know of this entry to the run
    is_resuming: bool = False
    row: runs.RunRow | None = None
    spent: runs.Spent = field(default_factory=dict)
    requests: dict[str, StoredRequest] = field(default_factory=dict)
    exposure: Exposure = field(default_factory=dict)
    answers_sent: dict[str, bool] = field(default_factory=dict)
    outcome: Outcome | None = None  # set if the run has ended already
    is_left_to_the_graph: bool = False  # its resume value goes to LangGraph as it came
    halt: Halt | None = None  # set if a user's graph has stopped, and may not go on


@dataclass
class Admission:
    """What a caller may do with a thread as it stands: start a run, or carry one on.

    This is a pattern's way. `GraphAdmission` has what differs for a user's graph.
    """

    config: AgentConfig
    lease: Lease
    saver: RunSaver | None
    conf: dict[str, Any]
    options: RunOptions
    called_at: str
    snapshot: Callable[[RunSaver, RunnableConfig], Awaitable[StateSnapshot]] = field(kw_only=True)
    is_rewind: bool = False
    names_the_head: bool = False
    vault: Vault | None = None

    async def admit(self, given: Any) -> Admitted:
        saved = await self._load()
        if saved and saved.run and "owner" in saved.run:
            inputs.caller_of(self.conf, self.options).require_access(self.lease.thread_id, saved.run["owner"])
        if self.config.reversible_guard:
            if self.saver and not self.lease.db.durable:
                raise ConfigError(
                    "redact(reversible=True) keeps a thread's values in the database, and a checkpointer "
                    "alone would lose them. Build the agent with db=."
                )
            self.vault = await guards.open_vault(self.config, self.lease.db, self.lease.thread_id)
        carries_on = given is None or isinstance(given, Command) or bool(saved and self._is_repeat(saved))
        if saved and not carries_on and (self.config.graph.is_pattern or self.lease.db.durable):
            given = replacing.without_placeholders(given)
        admitted = await (self.resume(given, saved) if carries_on else self.start(given, saved))
        admitted.exposure |= saved.exposure if saved else {}
        kept = admitted.row.configurable if admitted.row else {}
        self.conf |= {key: value for key, value in kept.items() if key not in self.options.given_keys}
        return admitted

    async def open_session(self, admitted: Admitted) -> Scope:
        config, lease, options, run, row = self.config, self.lease, self.options, admitted.run, admitted.row
        context = inputs.context_of(config, run, options, lease)
        # An agent that a tool runs on a thread of its own still spends its caller's budget.
        caller = Task.running() if counts_direct_calls() else None
        if caller and caller.scope.session.options.playback and caller.scope.session.config.is_dry_run:
            caller.managed.stop = ConfigError(
                f"A replay cannot play {config.name}, which a node started with run(): that is a run of its "
                "own, and would act for real. Start it with current_run().call_agent(), and export again."
            )
            raise caller.managed.stop
        joins_saves = config.graph.is_pattern and not (options.is_watched or lease.ns)
        begins_later = joins_saves and self._does_nothing_before_a_save(admitted)
        if (self.saver or lease.db.durable) and not begins_later:
            await lease.db.call(self._mark_running, admitted, admitted.spent)
        session = Session(
            config=config,
            options=options,
            run=run,
            lease=lease,
            saver=self.saver,
            requests=admitted.requests,
            spent=admitted.spent,
            exposure=admitted.exposure,
            context=context,
            vault=self.vault,
            cancelled=bool(row and row.cancelled)
            or any(s.cancels_its_run for s in admitted.requests.values()),
            follows_a_crash=bool(row and row.status == "running"),
            is_resumed=admitted.is_resuming or bool(admitted.spent),
        )
        session.answers_sent = admitted.answers_sent
        session.outbox.begin = partial(self._mark_running, admitted) if begins_later else None
        session.meters[""] = meter = Meter(
            admitted.limits, admitted.spent.get(""), caller.scope.meter if caller else None
        )
        if config.is_taped and self.saver:
            session.tape = Tape(session.outbox, options.playback)
            if admitted.opening:
                session.tape.add({"opened": admitted.opening | {"edition": EDITION}})
        if row and row.status in ("running", "failed"):
            if session.tape and not admitted.outcome:
                session.tape.add({"resumed": row.status})
            for message_id in await lease.db.call(
                following.unfinished_text, lease.db, lease.thread_id, run["id"]
            ):
                session.keep({"event": "text_discarded", "message_id": message_id, "agent": config.name})
        if self.saver:
            self.saver.saved_later[lease.ns] = config.graph.saved_later
            self.saver.holds_back_the_last = joins_saves
        slots = [asyncio.Semaphore(config.concurrency)]
        return Scope(
            session=session,
            config=config,
            ns=lease.ns,
            run=run,
            meter=meter,
            slots=slots,
            daily=config.daily,
            outcome=admitted.outcome,
            halt=admitted.halt,
            must_choose=config.depends_on_the_run,
        )

    async def _load(self) -> Saved | None:
        """The checkpoint to follow on from: the latest, unless the caller is rewinding."""
        conf, lease = self.conf, self.lease
        graph, is_new = self.config.graph, False
        if self.saver and self.saver.in_the_database_of(lease):
            is_new = lease.head is None
            if lease.head and (graph.is_pattern or "messages" in graph.deltas):
                self.saver.read_messages_ahead(pregel.checkpoint_at(conf, lease.ns, lease.head))
        head = saved = None if is_new else await Saved.load(self.saver, lease.thread_id, lease.ns)
        wanted = conf.get("checkpoint_map", {}).get(lease.ns) or (
            None if lease.ns else conf.get("checkpoint_id")
        )
        if head and wanted == head.id and not conf.get("checkpoint_ns"):
            conf["checkpoint_id"] = wanted = None  # UIs name the latest checkpoint; that is no rewind
            self.names_the_head = True
        if wanted:
            saved, self.is_rewind = await Saved.load(self.saver, lease.thread_id, lease.ns, wanted), True
        if self.saver:
            self.saver.prefetched[lease.ns] = head.point if head else None
        if saved:
            saved.require_readable(lease.thread_id)
            if isinstance(lease.db, Scratch):
                await lease.db.call(lease.db.restore, saved.records)
        return saved

    def _is_repeat(self, saved: Saved) -> bool:
        """A parent graph sends its first input again on each resume, as do servers and workers that retry."""
        if not (run := saved.run):
            return False
        server_run = self.conf.get("run_id") and str(self.conf["run_id"])
        is_same_call = self.lease.ns and run.get("called_at", self.lease.ns) == self.called_at
        return bool(
            is_same_call
            or run["id"] == self.options.run_id
            or (server_run and server_run == saved.point.metadata.get("run_id"))
        )

    async def new_run(self, task: str, caller: Mapping[str, Any], base: Saved | None) -> RunInfo:
        can_keep = bool(self.saver) and (self.lease.db.durable or self.options.caller is not None)
        run, playback = inputs.new_run(self.config, task, caller), self.options.playback
        inputs.add_context(self.config, run, self.options, can_keep=can_keep)
        if self.options.run_id:
            run["id"] = self.options.run_id
            await self.lease.db.call(self._require_still_queued, run["id"])
        if self.saver and not self.lease.db.durable:
            claim = inputs.caller_of(self.conf, self.options).as_owner(self.config.private_to)
            is_first = not base or (base.is_an_update and not base.run)
            if owner := claim if is_first else base and base.run and base.run.get("owner"):
                run["owner"] = owner
        if base:
            run["first_step"] = base.point.metadata["step"] + 1
        if base and base.run:
            run["forked_from"] = base.run["forked_from"]
            if not (base.outcome or self.is_rewind) and await self.lease.db.call(
                self._is_cut_short, base, base.run
            ):
                run["replaces"] = [*base.run["replaces"], base.run["id"]]
        if self.vault or (base and base.run and "has_placeholders" in base.run):
            run["has_placeholders"] = True
        if playback:
            run["forked_from"], run["has_old_review"] = playback.forked_from, playback.has_old_review
        if self.called_at != self.lease.ns:
            run["called_at"] = self.called_at
        return run

    async def start(self, given: Any, base: Saved | None) -> Admitted:
        config, options, messages = self.config, self.options, inputs.read_messages(given)
        if not self.lease.ns:  # a parent graph sends its whole state
            inputs.require_only_messages(given)
        if not (options.run_id or options.playback):  # those were screened before they were stored
            messages = await guards.screen_messages(config, messages, self.vault)
        caller = self.conf if options.caller is None else options.caller
        run = await self.new_run(inputs.task_in(messages), caller, base)
        if config.memory and not options.playback:
            messages = inputs.with_recalled(messages, await config.memory.at_start(run["task"], run))
        state = inputs.starting_state(config, run, [*await self.loose_ends(run, base), *messages])
        carried = options.playback.start if options.playback else {}
        exposure = guards.merged([carried.get("exposure"), state.get("exposure")])
        opening = {"head": base and base.id, "last_message": messages[-1].id, "budget": options.limits}
        return Admitted(
            run=run,
            input=carried | state | ({"exposure": exposure} if exposure else {}),
            exposure=exposure,
            limits=config.limits | options.limits,
            opening=opening | ({"state": carried} if carried else {}),
        )

    async def resume(self, given: Any, saved: Saved | None) -> Admitted:
        db, thread_id = self.lease.db, self.lease.thread_id
        if not (saved and saved.run):
            hint = _WHERE_TO_LOOK if self.saver else "Nothing is saved: build the agent with db="
            raise UnknownThreadError(f"There is no run on thread {thread_id!r} to resume. {hint}.")
        run, outcome = saved.run, saved.outcome
        if not (self.lease.ns or self.is_rewind):
            await db.call(self._require_no_lost_start, run)
            if given and resuming.is_a_dismissal(given) and (self.config.graph.is_pattern or db.durable):
                given = None if await db.call(resuming.dismiss, db, thread_id, run["id"]) else given
        row = await db.call(runs.find, db, thread_id, run["id"])
        if not row and db.durable:  # a checkpointer of the user's own outlives an erase
            await db.call(runs.require_not_erased, db.query, thread_id)
        admitted = Admitted(
            run=run,
            input=None,
            limits=(row.limits if row else self.config.limits) | self.options.limits,
            spent=row.spent if row else {"": outcome["usage"]} if outcome else {},
            row=row,
            requests=await db.call(inbox.current, db, thread_id, run["id"]),
            is_resuming=True,
            opening={"rewound": True} if self.is_rewind else {},
            outcome=outcome,
        )
        if self.is_rewind:
            resuming.require_no_stale_click(given, admitted.requests)
        goes_on = self.is_out_of_budget(admitted) and self._has_more_budget(admitted)
        if (goes_on or not outcome) and (self.config.graph.is_pattern or db.durable):
            saved.require_same_shape(self.config.graph, thread_id)
        await self._take_answers(admitted, given if isinstance(given, Command) else None, saved)
        if self.is_out_of_budget(admitted):
            self.after_budget(admitted, goes_on=goes_on)
        if goes_on and not self.is_rewind:
            admitted.opening = {"budget": self.options.limits}
        return admitted

    def is_out_of_budget(self, admitted: Admitted) -> bool:
        return admitted.outcome is not None and admitted.outcome["status"] == "budget"

    def after_budget(self, admitted: Admitted, *, goes_on: bool) -> None:
        if goes_on:
            admitted.input = inputs.continuing_state(admitted.run)
            admitted.is_resuming, admitted.outcome = False, None

    async def _take_answers(self, admitted: Admitted, given: Command[Any] | None, saved: Saved) -> None:
        """Record a resume's decisions, and hand the graph those that it does not read from their rows."""
        db, thread_id, run_id = self.lease.db, self.lease.thread_id, admitted.run["id"]
        shown = await self.still_shown(saved, admitted)
        if given or self.lease.ns:
            shown = resuming.without_waits(shown, given and given.resume)
        if given and self.saver and self.names_the_head and len(resuming.listed_decisions(given.resume)) > 1:
            seen = await self.snapshot(self.saver, saved.point.config)
            given = replace(given, resume=chat_ui.keyed_by_request(given.resume, seen, admitted.requests))
        if self.lease.ns and self.saver:
            answers = await resuming.from_parent(self.conf, self.saver, admitted.requests, shown)
        else:
            answers = (
                {} if given is None or given.resume is None else self.address(given.resume, admitted, shown)
            )
        if answers:
            await resuming.record_resume(db, self.config, answers, admitted.requests, shown)
            admitted.row = await db.call(runs.find, db, thread_id, run_id)
            admitted.requests = await db.call(inbox.current, db, thread_id, run_id)
        if admitted.is_left_to_the_graph or not (
            answers or any(s.terms.interrupt_id for s in admitted.requests.values())
        ):
            admitted.input = given
            return
        resume, admitted.answers_sent = resuming.for_the_graph(answers, admitted.requests, shown)
        if self.vault:
            resume = await interrupts.with_placeholders(self.vault, admitted.requests, resume)
        command = replace(given or Command(), resume=resume or None)
        admitted.input = command if resume or command.update is not None or command.goto else None

    async def still_shown(self, saved: Saved, admitted: Admitted) -> list[Interrupt]:
        return saved.interrupts

    def address(self, value: object, admitted: Admitted, shown: list[Interrupt]) -> dict[str, Any]:
        return resuming.address(value, admitted.requests, shown)

    def _has_more_budget(self, admitted: Admitted) -> bool:
        may_have_changed = self.options.limits or any(member.daily for member in self.config.family())
        return bool(may_have_changed) and not Meter(admitted.limits, admitted.spent.get("")).exhausted()

    def _does_nothing_before_a_save(self, admitted: Admitted) -> bool:
        """If so, that save can make the run's row. Users' code that came sooner might need the row."""
        config, is_new = self.config, not (admitted.row or admitted.is_resuming)
        is_one_database = bool(self.saver and self.saver.in_the_database_of(self.lease))
        return is_new and is_one_database and not (config.middleware or config.depends_on_the_run)

    def _mark_running(self, admitted: Admitted, spent: runs.Spent, sql: Sql | None = None) -> bool:
        """Says whether the run has been cancelled already."""
        config, lease, run = self.config, self.lease, admitted.run
        opening = runs.Opening(
            run=run,
            parent=self.conf.get("checkpoint_map", {}).get("", "") if lease.ns else "",
            agent=config.name,
            pattern=config.pattern,
            limits=admitted.limits,
            spent=spent,
            decided=admitted.row.decided if admitted.row else 0,
            background=self.options.background,
            has_ended=admitted.outcome is not None,
            configurable=inputs.keys_to_keep(config, self.conf),
        )
        if runs.begin(lease, opening, sql):
            for replaced in runs.replace_others(lease, run["id"], opening.parent):
                inbox.close(lease.db, lease.thread_id, replaced, "another run took its place")
        if not self.options.run_id or admitted.is_resuming or queue.is_queued(lease.db, run["id"]):
            return False
        runs.cancel(lease.db, lease.thread_id)  # a cancel came just before there was a run for it to find
        return True

    def may_be_unfinished(self, head: Saved, row: runs.RunRow | None) -> bool:
        """Of a run whose checkpoint has no outcome."""
        return True

    def _is_cut_short(self, head: Saved, run: RunInfo) -> bool:
        """Whether a new message replaces this run."""
        row = runs.find(self.lease.db, self.lease.thread_id, run["id"])
        if row and (row.cancelled or row.status in ("budget", "cancelled")):
            return True
        if is_unfinished := self.may_be_unfinished(head, row):
            is_paused = bool(row and row.status == "waiting" and not self.config.graph.is_pattern)
            replacing.require_nothing_open(self.lease, head, run["id"], is_paused=is_paused)
        return is_unfinished

    async def loose_ends(self, run: RunInfo, base: Saved | None) -> list[BaseMessage]:
        """What goes before a new message: results that a replaced run did not save, and unread steers."""
        is_steered = self.lease.is_steered and not self.lease.ns
        unread = await steering.left_over(self.lease, run) if is_steered else []
        if not (self.saver and base and run["replaces"]):
            return [*unread]
        messages = inputs.messages_in((await self.snapshot(self.saver, base.point.config)).values)
        results = await self.lease.db.call(replacing.missing_results, self.config, self.lease, base, messages)
        return [*results, *unread]

    def _require_still_queued(self, run_id: str) -> None:
        """The worker read the message before it had the thread."""
        row = runs.find(self.lease.db, self.lease.thread_id, run_id)
        has_run = row and (row.has_begun or row.status not in ("running", "failed"))
        if has_run or not queue.is_queued(self.lease.db, run_id):
            raise ThreadBusyError(f"Queued run {run_id} has been started elsewhere, or cancelled.")

    def _require_no_lost_start(self, run: RunInfo) -> None:
        db, thread_id = self.lease.db, self.lease.thread_id
        latest = runs.latest(db, thread_id)
        if (
            latest
            and latest.id != run["id"]
            and latest.status in ("running", "failed")
            and not latest.has_begun
        ):
            runs.replace_others(self.lease, run["id"])
            raise UnknownThreadError(
                f"The last message to thread {thread_id!r} was never saved, and nothing ran. Send it again."
            )

"""`Agent`: a compiled graph whose every way in passes through the runtime."""

from collections.abc import AsyncGenerator, Iterable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager, aclosing, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, Self, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.types import StateSnapshot
from pydantic import BaseModel, JsonValue

from planloom.agents.export import recording_of
from planloom.agents.following import events_of
from planloom.agents.nesting import parents_own_keys
from planloom.agents.state_access import StateAccess
from planloom.agents.threads import cancel_thread
from planloom.errors import (
    ConfigError,
    IncompatibleThreadError,
    ThreadBusyError,
    ThreadWaitingError,
    UnknownThreadError,
)
from planloom.models.model import ModelLike, as_model
from planloom.plumbing import pregel
from planloom.plumbing.threads import in_thread, iterate_sync, run_sync
from planloom.runtime import guards
from planloom.runtime.actions.undo import Rollback, undo_writes
from planloom.runtime.approvals import gate, inbox
from planloom.runtime.config import AgentConfig
from planloom.runtime.lifecycle import inputs
from planloom.runtime.lifecycle.child import started_as_child
from planloom.runtime.lifecycle.finish import ended_event, read_run
from planloom.runtime.lifecycle.inputs import Content, TaskInput
from planloom.runtime.lifecycle.reopening import reopened
from planloom.runtime.lifecycle.saving import RunSaver, Saver
from planloom.runtime.lifecycle.start import Admission, Started, started
from planloom.runtime.lifecycle.users_graph import going_on_at_once
from planloom.runtime.recording.fork import Prefix, starting_input
from planloom.runtime.run import Run, T
from planloom.runtime.scope import RunOptions
from planloom.state.agent import AgentInput, context_jsonschema, named_by_assistant
from planloom.state.budget import Budget, stated
from planloom.state.events import Event
from planloom.state.messages import is_note
from planloom.state.tape import Recording
from planloom.storage import owners, placeholders, queue, runs, steering
from planloom.storage.checkpoints import OwnSaver
from planloom.storage.leases import holding
from planloom.storage.owners import Caller
from planloom.storage.sqlite.database import Sqlite

if TYPE_CHECKING:
    from planloom.storage.postgres.database import Postgres

_COLLECTED = "__planloom_collected__"  # from `ainvoke`, whose caller sees no chunk until the run is over


class Agent(StateAccess, Generic[T]):
    """A compiled graph. LangGraph's own calls work on it, with every guarantee of the library."""

    _admission = Admission

    def __init__(self, *, agent_config: AgentConfig, **compiled: object) -> None:
        super().__init__(**cast(dict[str, Any], compiled))
        self.agent_config = agent_config
        if isinstance(self.checkpointer, OwnSaver):
            self.checkpointer.close_requests = inbox.close

    async def arun(
        self,
        task: TaskInput,
        *,
        thread_id: str | None = None,
        user: JsonValue = None,
        tenant: JsonValue = None,
        context: object = None,
        budget: Budget | None = None,
    ) -> Run[T]:
        """The async form of `run`."""
        options = RunOptions(limits=stated(budget), **self._caller(user, tenant, context))
        return await self._drive(inputs.as_input(task, self.agent_config.graph), thread_id, options)

    def run(
        self,
        task: TaskInput,
        *,
        thread_id: str | None = None,
        user: JsonValue = None,
        tenant: JsonValue = None,
        context: object = None,
        budget: Budget | None = None,
    ) -> Run[T]:
        """Work on `task` until the run ends or waits for a person. `budget` overrides the limits it names."""
        return run_sync(
            self.arun(task, thread_id=thread_id, user=user, tenant=tenant, context=context, budget=budget)
        )

    async def aresume(
        self,
        thread_id: str,
        *,
        user: JsonValue = None,
        tenant: JsonValue = None,
        budget: Budget | None = None,
        context: object = None,
    ) -> Run[T]:
        """The async form of `resume`."""
        options = RunOptions(limits=stated(budget), context=context, caller=self._named(user, tenant))
        return await self._drive(None, inputs.named_thread_id(thread_id), options)

    def resume(
        self,
        thread_id: str,
        *,
        user: JsonValue = None,
        tenant: JsonValue = None,
        budget: Budget | None = None,
        context: object = None,
    ) -> Run[T]:
        """Carry on after a crash, after decisions in the inbox, or with a larger budget.

        `user` and `tenant` say who asks. `context` is for a run whose context could not be saved.
        """
        return run_sync(self.aresume(thread_id, user=user, tenant=tenant, budget=budget, context=context))

    def submit(
        self,
        task: TaskInput,
        *,
        thread_id: str | None = None,
        user: JsonValue = None,
        tenant: JsonValue = None,
        context: object = None,
        budget: Budget | None = None,
    ) -> str:
        """Queue a run for a worker, behind any that its thread already has, and return the thread's id."""
        return self._queue(task, thread_id, user=user, tenant=tenant, context=context, budget=budget)

    async def asubmit(
        self,
        task: TaskInput,
        *,
        thread_id: str | None = None,
        user: JsonValue = None,
        tenant: JsonValue = None,
        context: object = None,
        budget: Budget | None = None,
    ) -> str:
        """The async form of `submit`."""
        return await in_thread(
            self.submit, task, thread_id=thread_id, user=user, tenant=tenant, context=context, budget=budget
        )

    async def ajoin_stream(
        self, thread_id: str, *, after: int | None = None, user: JsonValue = None, tenant: JsonValue = None
    ) -> AsyncGenerator[Event, None]:
        """The async form of `join_stream`."""
        db, thread_id = await self._reach("join_stream", thread_id, user, tenant)
        async with aclosing(events_of(db, thread_id, after)) as events:
            async for event in events:
                yield cast(Event, event)

    def join_stream(
        self, thread_id: str, *, after: int | None = None, user: JsonValue = None, tenant: JsonValue = None
    ) -> Iterator[Event]:
        """The events of the thread's latest run, from any process, until it ends or waits for a person.

        With `after`, an event's `seq`, it gives all that have come since. To leave does not affect the run.
        """
        return iterate_sync(self.ajoin_stream(thread_id, after=after, user=user, tenant=tenant))

    async def asteer(
        self, thread_id: str, message: Content, *, user: JsonValue = None, tenant: JsonValue = None
    ) -> None:
        """The async form of `steer`."""
        db, thread_id = await self._reach("steer", thread_id, user, tenant)
        messages = inputs.read_messages({"messages": [("user", message)]})
        vault = None
        if self.agent_config.reversible_guard:
            last = await db.call(runs.latest, db, thread_id)
            queued = await db.call(queue.oldest, db, thread_id)
            if last or queued:  # or nothing would ever delete the values
                vault = await guards.open_vault(self.agent_config, db, thread_id)
        [said] = await guards.screen_messages(self.agent_config, messages, vault)
        if not await db.call(
            steering.add, db, thread_id, steering.Steer(id=str(said.id), content=said.content)
        ):
            raise UnknownThreadError(
                f"Thread {thread_id!r} has no run under way. Send this with run() or submit()."
            )

    def steer(
        self, thread_id: str, message: Content, *, user: JsonValue = None, tenant: JsonValue = None
    ) -> None:
        """Add to what the user has said. The thread's run reads it before its next model call."""
        run_sync(self.asteer(thread_id, message, user=user, tenant=tenant))

    async def afork(
        self,
        thread_id: str,
        *,
        step: int,
        message: str | None = None,
        model: ModelLike | None = None,
        user: JsonValue = None,
        tenant: JsonValue = None,
    ) -> Run[T]:
        """The async form of `fork`."""
        db, thread_id = await self._reach("fork", thread_id, user, tenant)
        recording = await db.call(recording_of, db, thread_id)
        if recording.pattern != self.agent_config.pattern:
            raise IncompatibleThreadError(
                f"Thread {thread_id!r} was run by a {recording.pattern} agent. Fork it with one of those."
            )
        options = RunOptions(
            limits=recording.given_limits,
            playback=Prefix(recording, step),
            model=None if model is None else as_model(model),
        )
        asker = self._named(user, tenant)
        is_its_tenant = asker["tenant"] in (None, recording.start.caller["tenant"])
        if asker["user"] is not None or not is_its_tenant:
            recording.start.caller |= asker  # who has memories of her own
        fork_id = inputs.checked_thread_id(None)
        await db.call(owners.inherit, db, fork_id, thread_id, Caller.of(**asker))
        if self.agent_config.reversible_guard and is_its_tenant:
            await db.call(placeholders.copy, db, thread_id, fork_id)
        return await self._play(recording, fork_id, options, message)

    def fork(
        self,
        thread_id: str,
        *,
        step: int,
        message: str | None = None,
        model: ModelLike | None = None,
        user: JsonValue = None,
        tenant: JsonValue = None,
    ) -> Run[T]:
        """Start a new thread that plays the last run of this one up to a step, and goes on for real from it.

        `message` replaces the run's task. `model` replaces the agent's own, until the fork ends or pauses.
        """
        return run_sync(
            self.afork(thread_id, step=step, message=message, model=model, user=user, tenant=tenant)
        )

    async def acancel(self, thread_id: str, *, user: JsonValue = None, tenant: JsonValue = None) -> None:
        """The async form of `cancel`."""
        db, thread_id = await self._reach("cancel", thread_id, user, tenant)
        if await db.call(cancel_thread, db, thread_id):
            # If someone is running it, they will stop. If not, write its outcome from here.
            with suppress(ThreadBusyError, UnknownThreadError, IncompatibleThreadError):
                await self._drive(None, thread_id, RunOptions(needs_no_context=True))

    def cancel(self, thread_id: str, *, user: JsonValue = None, tenant: JsonValue = None) -> None:
        """Stop the thread's run, wherever it is, and close its requests. A write under way finishes."""
        run_sync(self.acancel(thread_id, user=user, tenant=tenant))

    async def arollback(
        self, thread_id: str, *, user: JsonValue = None, tenant: JsonValue = None
    ) -> Rollback:
        """The async form of `rollback`."""
        db, thread_id = await self._reach("rollback", thread_id, user, tenant)
        async with holding(db, thread_id) as lease:
            if not (last := await db.call(runs.latest, db, lease.thread_id, self.agent_config.name)):
                raise UnknownThreadError(f"{self.name} has no run on thread {thread_id!r} in {db.label}.")
            if last.status in runs.UNFINISHED_STATUSES:
                raise ThreadWaitingError(
                    f"Thread {thread_id!r} has an unfinished run. Cancel it, then roll back."
                )
            async with reopened(
                self.agent_config, lease, last, self.checkpointer, self.context_schema
            ) as scope:
                report = await undo_writes(self.agent_config, lease, last.id, scope=scope)
        return await db.call(placeholders.for_the_user, db, thread_id, report)

    def rollback(self, thread_id: str, *, user: JsonValue = None, tenant: JsonValue = None) -> Rollback:
        """Undo the writes of the thread's last run, newest first, and report those that could not be."""
        return run_sync(self.arollback(thread_id, user=user, tenant=tenant))

    async def _astream(
        self, input: object, config: RunnableConfig | None = None, **options: object
    ) -> AsyncGenerator[object, None]:
        merged = pregel.ensure_config(self.config, config)
        is_watched = _is_watched(merged, options, is_collected=bool(options.pop(_COLLECTED, False)))
        conf, saver = merged["configurable"], pregel.checkpointer_for(self, merged)
        if saver and (self.agent_config.db or self.agent_config.graph.is_pattern or pregel.SCOPE in conf):
            options.pop("checkpoint_during", None)
            options["durability"] = "sync"  # anything less can lose a finished step
        elif self.agent_config.graph.is_pattern:
            options["durability"] = None
        pause, is_nested = _PauseBuffer(options), pregel.is_nested(conf)
        if is_nested and self.agent_config.graph.is_pattern and (theirs := parents_own_keys(self, conf)):
            options["output_keys"] = [key for key in self.output_channels if key not in theirs]
        async with self._started(
            input, config or {}, merged, saver, options.get("context"), is_watched=is_watched
        ) as start:
            passing: Started | None = start
            scope = start.scope
            if scope.is_journalled:
                options["durability"] = None
            if scope.session.requests and not scope.parent:
                for chunk in pregel.as_chunks("custom", await gate.announce_decisions(scope), options):
                    yield chunk
            while passing:
                pause.clear()
                async with aclosing(self._chunks(passing, config or {}, options)) as chunks:
                    async for chunk in chunks:
                        if not pause.is_a_note(chunk) and (is_nested or not pause.keeps(chunk)):
                            yield scope.for_its_caller(chunk)
                passing = (
                    await going_on_at_once(start)
                    if start.scope.session.interrupted_by and not is_nested
                    else None
                )
        if not is_nested and (scope.config.graph.is_pattern or scope.session.db.durable):
            pause += pregel.as_chunks("custom", [ended_event(scope)], options)
        for chunk in pause:
            yield scope.for_its_caller(chunk)

    def _stream(
        self, input: object, config: RunnableConfig | None = None, **options: object
    ) -> Iterator[object]:
        # The rest of a reply is on its way whether or not it is asked for, so reading on starts no work.
        is_mid_reply = partial(_PauseBuffer(options).is_mid_reply, self.agent_config.graph.saved_later)
        yield from iterate_sync(self._astream(input, config, **options), is_mid_reply)

    def _invoke(self, input: object, config: RunnableConfig | None = None, **options: object) -> object:
        return run_sync(self.ainvoke(input, config, **cast(dict[str, Any], options)))

    async def _ainvoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> object:
        options[_COLLECTED] = True
        return await super().ainvoke(input, config, **options)

    if not TYPE_CHECKING:  # a caller's type checker goes on seeing LangGraph's own overloads
        astream, stream, ainvoke, invoke = _astream, _stream, _ainvoke, _invoke

    def copy(self, update: dict[str, Any] | None = None) -> Self:
        pregel.carry_over(self, copied := super().copy(update))
        return copied

    # A pattern adds the rest of its state to the input, so callers are shown only what is theirs to send.
    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        is_pattern = self.agent_config.graph.is_pattern
        return AgentInput.model_json_schema() if is_pattern else super().get_input_jsonschema(config)

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        return AgentInput if self.agent_config.graph.is_pattern else super().get_input_schema(config)

    def get_context_jsonschema(self) -> dict[str, Any] | None:
        is_ours = self.agent_config.graph.is_pattern and self.context_schema is None
        return context_jsonschema() if is_ours else super().get_context_jsonschema()

    def _started(
        self,
        given: Any,
        config: RunnableConfig,
        merged: RunnableConfig,
        saver: Saver | None,
        context: object,
        *,
        is_watched: bool,
    ) -> AbstractAsyncContextManager[Started]:
        if pregel.SCOPE in (conf := dict(merged["configurable"])):
            return started_as_child(self.agent_config, given, merged, is_saved=saver is not None)
        options = conf.pop(pregel.OPTIONS, None) or RunOptions()
        options.context = options.context if context is None else context
        if options.context is None and self.agent_config.graph.is_pattern and pregel.is_nested(conf):
            options.context, options.needs_no_context = conf[pregel.keys.CONFIG_KEY_RUNTIME].context, True
        if "assistant_id" in config.get("configurable", ()) and not pregel.is_nested(conf):
            conf |= named_by_assistant(context, is_pattern=self.agent_config.graph.is_pattern)
        options.given_keys, options.is_watched = config.get("configurable", ()), is_watched
        admitting = partial(self._admission, snapshot=self._snapshot)
        return started(self.agent_config, given, conf, options, saver, admitting)

    def _chunks(
        self, start: Started, config: RunnableConfig, options: dict[str, Any]
    ) -> AsyncGenerator[Any, None]:
        """LangGraph's own stream."""
        return cast(Any, super().astream(start.input, {**config, "configurable": start.conf}, **options))  # type: ignore[no-any-return]

    async def _snapshot(self, saver: RunSaver, at: RunnableConfig) -> StateSnapshot:
        if saver.outbox:
            await saver.outbox.flush()
        conf = {key: at["configurable"][key] for key in ("thread_id", "checkpoint_ns")}
        return await self.aget_state(
            {"configurable": conf | {pregel.keys.CONFIG_KEY_CHECKPOINTER: RunSaver(saver.inner)}}
        )

    def _named(self, user: JsonValue, tenant: JsonValue) -> dict[str, JsonValue]:
        """Who is asking: whom the call names, or else whom `with_config` did."""
        bound, given = (self.config or {}).get("configurable", {}), {"user": user, "tenant": tenant}
        return {key: bound.get(key) if name is None else name for key, name in given.items()}

    def _caller(self, user: JsonValue, tenant: JsonValue, context: object) -> dict[str, Any]:
        if self.agent_config.graph.is_pattern:
            return {"caller": {**self._named(user, tenant), "context": context}}
        return {"caller": self._named(user, tenant), "context": context}

    async def _drive(self, given: Any, thread_id: str | None, options: RunOptions) -> Run[T]:
        conf = {"thread_id": inputs.checked_thread_id(thread_id), pregel.OPTIONS: options}
        state = await self.ainvoke(given, {"configurable": conf})
        assert options.scope
        return read_run(options.scope, state)

    async def _play(
        self, recording: Recording, thread_id: str, options: RunOptions, new_task: str | None = None
    ) -> Run[T]:
        """Start a recorded run again, on a new thread."""
        assert isinstance(self.checkpointer, BaseCheckpointSaver)
        given = await starting_input(self.agent_config, recording, self.checkpointer, thread_id, new_task)
        options.caller = recording.start.caller
        return await self._drive(given, thread_id, options)

    def _queue(
        self,
        task: TaskInput,
        thread_id: str | None,
        *,
        user: JsonValue,
        tenant: JsonValue,
        context: object = None,
        budget: Budget | None = None,
        run_id: str | None = None,
    ) -> str:
        """To queue a `run_id` again does nothing."""
        db, thread_id, config = self._db("submit"), inputs.checked_thread_id(thread_id), self.agent_config
        named = self._named(user, tenant)
        asker, vault = Caller.of(**named), None
        if config.reversible_guard:  # first, so that a stranger adds no values to the thread
            owners.admit(db, thread_id, asker, asker.as_owner(config.private_to))
            vault = run_sync(guards.open_vault(config, db, thread_id))
        run, given = run_sync(inputs.queued_run(config, task, {**named, "context": context}, vault))
        config.require_prices(stated(budget))
        owners.admit(db, thread_id, asker, asker.as_owner(config.private_to))
        caller = {key: value for key, value in run.items() if key in inputs.CALLER_KEYS}
        message = {"task": run["task"], "input": given, "caller": caller, "limits": stated(budget)}
        queue.submit(db, thread_id, queue.Submission(run_id or run["id"], config.name, message))
        return thread_id

    async def _reach(
        self, verb: str, thread_id: str, user: JsonValue, tenant: JsonValue
    ) -> tuple["Postgres | Sqlite", str]:
        """The database and the thread's id, once the caller is known to have access."""
        db, thread_id = self._db(verb), inputs.named_thread_id(thread_id)
        await db.call(owners.require_access, db, thread_id, Caller.of(**self._named(user, tenant)))
        return db, thread_id

    def _db(self, verb: str) -> "Postgres | Sqlite":
        if not self.agent_config.db:
            raise ConfigError(f"{verb}() works through the database. Build the agent with db=.")
        return self.agent_config.db


def _is_watched(config: RunnableConfig, options: Mapping[str, object], *, is_collected: bool) -> bool:
    """Whether the caller can hear of the run's first or last checkpoint before the next save."""
    modes = options.get("stream_mode") or "values"
    asked = {modes} if isinstance(modes, str) else set(cast(Iterable[str], modes))
    return bool(config.get("callbacks")) or not (is_collected or asked <= {"messages", "custom", "updates"})


class _PauseBuffer(list[Any]):
    """Holds a pause back until the thread is free, so that a caller can resume from inside its own loop.

    From the first interrupt on, it keeps every chunk except live progress.
    """

    def __init__(self, options: Mapping[str, object]) -> None:
        super().__init__()
        self._mode, self._subgraphs, self._version = map(options.get, ("stream_mode", "subgraphs", "version"))

    def keeps(self, chunk: Any) -> bool:
        mode, payload = self._unpack(chunk)
        is_pause = isinstance(payload, dict) and (
            pregel.keys.INTERRUPT in payload or bool(payload.get("interrupts"))
        )
        if mode in ("custom", "messages") or not (self or is_pause):
            return False
        self.append(chunk)
        return True

    def is_a_note(self, chunk: Any) -> bool:
        """Ours to the model, which a chat window would show as the user's."""
        mode, payload = self._unpack(chunk)
        return mode == "messages" and is_note(payload[0])

    def is_mid_reply(self, model_triggers: frozenset[str], chunk: object) -> bool:
        """In a node that calls its model through the runtime. Another may leave a reply half read."""
        mode, payload = self._unpack(chunk)
        if mode != "messages" or getattr(payload[0], "chunk_position", "last") == "last":
            return False
        return pregel.trigger_of(payload[1].get("langgraph_node", "")) in model_triggers

    def _unpack(self, chunk: Any) -> tuple[Any, Any]:
        if self._version == "v2":
            return chunk["type"], chunk if chunk.get("interrupts") else chunk["data"]
        if isinstance(self._mode, list):
            return chunk[-2], chunk[-1]
        return self._mode, chunk[-1] if self._subgraphs else chunk

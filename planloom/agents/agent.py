"""`Agent`: a compiled graph with one door."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from typing import Any, Generic

from langchain_core.runnables import RunnableConfig
from langgraph.graph.state import CompiledStateGraph
from pydantic import BaseModel

from planloom.agents import door, inputs
from planloom.agents.child_door import enter_child
from planloom.agents.exporting import recording_of
from planloom.agents.forking import Prefix, starting_messages
from planloom.agents.holding import holding
from planloom.agents.run import Run, T, read_run
from planloom.agents.streaming import PauseBuffer
from planloom.agents.threads import cancel_thread
from planloom.errors import (
    ConfigError,
    IncompatibleThreadError,
    ThreadBusyError,
    ThreadWaitingError,
    UnknownThreadError,
)
from planloom.harness.scope import Errand
from planloom.harness.screening import screen_messages, screen_task
from planloom.harness.setup import Harness
from planloom.harness.undo import Rollback, undo_writes
from planloom.models.model import ModelLike, as_model
from planloom.plumbing import pregel
from planloom.plumbing.threads import in_thread, iterate_sync, run_sync
from planloom.state.agent import AgentInput
from planloom.state.budget import Budget, stated
from planloom.storage import queue, runs
from planloom.storage.postgres import Postgres
from planloom.storage.saver import two_way
from planloom.storage.sqlite import Sqlite


class Agent(CompiledStateGraph[Any, None, Any, Any], Generic[T]):
    """A pattern, compiled. LangGraph's own calls work on it, with every guarantee of the library."""

    def __init__(self, *, harness: Harness, **compiled: Any) -> None:
        super().__init__(**compiled)
        self.harness = harness

    async def arun(
        self,
        task: str,
        *,
        thread_id: str | None = None,
        user: Any = None,
        tenant: Any = None,
        context: Any = None,
        budget: Budget | None = None,
    ) -> Run[T]:
        """The async form of `run`."""
        caller = {"user": user, "tenant": tenant, "context": context}
        return await self._drive(inputs.as_input(task), thread_id, Errand(limits=stated(budget)), caller)

    def run(
        self,
        task: str,
        *,
        thread_id: str | None = None,
        user: Any = None,
        tenant: Any = None,
        context: Any = None,
        budget: Budget | None = None,
    ) -> Run[T]:
        """Work on `task` until the run ends or waits for a person. `budget` overrides the limits it names."""
        return run_sync(
            self.arun(task, thread_id=thread_id, user=user, tenant=tenant, context=context, budget=budget)
        )

    async def aresume(self, thread_id: str, *, budget: Budget | None = None) -> Run[T]:
        """The async form of `resume`."""
        return await self._drive(None, thread_id, Errand(limits=stated(budget)), {})

    def resume(self, thread_id: str, *, budget: Budget | None = None) -> Run[T]:
        """Carry on after a crash, after decisions in the inbox, or with a larger budget."""
        return run_sync(self.aresume(thread_id, budget=budget))

    def submit(
        self,
        task: str,
        *,
        thread_id: str | None = None,
        user: Any = None,
        tenant: Any = None,
        context: Any = None,
        budget: Budget | None = None,
    ) -> str:
        """Queue a run for a worker, behind any that its thread already has, and return the thread's id."""
        db, thread_id = self._db("submit"), inputs.checked_thread_id(thread_id)
        caller = {"user": user, "tenant": tenant, "context": context}
        run = inputs.new_run(self.harness, inputs.read_messages(inputs.as_input(task)), caller, None)
        self.harness.require_prices(stated(budget))
        if self.harness.memory:
            self.harness.memory.require_owner(run)  # so that a missing user is refused here, not in a worker
        task = run_sync(screen_task(self.harness, run["task"]))
        message = {"task": task, "caller": caller, "limits": stated(budget)}
        queue.submit(db, thread_id, queue.Submission(run["id"], self.harness.name, message))
        return thread_id

    async def asubmit(self, task: str, **options: Any) -> str:
        """The async form of `submit`."""
        return await in_thread(self.submit, task, **options)

    async def afork(
        self, thread_id: str, *, step: int, message: str | None = None, model: ModelLike | None = None
    ) -> Run[T]:
        """The async form of `fork`."""
        db = self._db("fork")
        recording = await db.call(recording_of, db, thread_id)
        if recording.pattern != self.harness.pattern:
            raise IncompatibleThreadError(
                f"Thread {thread_id!r} was run by a {recording.pattern} agent. Fork it with one of those."
            )
        errand = Errand(limits=recording.given_limits, playback=Prefix(recording, step))
        if model is not None:
            errand.model = as_model(model)
        task = [] if message is None else inputs.read_messages(inputs.as_input(message))
        messages = starting_messages(recording, *await screen_messages(self.harness, task))
        return await self._drive({"messages": messages}, None, errand, recording.start.caller)

    def fork(
        self, thread_id: str, *, step: int, message: str | None = None, model: ModelLike | None = None
    ) -> Run[T]:
        """Start a new thread that plays the last run of this one up to a step, and goes on for real from it.

        `message` replaces the run's task. `model` replaces the agent's own, until the fork ends or pauses.
        """
        return run_sync(self.afork(thread_id, step=step, message=message, model=model))

    async def acancel(self, thread_id: str) -> None:
        """The async form of `cancel`."""
        db = self._db("cancel")
        if await db.call(cancel_thread, db, thread_id := inputs.checked_thread_id(thread_id)):
            # If someone is running it, they will stop. If not, write its outcome from here.
            with suppress(ThreadBusyError, UnknownThreadError, IncompatibleThreadError):
                await self.aresume(thread_id)

    def cancel(self, thread_id: str) -> None:
        """Stop the thread's run, wherever it is, and close its requests. A write under way finishes."""
        run_sync(self.acancel(thread_id))

    async def arollback(self, thread_id: str) -> Rollback:
        """The async form of `rollback`."""
        db = self._db("rollback")
        async with holding(db, inputs.checked_thread_id(thread_id)) as lease:
            if not (last := await db.call(runs.latest, db, lease.thread_id, self.harness.name)):
                raise UnknownThreadError(f"{self.name} has no run on thread {thread_id!r} in {db.label}.")
            if last.status in runs.UNFINISHED_STATUSES:
                raise ThreadWaitingError(
                    f"Thread {thread_id!r} has an unfinished run. Cancel it, then roll back."
                )
            return await undo_writes(self.harness, lease, last.id)

    def rollback(self, thread_id: str) -> Rollback:
        """Undo the writes of the thread's last run, newest first, and report those that could not be."""
        return run_sync(self.arollback(thread_id))

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **options: Any
    ) -> AsyncGenerator[Any, None]:
        merged = pregel.ensure_config(self.config, config)
        conf, saver = dict(merged["configurable"]), self._resolve_checkpointer(merged)
        is_child = pregel.SCOPE in conf
        options.pop("checkpoint_during", None)
        options["durability"] = "sync" if saver else None  # anything less can lose a finished step
        pause = PauseBuffer(
            options.get("stream_mode"), options.get("subgraphs", False), options.get("version", "v1")
        )
        async with (
            enter_child(self.harness, input, conf)
            if is_child
            else door.enter(self.harness, input, conf, saver) as entry
        ):
            chunks: Any = super().astream(
                entry.input, {**(config or {}), "configurable": entry.conf}, **options
            )
            async with aclosing(chunks):
                async for chunk in chunks:
                    if pregel.is_nested(conf) or not pause.keeps(chunk):
                        yield chunk
        for chunk in pause:
            yield chunk

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        yield from iterate_sync(self.astream(input, config, **options))

    def invoke(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Any:
        return run_sync(self.ainvoke(input, config, **options))

    async def abulk_update_state(self, config: RunnableConfig, supersteps: Any) -> RunnableConfig:
        if not self.harness.db:
            return await super().abulk_update_state(config, supersteps)
        async with holding(self.harness.db, str(config["configurable"]["thread_id"])):
            return await super().abulk_update_state(config, supersteps)

    def bulk_update_state(self, config: RunnableConfig, supersteps: Any) -> RunnableConfig:
        lent = self.copy({"checkpointer": two_way(self.checkpointer)})
        return run_sync(lent.abulk_update_state(config, supersteps))

    # The door adds the rest of the state to the input, so callers are shown only what is theirs to send.
    def get_input_jsonschema(self, config: RunnableConfig | None = None) -> dict[str, Any]:
        return AgentInput.model_json_schema()

    def get_input_schema(self, config: RunnableConfig | None = None) -> type[BaseModel]:
        return AgentInput

    async def _drive(
        self, given: Any, thread_id: str | None, errand: Errand, caller: dict[str, Any]
    ) -> Run[T]:
        conf = {"thread_id": inputs.checked_thread_id(thread_id), pregel.CALL: errand, **caller}
        state = await self.ainvoke(given, {"configurable": conf})
        assert errand.scope
        return read_run(errand.scope, state)

    def _db(self, verb: str) -> Postgres | Sqlite:
        if not self.harness.db:
            raise ConfigError(f"{verb}() works through the database. Build the agent with db=.")
        return self.harness.db

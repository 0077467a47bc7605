"""A task: one node's work on one input, through its retries. Calls are told apart within it."""

import asyncio
import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, TypedDict

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from langgraph.types import Command, Interrupt

from planloom.errors import ConfigError, LeaseLostError, PlanloomError
from planloom.plumbing import pregel, threads
from planloom.plumbing.arguments import hook_failed
from planloom.plumbing.data import digest
from planloom.runtime.scope import Scope
from planloom.state.agent import Hook
from planloom.state.budget import Halt
from planloom.storage.leases import WRITING_FOR

if TYPE_CHECKING:
    from planloom.runtime.recording.journal import Journal

SAME_CALLS = 100_000  # the most identical calls that one task can tell apart
SUBGRAPHS_PER_CALL = 1000

# LangChain adds the handler in each of these to every model call. `calls/direct.py` supplies them.
WATCHERS: list[tuple[ContextVar[BaseCallbackHandler | None], BaseCallbackHandler]] = []
_RUNNING = ContextVar["Task | None"]("planloom_task", default=None)
_TOOL_RUN = ContextVar["_ToolRun | None"]("planloom_tool_run", default=None)
_NOTING = ContextVar[tuple[tuple["Task", "InnerCalls"], ...]]("planloom_noting", default=())


class Paused(BaseException):
    """A pause on its way up to its node. LangGraph's own is an `Exception`, which users' code catches."""


class _ToolRun(NamedTuple):
    """One attempt at a tool's code."""

    task: "Task"
    action_id: str
    position: tuple[int, int]  # among its task's calls. Unlike its id, that is the same in a fork
    keys: set[int]


class InnerCalls(TypedDict):
    """Those that a tool or a program made. They are recorded with it, since a restart will not run it."""

    keys: list[int]
    actions: list[str]


def first_key(*call: Any) -> int:
    return int(digest(*call)[:9], 16) * SAME_CALLS


def _take_key(taken: set[int], *call: object) -> int:
    key = next(key for key in itertools.count(first_key(*call)) if key not in taken)
    taken.add(key)
    return key


class Task:
    def __init__(self, scope: Scope, config: RunnableConfig, *, is_managed: bool) -> None:
        """A task is managed if its node runs inside ours; those of a graph that a node invokes are not."""
        conf, saver, above = config["configurable"], scope.session.saver, _RUNNING.get()
        self.scope, self.config, self.is_managed = scope, config, is_managed
        self.ns: str = conf["checkpoint_ns"]
        self.parent = above if above and above.scope.session is scope.session else None
        graph_ns, self.checkpoint_id = pregel.superstep_of(config)
        loaded = saver.loaded.get(graph_ns) if saver else None
        self.restarts_from = loaded if loaded and loaded.checkpoint["id"] == self.checkpoint_id else None
        self.is_top = graph_ns == scope.ns
        # A graph that is not saved starts again with the task that invoked it, so its calls are that task's.
        is_saved = saver is not None and graph_ns in saver.loaded
        self._owner: Task | None = self.parent.owner if self.parent and not is_saved else None
        self.finished_writes: set[int] = set()  # the keys of this attempt's
        self.journal: Journal | None = None
        self.stop: BaseException | None = None  # that must reach the node, whatever its code catches
        self.attempt, self._graph_ns = 0, graph_ns
        self._place = self._place_in_the_run()

    @classmethod
    def of(cls, config: RunnableConfig, *, is_managed: bool = False) -> "Task":
        conf = config["configurable"]
        if "task" not in (kept := pregel.task_locals(conf)):
            kept["task"] = cls(conf[pregel.SCOPE], config, is_managed=is_managed)
        task: Task = kept["task"]
        if task.attempt != (attempt := pregel.node_attempt(conf)):
            task._begin(attempt)
        return task

    @classmethod
    def current(cls) -> "Task":
        config = pregel.running_config()
        if (running := _RUNNING.get()) and config.get("configurable") is running.config["configurable"]:
            return running
        if pregel.SCOPE not in config.get("configurable", ()):
            raise ConfigError(
                "This works only inside a run: in a node, tool, hook or middleware of a Planloom agent. "
                "Build the graph with from_graph(), or give it to an agent, rather than call it."
            )
        return cls.of(config)

    @staticmethod
    def running() -> "Task | None":
        """The managed task that this code descends from, even through a graph on a thread of its own."""
        task = _RUNNING.get()
        return task if task and task.is_running else None

    def release(self) -> None:
        """Once it has succeeded. Its config refers back to it, which would leave both to the collector."""
        del pregel.task_locals(self.config["configurable"])["task"]

    @property
    def checkpoint(self) -> RunnableConfig:
        return pregel.checkpoint_at(
            {"thread_id": self.scope.session.thread_id}, self._graph_ns, self.checkpoint_id
        )

    @property
    def owner(self) -> "Task":
        return self._owner or self

    @property
    def is_restart(self) -> bool:
        return bool(self.restarts_from) or self.attempt > 1

    @property
    def is_in_tool(self) -> bool:
        tool = _TOOL_RUN.get()
        return tool is not None and tool.task.scope is self.scope

    @property
    def place(self) -> str:
        """Its name on the tape, which unlike its id is the same in a replay.

        A replay may skip what follows a ~.
        """
        return f"{self._place}~" if (tool := _TOOL_RUN.get()) and tool.task is self else self._place

    def state(self) -> dict[str, Any]:
        """Of the agent's own graph."""
        state: dict[str, Any] = pregel.state_reader(self._top.config)(list(self.scope.config.graph.keys))
        return state

    async def note_at_the_top(self, channel: str, value: Any) -> None:
        """From a subgraph, whose checkpoints lack the agent's channels, keep what must outlast a crash."""
        if saver := self.scope.session.saver:
            await saver.add_note(self._top.checkpoint, channel, value)

    def lineage(self) -> Iterator["Task"]:
        yield self
        if self.parent:
            yield from self.parent.lineage()

    async def save_journals(self) -> None:
        """Its own, and those of the tasks above it."""
        for task in self.lineage():
            if task.journal:
                await task.journal.save()

    def count(self, what: str) -> int:
        """How many times this attempt has counted `what` before."""
        self._counts[key := (self.place, what)] += 1
        return self._counts[key] - 1

    def key_for(self, *call: Any) -> int:
        """Names a call by what it asks, and by how many identical ones came before it."""
        key = _take_key(self.keys, *self.as_asked_here(*call))
        self.count_as_made({"keys": [key], "actions": []})
        return key

    def as_asked_here(self, *call: object) -> tuple[object, ...]:
        """A tool's calls are counted apart: after a restart, the tools that had finished are not run."""
        return (*call, *tool.position) if (tool := _TOOL_RUN.get()) and tool.task.owner is self else call

    def count_action(self, action_id: str) -> None:
        if action_id not in self.actions:  # a call is counted before it runs, so is not its own inner one
            self.count_as_made({"keys": [], "actions": [action_id]})

    def count_as_made(self, calls: InnerCalls) -> None:
        """Or the gate would take a write among them for one that this attempt has abandoned."""
        self.keys.update(calls["keys"])
        self.actions.update(calls["actions"])
        for noted in (noted for task, noted in _NOTING.get() if task is self):
            noted["keys"] += calls["keys"]
            noted["actions"] += calls["actions"]

    @contextmanager
    def noting_inner_calls(self) -> Iterator[InnerCalls]:
        noted = InnerCalls(keys=[], actions=[])
        token = _NOTING.set((*_NOTING.get(), (self, noted)))
        try:
            yield noted
        finally:
            _NOTING.reset(token)

    def key_in_its_tool(self, *call: object) -> int:
        """As `key_for`, but each attempt at a tool counts afresh, so a retry comes to the same waits."""
        if (tool := _TOOL_RUN.get()) and tool.task.owner is self.owner:
            return _take_key(tool.keys, tool.action_id, *call)
        return self.owner.key_for(*call)

    @contextmanager
    def retried_as_a_whole(self) -> Iterator[None]:
        """If the block raises, a write that it had finished is the same action when it is asked for again."""
        before = set(self.finished_writes)
        try:
            yield
        except Exception:
            self.keys -= self.finished_writes - before
            self.finished_writes = before
            raise

    @contextmanager
    def entered(self) -> Iterator[None]:
        token, self.is_running = _RUNNING.set(self), True
        writer = WRITING_FOR.set(self.scope.session.lease)
        threads.HOME_LOOP.set(asyncio.get_running_loop())
        try:
            yield
        finally:
            self.is_running = False
            _RUNNING.reset(token)
            WRITING_FOR.reset(writer)

    @contextmanager
    def in_tool(self, action_id: str, position: tuple[int, int]) -> Iterator[None]:
        token = _TOOL_RUN.set(_ToolRun(self, action_id, position, set()))
        try:
            yield
        finally:
            _TOOL_RUN.reset(token)

    @contextmanager
    def calling(self, *also: type[Exception]) -> Iterator[None]:
        """For a call from a user's code.

        Whatever that catches, a pause, a stop or `also` reaches the node.
        """
        node = self.managed
        node.in_flight.append(done := asyncio.get_running_loop().create_future())
        try:
            yield
        except GraphInterrupt as pause:
            self.pause(pause.args[0])
        except GraphBubbleUp:
            raise
        except BaseException as stop:
            if isinstance(stop, (Halt, LeaseLostError, *also)):
                node.stop = node.stop or stop
            raise
        finally:
            node.in_flight.remove(done)
            done.set_result(None)

    def require_off_the_loop(self, what: str, twin: str) -> None:
        if threads.running_loop() is self.scope.session.loop:
            raise ConfigError(
                f"{what} would block the event loop that the run needs. In async code, await {twin}."
            )

    def pause(self, interrupts: Sequence[Interrupt]) -> NoReturn:
        self.managed.pauses.append(interrupts)
        raise (Paused if self.is_managed else GraphInterrupt)(interrupts) from None

    def raise_swallowed(self) -> None:
        """Raise any stop that a user's code has caught."""
        stop, self.stop = self.stop, None
        if stop:
            raise stop

    @property
    def managed(self) -> "Task":
        return next((task for task in self.lineage() if task.is_managed), self)

    @property
    def _top(self) -> "Task":
        return next(task for task in self.lineage() if task.is_top or not task.parent)

    def _begin(self, attempt: int) -> None:
        self.attempt, self.is_running = attempt, False
        self._counts: defaultdict[tuple[str, str], int] = defaultdict(int)
        self.keys: set[int] = set()  # of this attempt's calls
        self.finished_writes.clear()
        self.actions: set[str] = set()  # the ids of those that are tool calls
        self.in_flight: list[asyncio.Future[None]] = []
        self.pauses: list[Sequence[Interrupt]] = []
        self.stop = None
        self.commands: list[Command[Any]] = []  # from its tools and middleware, to join its update

    def _place_in_the_run(self) -> str:
        scope, (node, step, index) = self.scope, pregel.task_position(self.config)
        if self.is_top or not self.parent:
            return f"{scope.path}{node}.{step - scope.run['first_step']}.{index}"
        between = re.sub(r":[^|]*", "", self._graph_ns.removeprefix(self.parent.ns))
        return f"{self.parent.place}{'>' if self.is_managed else '~'}{between}/{node}.{step}.{index}"


def counting_direct_calls(is_on: bool = True) -> AbstractContextManager[None]:
    """Whether the budget counts the models that the block calls without the runtime."""
    return nullcontext() if is_on == counts_direct_calls() else _watching(is_on)


@contextmanager
def _watching(is_on: bool) -> Iterator[None]:
    tokens = [variable.set(handler if is_on else None) for variable, handler in WATCHERS]
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)


def counts_direct_calls() -> bool:
    return bool(WATCHERS and WATCHERS[0][0].get())  # they are all set together


async def call_hook(scope: Scope, name: str, hook: Hook, *args: Any) -> Any:
    """Call one of the user's hooks, under the run's deadline."""
    async with scope.deadline():
        try:
            return await threads.call(hook, *args)
        except (GraphBubbleUp, PlanloomError):
            raise
        except Exception as error:
            raise hook_failed(name, error) from error

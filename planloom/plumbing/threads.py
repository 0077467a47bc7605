"""Crossing between sync and async code. The graphs are async only; sync callers borrow one shared loop."""

import asyncio
import collections
import contextlib
import contextvars
import functools
import inspect
import math
import os
import queue
import threading
from collections.abc import AsyncGenerator, Awaitable, Callable, Coroutine, Iterator
from functools import partial
from typing import Any, Concatenate, ParamSpec, TypeAlias, TypeVar

P = ParamSpec("P")
S = TypeVar("S")
T = TypeVar("T")
_Job: TypeAlias = Callable[[], None]
_Jobs: TypeAlias = queue.SimpleQueue[_Job | None]

IDLE_SECONDS = 30.0

CALLER_IS_SYNC = contextvars.ContextVar("planloom_caller_is_sync", default=False)
# The loop of the run that this code is part of, to which a sync call from another thread goes back.
HOME_LOOP = contextvars.ContextVar[asyncio.AbstractEventLoop | None]("planloom_home_loop", default=None)
_CALLER = contextvars.ContextVar["_Bridge | None"]("planloom_caller", default=None)


async def in_thread(function: Callable[..., T], /, *args: Any, **kwargs: Any) -> T:
    """Call `function` on a daemon thread, so that one that hangs can be abandoned, even at exit."""
    return await workers(os.getpid()).call(_in_this_context(partial(function, *args, **kwargs)))


def async_twin(
    method: Callable[Concatenate[S, P], T],
) -> Callable[Concatenate[S, P], Coroutine[Any, Any, T]]:
    """The async form of a blocking method, or of a subclass's own in its place."""

    @functools.wraps(method)
    async def twin(self: S, /, *args: P.args, **kwargs: P.kwargs) -> T:
        blocking: Callable[P, T] = getattr(self, method.__name__)
        return await in_thread(blocking, *args, **kwargs)

    return twin


async def on_callers_thread(function: Callable[[], T]) -> T:
    """If a sync caller is waiting with nothing to do. Its sqlite3 connections work on no other thread."""
    caller = _CALLER.get()
    if not (caller and caller.is_idle):
        return await in_thread(function)
    caller.is_idle = False
    try:
        return await _handed_to(caller.jobs.put, _in_this_context(function))
    finally:
        caller.is_idle = not caller.is_done


def _in_this_context(function: Callable[[], T]) -> Callable[[], T]:
    context = contextvars.copy_context()
    context.run(HOME_LOOP.set, asyncio.get_running_loop())
    return partial(context.run, function)


def _handed_to(submit: Callable[[_Job], None], function: Callable[[], T]) -> asyncio.Future[T]:
    loop = asyncio.get_running_loop()
    result: asyncio.Future[T] = loop.create_future()

    def deliver(setter: Callable[[Any], None], value: Any) -> None:
        if not result.cancelled():
            setter(value)

    def work() -> None:
        outcome: tuple[Callable[[Any], None], Any]
        try:
            outcome = result.set_result, function()
        except StopIteration as error:  # an asyncio future refuses this one, and would never wake
            outcome = result.set_exception, RuntimeError(f"{error!r} was raised")
        except BaseException as error:
            outcome = result.set_exception, error
        with contextlib.suppress(RuntimeError):  # abandoned, and its loop has closed
            loop.call_soon_threadsafe(deliver, *outcome)

    submit(work)
    return result


class Workers:
    """As many daemon threads as there is work for, up to `most`. One that stays idle ends.

    A `ThreadPoolExecutor` joins its threads at exit, and its futures take more CPU than a short statement.
    """

    def __init__(self, most: float) -> None:
        self._room = most
        self._idle: list[queue.SimpleQueue[_Job]] = []
        self._backlog = collections.deque[_Job]()
        self._lock = threading.Lock()

    def call(self, function: Callable[[], T]) -> asyncio.Future[T]:
        """It runs even if the future is cancelled."""
        return _handed_to(self._submit, function)

    def _submit(self, job: _Job) -> None:
        with self._lock:
            if self._idle:
                self._idle.pop().put(job)
            elif self._room:
                (inbox := queue.SimpleQueue[_Job]()).put(job)
                threading.Thread(target=self._serve, args=[inbox], name="planloom-call", daemon=True).start()
                self._room -= 1
            else:
                self._backlog.append(job)

    def _serve(self, inbox: queue.SimpleQueue[_Job]) -> None:
        while True:
            try:
                inbox.get(timeout=IDLE_SECONDS)()
            except queue.Empty:
                with self._lock:
                    if inbox.empty():  # or else a job came just now
                        self._idle.remove(inbox)
                        self._room += 1
                        return
            else:
                with self._lock:
                    if self._backlog:
                        inbox.put(self._backlog.popleft())
                    else:
                        self._idle.append(inbox)


@functools.cache
def workers(process: int, most: float = math.inf) -> Workers:
    """A forked child has none of its parent's threads."""
    return Workers(most)


async def call(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a user's function, sync or async, without blocking the loop."""
    if inspect.iscoroutinefunction(function):
        return await function(*args, **kwargs)
    result = await in_thread(function, *args, **kwargs)
    return await result if inspect.isawaitable(result) else result


def run_sync(work: Awaitable[T]) -> T:
    """Wait for `work` from sync code. Safe inside a running event loop, as in a notebook."""
    return _Bridge(lends_thread=True).wait(work)


def iterate_sync(
    items: AsyncGenerator[T, None], reads_on: Callable[[T], bool] = lambda _: False
) -> Iterator[T]:
    """Read an async generator from sync code. It waits to be asked for more, unless `reads_on(its item)`."""
    bridge = _Bridge(lends_thread=False)  # or no token could be read until its node had ended
    ready = collections.deque[T]()

    async def read() -> T:
        while reads_on(item := await anext(items)):
            ready.append(item)
            bridge.jobs.put(lambda: None)
        return item

    try:
        while True:
            with bridge.running(read()) as result:
                yield from (ready.popleft() for _ in iter(bridge.jobs.get, None))
            yield result()
    except StopAsyncIteration:
        return
    finally:
        if _loops_answer():
            bridge.wait(items.aclose())


def _loops_answer() -> bool:
    """At exit they no longer do."""
    return threading.main_thread().is_alive()


class _Bridge:
    jobs: _Jobs

    def __init__(self, *, lends_thread: bool) -> None:
        self.is_idle, self.is_done = lends_thread, False  # both change only on the loop
        self.context = contextvars.copy_context()
        self.context.run(CALLER_IS_SYNC.set, True)
        self.context.run(_CALLER.set, self)
        home = HOME_LOOP.get()
        self.loop = home if home and home.is_running() else background_loop(0)
        # An async tool that makes a sync call blocks its own loop, so that call needs another.
        depth = 0
        while self.loop is running_loop():
            self.loop = background_loop(depth := depth + 1)

    def wait(self, work: Awaitable[T]) -> T:
        with self.running(work) as result:
            self._serve()
        return result()

    @contextlib.contextmanager
    def running(self, work: Awaitable[T]) -> Iterator[Callable[[], T]]:
        """The block must take `jobs` until None, which says that there is a result."""
        tasks: list[asyncio.Future[T]] = []
        self.jobs = jobs = _Jobs()  # an abandoned block leaves some behind

        def start() -> None:
            tasks.append(asyncio.ensure_future(work))
            tasks[0].add_done_callback(end)

        def end(_: object) -> None:
            self.is_idle, self.is_done = False, True
            jobs.put(None)

        self.loop.call_soon_threadsafe(start, context=self.context)
        try:
            yield lambda: tasks[0].result()
        except BaseException:  # as from a signal: let the run record its actions and give its thread back
            self.loop.call_soon_threadsafe(lambda: tasks[0].cancel())
            if _loops_answer() and not (tasks and tasks[0].done()):
                self._serve()
            raise

    def _serve(self) -> None:
        for job in iter(self.jobs.get, None):
            job()


def background_loop(name: object) -> asyncio.AbstractEventLoop:
    """This process's loop of that name, which runs on a thread of its own."""
    return _loop(os.getpid(), name)


@functools.cache
def _loop(process: int, name: object) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()

    def serve() -> None:
        while True:
            try:
                loop.run_forever()
            except (SystemExit, KeyboardInterrupt):
                continue  # raised in one run's task; its caller receives it, and other runs go on

    threading.Thread(target=serve, name=f"planloom-loop-{name}", daemon=True).start()
    return loop


def running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


Wrapper: TypeAlias = Callable[[Any, Callable[[Any], Any]], Any]


def both_forms(sync: Wrapper | None, coroutine: Wrapper | None) -> tuple[Wrapper | None, Wrapper | None]:
    """A wrapper in whichever form it lacks, since a worker may resume a run that `invoke` began."""

    def blocking(request: Any, handler: Callable[[Any], Any]) -> Any:
        assert coroutine
        return run_sync(coroutine(request, partial(in_thread, handler)))

    async def awaitable(request: Any, handler: Callable[[Any], Any]) -> Any:
        assert sync
        is_sync = CALLER_IS_SYNC.get()

        async def on_the_loop(request: Any) -> Any:
            CALLER_IS_SYNC.set(is_sync)
            return await handler(request)

        return await in_thread(sync, request, lambda request: run_sync(on_the_loop(request)))

    return (sync or blocking, coroutine or awaitable) if sync or coroutine else (None, None)

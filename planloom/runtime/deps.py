"""What `deps_factory=` makes, held open for one stretch of a run."""

import asyncio
import contextvars
import inspect
import logging
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, AbstractContextManager, AsyncExitStack

from planloom.errors import PlanloomError
from planloom.plumbing import threads
from planloom.plumbing.arguments import hook_failed, wrong_shape

log = logging.getLogger("planloom")


class LiveDeps:
    """One task enters and leaves the context manager, as clients that are built on anyio require."""

    def __init__(self, make: Callable[[], object]) -> None:
        self._make, self._loop = make, asyncio.get_running_loop()
        self._made, self._released = Future[object](), Future[None]()
        self._holding: Future[None] | None = None

    @property
    def has_failed(self) -> bool:
        return self._made.done() and self._made.exception() is not None

    async def open(self) -> None:
        self._start(self._loop)
        await asyncio.shield(asyncio.wrap_future(self._made))

    def get(self) -> object:
        """A replay does not `open` them, so there the first reader waits while they are made."""
        if not self._holding:
            is_blocking_it = threads.running_loop() is self._loop
            self._start(threads.background_loop("deps") if is_blocking_it else self._loop)
        return self._made.result()

    async def close(self) -> None:
        """A factory that is still at work is not waited for. What it makes is then closed at once."""
        self._released.set_result(None)
        if self._holding and self._made.done():
            await asyncio.wrap_future(self._holding)

    def _start(self, loop: asyncio.AbstractEventLoop) -> None:
        self._holding = self._holding or asyncio.run_coroutine_threadsafe(self._hold(), loop)

    async def _hold(self) -> None:
        """It is never told of the run's error: to roll back would undo writes that the ledger has as done."""
        held = AsyncExitStack()
        try:
            self._made.set_result(await self._enter(held))
            await asyncio.shield(asyncio.wrap_future(self._released))
        except BaseException as error:
            if not self._made.done():
                self._made.set_exception(error)
        try:
            await held.aclose()
        except Exception:
            log.exception("What deps_factory made could not be closed")

    async def _enter(self, held: AsyncExitStack) -> object:
        try:
            return await _entered(await threads.call(self._make), held)
        except PlanloomError:
            raise
        except Exception as error:
            raise hook_failed("deps_factory", error) from error


async def _entered(made: object, held: AsyncExitStack) -> object:
    if isinstance(made, AbstractAsyncContextManager):
        return await held.enter_async_context(made)
    if isinstance(made, AbstractContextManager):
        context = contextvars.copy_context()  # one for both, since it may set a variable and reset it
        value = await threads.in_thread(context.run, made.__enter__)
        held.push_async_callback(threads.in_thread, context.run, made.__exit__, None, None, None)
        return value
    if inspect.isgenerator(made) or inspect.isasyncgen(made):
        expected = "the objects, or a context manager (add @contextmanager or @asynccontextmanager)"
        raise wrong_shape("deps_factory", expected, made)
    return made

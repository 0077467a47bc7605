"""A worker with no queue, for SQLite: `planloom serve` runs it beside the inbox."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

from planloom.workers.advance import SWEEP_SECONDS, Crew

log = logging.getLogger("planloom")


@asynccontextmanager
async def working(crew: Crew, concurrency: int = 8, wake: asyncio.Event | None = None) -> AsyncIterator[None]:
    """Work in the background, and at once when `wake` is set. On the way out, finish what is under way."""
    woken = wake or asyncio.Event()
    running: dict[str, asyncio.Task[None]] = {}

    async def advance(thread_id: str, agent: str) -> None:
        try:
            await crew.advance(thread_id, agent)
        finally:
            del running[thread_id]

    async def sweep() -> None:
        while True:
            try:
                for thread_id, agent in await crew.due():
                    if thread_id not in running and len(running) < concurrency:
                        running[thread_id] = asyncio.create_task(advance(thread_id, agent))
            except Exception as error:
                log.warning("The sweep failed, and will be tried again: %r", error)
            with suppress(TimeoutError):
                async with asyncio.timeout(SWEEP_SECONDS):
                    await woken.wait()
            woken.clear()

    sweeper = asyncio.create_task(sweep())
    try:
        yield
    finally:
        sweeper.cancel()
        await asyncio.gather(sweeper, *running.values(), return_exceptions=True)

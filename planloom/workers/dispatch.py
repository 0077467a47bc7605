"""Giving due threads to a process's free places: when notified, when a place frees, and on a poll."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from planloom.errors import StorageError
from planloom.storage import queue
from planloom.storage.postgres.database import Postgres
from planloom.storage.postgres.notifications import listen
from planloom.workers.advance import Crew

POLL_SECONDS = 0.5
SWEEP_GAP_SECONDS = 0.01  # whatever comes due in it shares the next sweep
BACKOFF_SECONDS = 0.05

log = logging.getLogger("planloom")


@asynccontextmanager
async def working(crew: Crew, concurrency: int = 8, wake: asyncio.Event | None = None) -> AsyncIterator[None]:
    """Work in the background, and at once when `wake` is set. On the way out, finish what is under way."""
    dispatcher = _Dispatcher(crew, concurrency, wake or asyncio.Event())
    sweeper, wakers = asyncio.create_task(dispatcher.run()), [asyncio.create_task(dispatcher.poll())]
    if isinstance(crew.db, Postgres):
        wakers.append(asyncio.create_task(listen(crew.db, crew.agents, dispatcher.woken.set)))
    try:
        yield
    finally:
        for waker in wakers:
            waker.cancel()
        # Not cancelled: a claim that it is making would keep other workers off until it lapsed.
        dispatcher.stop()
        await asyncio.gather(sweeper, *wakers, return_exceptions=True)
        await asyncio.gather(*dispatcher.running.values(), return_exceptions=True)


class _Dispatcher:
    def __init__(self, crew: Crew, concurrency: int, woken: asyncio.Event) -> None:
        self._crew, self._db, self._concurrency = crew, crew.db, concurrency
        self.woken = woken
        self.running: dict[str, asyncio.Task[None]] = {}
        self._is_poll = self._is_stopping = self._has_swept = False

    def stop(self) -> None:
        self._is_stopping = True
        self.woken.set()

    async def poll(self) -> None:
        """For what nobody announces: a death, a retry, an expiry, and anything at all behind a pooler."""
        while True:
            self._is_poll = True
            self.woken.set()
            await asyncio.sleep(POLL_SECONDS)

    async def run(self) -> None:
        while await self.woken.wait() and not self._is_stopping:
            self.woken.clear()
            is_poll, self._is_poll = self._is_poll, False
            try:
                await self._sweep(is_poll=is_poll)
            except Exception as error:
                log.warning("The sweep failed, and will be tried again: %r", error)
            await asyncio.sleep(SWEEP_GAP_SECONDS)

    async def _sweep(self, *, is_poll: bool) -> None:
        free = min(self._concurrency - len(self.running), queue.MOST_AT_ONCE)
        if not (free or is_poll):  # with no place free, a poll still settles expiries and notices outages
            return
        if not self._has_swept:
            await self._db.call(queue.drop_lapsed_claims, self._db)
            self._has_swept = True
        due = await self._crew.due(free, expiring=is_poll)
        agents = {thread_id: agent for thread_id, agent in due if thread_id not in self.running}
        if self._is_stopping or not agents:
            return
        claims = await self._db.call(queue.claim, self._db, agents)
        for thread_id, agent in agents.items():
            if holder := claims.get(thread_id):
                self.running[thread_id] = asyncio.create_task(self._advance(thread_id, agent, holder))
        # More may be due: behind those that another worker won, or beyond what one claim takes.
        if len(claims) < len(agents) or len(claims) == queue.MOST_AT_ONCE:
            self.woken.set()

    async def _advance(self, thread_id: str, agent: str, holder: str) -> None:
        try:
            if not await self._crew.advance(thread_id, agent):
                await asyncio.sleep(BACKOFF_SECONDS)  # it may still look due, and be taken again at once
        finally:
            try:
                await self._db.call(queue.release, self._db, holder)
            except StorageError as error:
                log.warning("Could not release thread %r, so its claim will lapse: %s", thread_id, error)
            finally:
                del self.running[thread_id]
                self.woken.set()

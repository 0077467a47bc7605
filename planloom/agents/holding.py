"""Holding a thread's lease for the length of a block."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from planloom.errors import StorageError, ThreadBusyError
from planloom.storage.database import Database
from planloom.storage.leases import LEASE_SECONDS, Lease

# A caller that has just walked away from a stream gives its lease back a moment later.
GRACE_SECONDS = 0.2

log = logging.getLogger("planloom")


@asynccontextmanager
async def holding(db: Database, thread_id: str, ns: str = "") -> AsyncIterator[Lease]:
    lease, deadline = Lease(db, thread_id, ns), time.monotonic() + GRACE_SECONDS
    try:
        while not await db.call(lease.acquire):
            if time.monotonic() > deadline:
                raise ThreadBusyError(
                    f"Thread {thread_id!r} is busy: another caller is running it. Try again when that is "
                    f"done. If its process died, the thread is free within {LEASE_SECONDS:.0f} seconds."
                )
            await asyncio.sleep(GRACE_SECONDS / 4)
        yield lease
    finally:
        # One task, shielded: however often the caller is cancelled, the lease outlasts any write under way.
        await asyncio.shield(_leave(lease))


async def _leave(lease: Lease) -> None:
    try:
        if lease.before_release:
            await lease.before_release()
    finally:
        try:
            await lease.db.call(lease.release)
        except StorageError as error:
            log.warning("Could not give thread %r back, so its lease will lapse: %s", lease.thread_id, error)

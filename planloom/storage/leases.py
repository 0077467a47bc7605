"""One writer a thread. A lease is a row that a heartbeat renews, so it ties up no connection."""

import asyncio
import logging
import os
import threading
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from planloom.errors import LeaseLostError, StorageError, ThreadBusyError
from planloom.storage.database import Database, Sql

LEASE_SECONDS = 10.0
HEARTBEAT_SECONDS = 1.0
# A caller that has just walked away from a stream gives its lease back a moment later.
GRACE_SECONDS = 0.2

log = logging.getLogger("planloom")


@dataclass
class Lease:
    db: Database
    thread_id: str
    ns: str
    holder: str = field(default_factory=lambda: uuid.uuid4().hex)
    # Called from another thread when the run was cancelled, or the lease lost.
    on_stop: Callable[[], None] = lambda: None
    before_release: Callable[[], Awaitable[None]] | None = None
    lost: bool = False
    renewed_at: float = 0.0

    def acquire(self) -> bool:
        taken = self.db.query(
            """INSERT INTO planloom_leases VALUES (?, ?, ?, planloom_now() + ?)
            ON CONFLICT (thread_id, ns) DO UPDATE
            SET holder = excluded.holder, expires_at = excluded.expires_at
            WHERE planloom_leases.expires_at < planloom_now() OR planloom_leases.holder = excluded.holder
            RETURNING holder""",
            self.thread_id,
            self.ns,
            self.holder,
            LEASE_SECONDS,
        )
        if taken and self.db.durable:
            self.renewed_at = time.time()
            _Heart.adopt(self)
        return bool(taken)

    def release(self) -> None:
        _Heart.drop(self)
        self.db.query("DELETE FROM planloom_leases WHERE holder = ?", self.holder)

    @property
    def fence(self) -> str:
        """A condition, taking the holder, that is true only while nobody has taken the lease over."""
        return f"EXISTS (SELECT 1 FROM planloom_leases WHERE holder = ?{self.db.for_share})"

    @property
    def is_fresh(self) -> bool:
        """Whether it was renewed so recently that nobody can have taken it."""
        return not self.db.durable or (not self.lost and time.time() - self.renewed_at < LEASE_SECONDS / 2)

    def check(self, sql: Sql | None = None) -> None:
        if not (sql or self.db.query)(f"SELECT 1 AS held WHERE {self.fence}", self.holder):
            raise self.loss()

    def loss(self) -> LeaseLostError:
        self.lost = True
        return LeaseLostError(
            f"This process stalled for over {LEASE_SECONDS:.0f} seconds, and another caller took thread "
            f"{self.thread_id!r} over. It has stopped; the run goes on there."
        )


def stop_local_holders(thread_id: str, db: Database) -> None:
    """Tell runs in this process now, rather than at their next heartbeat."""
    for lease in _Heart.leases_on(db):
        if lease.thread_id == thread_id:
            lease.on_stop()


class _Heart:
    """One thread for each database renews all its leases, so a blocked event loop cannot lose one."""

    _beating: dict[tuple[int, Database], dict[str, Lease]] = {}  # noqa: RUF012
    _lock = threading.Lock()

    @classmethod
    def adopt(cls, lease: Lease) -> None:
        key = (os.getpid(), lease.db)
        with cls._lock:
            if key not in cls._beating:
                cls._beating[key] = {}
                threading.Thread(
                    target=cls._beat, args=[lease.db], name="planloom-lease", daemon=True
                ).start()
            cls._beating[key][lease.holder] = lease

    @classmethod
    def drop(cls, lease: Lease) -> None:
        with cls._lock:
            cls._beating.get((os.getpid(), lease.db), {}).pop(lease.holder, None)

    @classmethod
    def leases_on(cls, db: Database) -> list[Lease]:
        with cls._lock:
            return list(cls._beating.get((os.getpid(), db), {}).values())

    @classmethod
    def _beat(cls, db: Database) -> None:
        while True:
            time.sleep(HEARTBEAT_SECONDS)
            with cls._lock:
                if not (leases := dict(cls._beating[os.getpid(), db])):
                    del cls._beating[os.getpid(), db]
                    return
            try:
                _renew(db, leases)
            except StorageError as error:
                log.warning("Could not renew %d lease(s): %s", len(leases), error)


def _renew(db: Database, leases: dict[str, Lease]) -> None:
    ours, began = f"holder IN ({', '.join('?' * len(leases))})", time.time()
    renewal = f"UPDATE planloom_leases SET expires_at = planloom_now() + ? WHERE {ours} RETURNING holder"
    held = {row["holder"] for row in db.query(renewal, LEASE_SECONDS, *leases)}
    sighting = f"UPDATE planloom_runs SET seen_at = planloom_now() WHERE {ours} RETURNING holder, cancelled"
    cancelled = {row["holder"] for row in db.query(sighting, *leases) if row["cancelled"]}
    for holder, lease in leases.items():
        lease.lost, lease.renewed_at = holder not in held, began
        if lease.lost or holder in cancelled:
            lease.on_stop()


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

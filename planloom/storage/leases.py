"""One writer a thread. A lease is a row that a heartbeat renews, so it ties up no connection.

A run reaches its database only as `lease.db`, which refuses every write once the lease is lost.
"""

import asyncio
import logging
import os
import threading
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, partial

from planloom.errors import LeaseLostError, StorageError, ThreadBusyError
from planloom.storage.database import Database, Row, Rows, Sql, T

LEASE_SECONDS = 10.0
HEARTBEAT_SECONDS = 1.0
# A caller that has just walked away from a stream gives its lease back a moment later.
GRACE_SECONDS = 0.2

# For savers and stores, whose callers cannot pass a lease.
WRITING_FOR = ContextVar["Lease | None"]("planloom_writing_for", default=None)
STEERED = "EXISTS (SELECT 1 FROM planloom_steering s WHERE s.thread_id = planloom_runs.thread_id)"
# What others have left for a run, read from its row whenever it is written.
NOTICES = f"""cancelled, {STEERED} AS steered,
    EXISTS (SELECT 1 FROM planloom_followers f
        WHERE f.thread_id = planloom_runs.thread_id AND f.until > planloom_now()) AS followed"""
RELEASE = "DELETE FROM planloom_leases WHERE holder = ?"
_LAPSED = "planloom_leases WHERE thread_id = ? AND ns <> ? AND expires_at < planloom_now()"

log = logging.getLogger("planloom")


@dataclass
class Lease:
    unfenced: Database
    thread_id: str
    ns: str
    holder: str = field(default_factory=lambda: uuid.uuid4().hex)
    # Called from another thread when the run was cancelled, or the lease lost.
    on_stop: Callable[[], None] = lambda: None
    on_followed: Callable[[], None] = lambda: None
    is_followed: bool = False  # someone reads its events from the database
    is_steered: bool = False
    tools: set[str] = field(default_factory=set)  # that were called under it, for the list of runs
    head: str | None = ""  # its latest checkpoint when it was taken: None if there was none, "" if not known
    before_release: Callable[[], Awaitable[None]] | None = None
    outer: "Lease | None" = field(default_factory=WRITING_FOR.get)  # of a run whose code started this one
    lost: bool = False
    is_given_back: bool = False
    renewed_at: float = 0.0
    # A cancelled caller's `acquire` goes on in its thread, and would be renewed for ever if it came last.
    _turn: threading.Lock = field(default_factory=threading.Lock)
    _is_wanted: bool = True

    @cached_property
    def db(self) -> Database:
        return _Fenced(self) if self.unfenced.durable else self.unfenced

    def acquire(self) -> bool:
        with self._turn:
            return self._is_wanted and self._take()

    def _take(self) -> bool:
        began, place = time.time(), (self.thread_id, self.ns)
        taken = self.unfenced.query(
            f"""INSERT INTO planloom_leases VALUES (?, ?, ?, planloom_now() + ?)
            ON CONFLICT (thread_id, ns) DO UPDATE
            SET holder = excluded.holder, expires_at = excluded.expires_at
            WHERE planloom_leases.expires_at < planloom_now() OR planloom_leases.holder = excluded.holder
            RETURNING (SELECT count(*) FROM {_LAPSED}) AS lapsed,
                EXISTS (SELECT 1 FROM planloom_steering WHERE thread_id = ?) AS steered,
                {self.unfenced.head} AS head""",
            *(*place, self.holder, LEASE_SECONDS, *place, self.thread_id),
        )
        self.is_steered = bool(taken and taken[0]["steered"])
        if taken and self.unfenced.durable:
            self.renewed_at, self.head = began, taken[0]["head"]
            _Heart.adopt(self)
        if taken and taken[0]["lapsed"]:  # of agents that are nodes, which the user's graph has moved past
            self.unfenced.query(f"DELETE FROM {_LAPSED}", *place)
        return bool(taken)

    def release(self) -> None:
        with self._turn:
            self._is_wanted = False
        _Heart.drop(self)
        self.is_given_back = bool(self.unfenced.query(f"{RELEASE} RETURNING holder", self.holder))

    def note_release(self) -> None:
        """By the run's last save, which found no steer."""
        _Heart.drop(self)
        self.is_given_back, self.is_steered = True, False

    @property
    def is_fresh(self) -> bool:
        """Whether it was renewed so recently that nobody can have taken it."""
        return not self.db.durable or (not self.lost and time.time() - self.renewed_at < LEASE_SECONDS / 2)

    def check(self) -> None:
        """Before what the fence cannot reach: a tool's effect, or a write to another database."""
        if not self.is_fresh:
            self.db.require_lease(self.unfenced.query)

    async def confirm(self) -> None:
        """The async form of `check`. A run that another's code started may not act for a stale one."""
        if not self.is_fresh:
            await self.db.call(self.check)
        outer = self.outer
        while outer and not outer.is_given_back:
            await outer.db.call(outer.db.require_lease, outer.unfenced.query)
            outer = outer.outer

    def heed(self, notices: Row) -> bool:
        """Take in a row of `NOTICES`, and say whether the run has been cancelled."""
        self.is_steered = bool(notices["steered"])
        if notices["followed"] and not self.is_followed:
            self.is_followed = True
            self.on_followed()
        return bool(notices["cancelled"])

    def loss(self) -> LeaseLostError:
        self.lost = True
        return LeaseLostError(
            f"This process no longer holds thread {self.thread_id!r}, and has stopped. Either it stalled for "
            f"over {LEASE_SECONDS:.0f} seconds and another caller took over, or the run was deleted."
        )


class _Fenced(Database):
    """The database as a lease's holder has it.

    A write that has `fence` as its condition stays one statement. Any other is made in a transaction that
    first locks the lease's row, so to forget the fence costs time, never safety.
    """

    def __init__(self, lease: Lease) -> None:
        super().__init__()
        self._lease, self._db = lease, lease.unfenced
        self.label, self.workers, self.for_update = self._db.label, self._db.workers, self._db.for_update
        self.fence = f"EXISTS (SELECT 1 FROM planloom_leases WHERE holder = ?{self._db.for_share})"

    def query(self, statement: str, /, *params: object) -> Rows:
        if self.fence in statement:
            if not (rows := self._with_holder(self._db.query, statement, *params)):
                self.require_lease(self._db.query)
            return rows
        if statement.lstrip().startswith("SELECT"):
            return self._db.query(statement, *params)
        return self.transact(lambda sql: sql(statement, *params))

    def transact(self, work: Callable[[Sql], T]) -> T:
        def fenced_work(sql: Sql) -> T:
            self.require_lease(sql)
            return work(partial(self._with_holder, sql))

        return self._db.transact(fenced_work)

    def once(self, statement: str, /, *params: object) -> bool:
        """It leaves a receipt, which goes when the lease does."""
        if not self._db.resends:
            return super().once(statement, *params)
        receipt, if_new = uuid.uuid4().hex, f"{self.fence} AND NOT EXISTS (SELECT 1 FROM earlier)"
        with_receipt = f"""WITH earlier AS (SELECT 1 FROM planloom_receipts WHERE id = ?),
            written AS ({statement.replace(self.fence, if_new)}),
            receipt AS (INSERT INTO planloom_receipts SELECT ?, ? FROM written)
            SELECT 1 FROM earlier UNION ALL SELECT 1 FROM written"""
        return bool(self.query(with_receipt, receipt, *params, receipt, self._lease.holder))

    def require_lease(self, sql: Sql) -> None:
        if not sql(f"SELECT 1 AS held WHERE {self.fence}", self._lease.holder):
            raise self._lease.loss()

    def _open(self) -> None:
        self._db.open()

    def _with_holder(self, sql: Sql, statement: str, /, *params: object) -> Rows:
        before, has_fence, _ = statement.partition(self.fence)
        if not has_fence:
            return sql(statement, *params)
        at = before.count("?")
        return sql(statement, *params[:at], self._lease.holder, *params[at:])


@contextmanager
def writing_for(lease: Lease | None) -> Iterator[None]:
    token = WRITING_FOR.set(lease)
    try:
        yield
    finally:
        WRITING_FOR.reset(token)


def fenced(db: Database) -> Database:
    """`db` as the running code may write to it. Work that outlives a finished run is not fenced."""
    if not (lease := WRITING_FOR.get()) or lease.is_given_back:
        return db
    if db is lease.unfenced:
        return lease.db
    lease.check()
    return db


def is_held(db: Database, thread_id: str) -> bool:
    """Whether any live process is at work on the thread."""
    statement = "SELECT 1 FROM planloom_leases WHERE thread_id = ? AND expires_at > planloom_now() LIMIT 1"
    return bool(db.query(statement, thread_id))


def local_holders(thread_id: str, db: Database) -> list[Lease]:
    return [lease for lease in _Heart.leases_on(db) if lease.thread_id == thread_id]


def stop_local_holders(thread_id: str, db: Database) -> None:
    """Tell runs in this process now, rather than at their next heartbeat."""
    for lease in local_holders(thread_id, db):
        lease.on_stop()


class _Heart:
    """One thread for each database renews all its leases, so a blocked event loop cannot lose one."""

    _beating: dict[tuple[int, Database], dict[str, Lease]] = {}  # noqa: RUF012
    _lock = threading.Lock()

    @classmethod
    def adopt(cls, lease: Lease) -> None:
        key = (os.getpid(), lease.unfenced)
        with cls._lock:
            if key not in cls._beating:
                cls._beating[key] = {}
                threading.Thread(
                    target=cls._beat, args=[lease.unfenced], name="planloom-lease", daemon=True
                ).start()
            cls._beating[key][lease.holder] = lease

    @classmethod
    def drop(cls, lease: Lease) -> None:
        with cls._lock:
            cls._beating.get((os.getpid(), lease.unfenced), {}).pop(lease.holder, None)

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
            except Exception:  # every run in the process depends on this thread
                log.exception("Could not renew %d lease(s)", len(leases))


def _renew(db: Database, leases: dict[str, Lease]) -> None:
    ours, began = f"holder IN ({', '.join('?' * len(leases))})", time.time()
    renewal = f"UPDATE planloom_leases SET expires_at = planloom_now() + ? WHERE {ours} RETURNING holder"
    held = {row["holder"] for row in db.query(renewal, LEASE_SECONDS, *leases)}
    sighting = f"""UPDATE planloom_runs SET seen_at = planloom_now() WHERE {ours}
        AND holder IN (SELECT holder FROM planloom_leases) RETURNING holder, {NOTICES}"""
    cancelled = {row["holder"] for row in db.query(sighting, *leases) if leases[row["holder"]].heed(row)}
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
        await lease.confirm()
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
            if not lease.is_given_back:
                await lease.unfenced.call(lease.release)
        except StorageError as error:
            log.warning("Could not give thread %r back, so its lease will lapse: %s", lease.thread_id, error)

"""What runs sleep on, and the signals that are sent to their threads.

To end a wait counts as a decision on its run's row, in the same transaction. That is what wakes a worker.
"""

import json
import uuid
from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from typing import Literal, TypeAlias

from pydantic import JsonValue

from planloom.errors import InputError, UnknownThreadError
from planloom.plumbing.data import plain, shorten
from planloom.storage.database import Database, Row, Sql, to_json
from planloom.storage.runs import UNFINISHED

# A closed one is no longer waited on. If its run comes to it again, it opens with the time that it had.
WaitStatus: TypeAlias = Literal["open", "signalled", "elapsed", "closed"]

LONGEST_NAME = 200
LARGEST_VALUE = 256 * 1024  # bytes of JSON
MOST_KEPT = 1000  # signals on one thread that no wait has taken
_EXPIRED_AT_ONCE = 200  # so that a sweep stays short when many come due together
_ITS_RUN_GOES_ON = f"""EXISTS (SELECT 1 FROM planloom_runs r
    WHERE r.thread_id = planloom_waits.thread_id AND r.id = planloom_waits.run_id AND r.{UNFINISHED})"""


@dataclass(frozen=True, kw_only=True)
class Wait:
    """For a `signal`, or with none for a time. With no `due_at` it has no timeout."""

    id: str
    signal: str | None
    status: WaitStatus
    value: JsonValue
    created_at: datetime
    due_at: datetime | None
    ended_at: datetime | None

    @property
    def has_ended(self) -> bool:
        return self.status in ("signalled", "elapsed")

    def __str__(self) -> str:
        until = f"until {self.due_at:%Y-%m-%d %H:%M:%S} UTC" if self.due_at else "with no time limit"
        return f"for the signal {self.signal!r}, {until}" if self.signal else until


@dataclass(frozen=True, kw_only=True)
class Draft:
    """A wait as its run asks for it. One that a recording has ended comes with that ending."""

    id: str
    thread_id: str
    run_id: str
    signal: str | None
    seconds: float | None
    status: WaitStatus = "open"
    value: JsonValue = None


def describe(waits: Collection[Wait]) -> str:
    """As a run's `reason`."""
    shown = list(dict.fromkeys(map(str, waits)))
    more = [f"on {len(shown) - 3} more"] if len(shown) > 3 else []
    return f"It waits {'; and '.join([*shown[:3], *more])}." if shown else ""


def reach(db: Database, draft: Draft) -> Wait:
    """The wait as it stands: opened if it is new, and ended if it has a signal or its time is up."""

    def work(sql: Sql) -> Wait:
        _lock(db, sql, draft.thread_id)
        now = _now(sql)
        [row] = sql(
            """INSERT INTO planloom_waits AS old
                (id, thread_id, run_id, signal, status, value, created_at, due_at, ended_at)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (id) DO UPDATE SET status = replace(old.status, 'closed', 'open') RETURNING *""",
            *(draft.id, draft.thread_id, draft.run_id, draft.signal, draft.status, to_json(draft.value), now),
            *(
                None if draft.seconds is None else now + draft.seconds,
                None if draft.status == "open" else now,
            ),
        )
        if row["status"] != "open":
            return _read(row)
        oldest = """SELECT * FROM planloom_signals WHERE thread_id = ? AND name = ? AND value IS NOT NULL
            ORDER BY seq LIMIT 1"""
        for kept in sql(oldest, draft.thread_id, draft.signal) if draft.signal else ():
            if row["due_at"] is None or kept["created_at"] <= row["due_at"]:
                sql("UPDATE planloom_signals SET value = NULL WHERE seq = ?", kept["seq"])
                return _read(_end(sql, row["id"], "signalled", now, kept["value"])[0])
        is_due = row["due_at"] is not None and row["due_at"] <= now
        return _read(_end(sql, row["id"], "elapsed", row["due_at"])[0] if is_due else row)

    return db.transact(work)


def signal_name(name: object) -> str:
    if not (isinstance(name, str) and name.strip() and name.isprintable() and len(name) <= LONGEST_NAME):
        raise InputError(
            f"A signal's name is 1 to {LONGEST_NAME} printable characters, as in 'reply'; "
            f"got {shorten(repr(name), 60)}."
        )
    return str.__str__(name)


def _signal_value(value: object) -> JsonValue:
    try:
        text = json.dumps(value, allow_nan=False, ensure_ascii=False)
        size = len(text.encode())
    except (TypeError, ValueError, RecursionError) as error:
        raise InputError(
            f"A signal's value must be JSON data: {shorten(str(error), 200)}. Convert it first."
        ) from None
    if size > LARGEST_VALUE:
        raise InputError(
            f"A signal's value is at most {LARGEST_VALUE:,} bytes of JSON, and this one is {size:,}. "
            "Store it elsewhere, and send its id."
        )
    data: JsonValue = json.loads(text)
    if plain(data) != data:
        raise InputError("A signal's value is too deep or too long for a checkpoint. Send a smaller one.")
    return data


def signal(db: Database, thread_id: str, name: str, value: object) -> bool:
    """Give the value to the thread's oldest wait for this name whose time is not up. False if it is kept."""
    name = signal_name(name)
    signal_id, text = uuid.uuid4().hex, to_json(_signal_value(value))

    def work(sql: Sql) -> bool:
        _lock(db, sql, thread_id)
        for sent in sql("SELECT value FROM planloom_signals WHERE id = ?", signal_id):
            return sent["value"] is None  # this very one was committed just before the connection dropped
        if not sql(
            """SELECT 1 WHERE EXISTS (SELECT 1 FROM planloom_runs WHERE thread_id = ?)
            OR EXISTS (SELECT 1 FROM planloom_submissions WHERE thread_id = ?)""",
            *(thread_id, thread_id),
        ):
            raise UnknownThreadError(
                f"There is no thread {thread_id!r} in {db.label}. Check its id, or start it first."
            )
        now = _now(sql)
        takers = sql(
            f"""SELECT id FROM planloom_waits WHERE thread_id = ? AND signal = ? AND status = 'open'
            AND (due_at IS NULL OR due_at > ?) AND {_ITS_RUN_GOES_ON} ORDER BY seq LIMIT 1""",
            *(thread_id, name, now),
        )
        if takers:
            _wake(db, sql, _end(sql, takers[0]["id"], "signalled", now, text)[0])
        else:
            _require_room(sql, thread_id)
        sql(
            "INSERT INTO planloom_signals (id, thread_id, name, value, created_at) VALUES (?, ?, ?, ?, ?)",
            *(signal_id, thread_id, name, None if takers else text, now),
        )
        return bool(takers)

    return db.transact(work)


def expire(db: Database) -> None:
    """End the waits whose time is up. It reads no other."""

    def work(due: Row, sql: Sql) -> None:
        _lock(db, sql, due["thread_id"])
        goes_on = sql(f"SELECT 1 FROM planloom_waits WHERE id = ? AND {_ITS_RUN_GOES_ON}", due["id"])
        for ended in _end(sql, due["id"], "elapsed" if goes_on else "closed", due["due_at"]):
            _wake(db, sql, ended)

    for due in db.query(
        f"""SELECT id, thread_id, due_at FROM planloom_waits
        WHERE status = 'open' AND due_at <= planloom_now() ORDER BY due_at LIMIT {_EXPIRED_AT_ONCE}"""
    ):
        db.transact(partial(work, due))


def of_run(db: Database, thread_id: str, run_id: str) -> dict[str, Wait]:
    statement = "SELECT * FROM planloom_waits WHERE thread_id = ? AND run_id = ? ORDER BY seq"
    return {row["id"]: _read(row) for row in db.query(statement, thread_id, run_id)}


def still_open(db: Database, thread_id: str, run_id: str) -> list[Wait]:
    """A run that has ended has none."""
    statement = f"""SELECT * FROM planloom_waits
        WHERE thread_id = ? AND run_id = ? AND status = 'open' AND {_ITS_RUN_GOES_ON} ORDER BY seq"""
    return [_read(row) for row in db.query(statement, thread_id, run_id)]


def close(db: Database, thread_id: str, run_id: str, sparing: Collection[str]) -> None:
    """So that a wait which its run no longer reaches takes no signal."""

    def work(sql: Sql) -> None:
        _lock(db, sql, thread_id)
        for wait_id in left_behind:
            _end(sql, wait_id, "closed", None)

    if left_behind := [wait.id for wait in still_open(db, thread_id, run_id) if wait.id not in sparing]:
        db.transact(work)


def drop_kept_signals(db: Database, thread_id: str) -> None:
    db.query("DELETE FROM planloom_signals WHERE thread_id = ? AND value IS NOT NULL", thread_id)


def remove(db: Database, sql: Sql, thread_id: str) -> None:
    """Before the thread's runs are deleted, which is the order in which a signal locks them."""
    _lock(db, sql, thread_id)
    for table in ("planloom_waits", "planloom_signals"):
        sql(f"DELETE FROM {table} WHERE thread_id = ?", thread_id)


def _lock(db: Database, sql: Sql, thread_id: str) -> None:
    """Or a signal and a wait that came together could miss each other. SQLite has one writer anyway."""
    if db.for_update:
        sql("SELECT pg_advisory_xact_lock(hashtext('planloom_waits'), hashtext(?))", thread_id)


def _require_room(sql: Sql, thread_id: str) -> None:
    statement = "SELECT count(*) AS kept FROM planloom_signals WHERE thread_id = ? AND value IS NOT NULL"
    if sql(statement, thread_id)[0]["kept"] >= MOST_KEPT:
        raise InputError(
            f"Thread {thread_id!r} already keeps {MOST_KEPT:,} signals that no wait has taken. "
            "Check their names against wait_for_signal(), or cancel the thread to drop them."
        )


def _end(sql: Sql, wait_id: str, status: WaitStatus, time: float | None, value: str = "null") -> list[Row]:
    return sql(
        """UPDATE planloom_waits SET status = ?, ended_at = ?, value = ?
        WHERE id = ? AND status = 'open' RETURNING *""",
        *(status, time, value, wait_id),
    )


def _wake(db: Database, sql: Sql, wait: Row) -> None:
    wake = f"UPDATE planloom_runs SET decided = decided + 1 WHERE thread_id = ? AND id = ? AND {UNFINISHED}"
    sql(wake + db.notifying, wait["thread_id"], wait["run_id"])


def _now(sql: Sql) -> float:
    now: float = sql("SELECT planloom_now() AS now")[0]["now"]
    return now


def _read(row: Row) -> Wait:
    due_at, ended_at = (row[key] and datetime.fromtimestamp(row[key], UTC) for key in ("due_at", "ended_at"))
    return Wait(
        id=row["id"],
        signal=row["signal"],
        status=row["status"],
        value=json.loads(row["value"]),
        created_at=datetime.fromtimestamp(row["created_at"], UTC),
        due_at=due_at,
        ended_at=ended_at,
    )

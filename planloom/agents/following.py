"""`join_stream`: following a thread's events from any process."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from typing import TypeVar

from planloom.errors import InputError, UnknownThreadError
from planloom.state.placeholders import names_in
from planloom.storage import following, placeholders, runs
from planloom.storage.database import Database
from planloom.storage.following import Reader, StoredEvent

T = TypeVar("T")

POLL_SECONDS = 0.04
IDLE_POLL_SECONDS = 0.25  # the wait grows to this while nothing happens


async def events_of(db: Database, thread_id: str, after: int | None) -> AsyncGenerator[StoredEvent, None]:
    """Those of the latest run; or after an event, all that have come since, whichever run sent them."""
    if not (after is None or (type(after) is int and 0 <= after < 2**63)):
        raise InputError(f"after={after!r} must be the seq of an event, which is a whole number.")
    last = -1 if after is None else after
    for run_id in await db.call(_runs_to_read, db, thread_id, after):
        async with aclosing(events_of_run(Reader(db, thread_id, run_id))) as events:
            async for event in events:
                if event["seq"] < following.PER_ROW:  # a run that has saved nothing has no row to number it
                    last_row = await db.call(following.last_seq, db, thread_id) // following.PER_ROW
                    event["seq"] = max(last, last_row * following.PER_ROW + event["seq"])
                elif event["seq"] <= last:
                    continue
                last = event["seq"]
                yield event


def _runs_to_read(db: Database, thread_id: str, after: int | None) -> list[str]:
    queued = following.queued(db, thread_id)  # first, since a run leaves the queue only after it has a row
    if after is not None:
        run_ids = list(dict.fromkeys([*following.runs_since(db, thread_id, after), *queued]))
    else:
        run_ids = queued[-1:] or ([latest.id] if (latest := runs.latest(db, thread_id)) else [])
    if not run_ids:
        raise UnknownThreadError(
            f"There is no run on thread {thread_id!r} in {db.label}. Start or submit one."
        )
    return run_ids


async def events_of_run(reader: Reader) -> AsyncGenerator[StoredEvent, None]:
    db, wait, follows_until = reader.db, POLL_SECONDS, 0.0
    while True:
        events = await new_events(reader)
        if not events and (ending := await db.call(reader.ending)):
            for event in await new_events(reader):
                yield event
            yield await _with_values(
                reader, reader.signed(ending, following.place_of_ending(ending["status"]))
            )
            return
        if time.monotonic() > follows_until:
            await db.call(following.follow, db, reader.thread_id)
            follows_until = time.monotonic() + following.FOLLOWS_FOR / 2
        for event in events:
            yield event
        wait = POLL_SECONDS if events else min(wait * 1.2, IDLE_POLL_SECONDS)
        await asyncio.sleep(wait)


async def new_events(reader: Reader) -> list[StoredEvent]:
    """As the user reads them, with any redacted values."""
    return await _with_values(reader, await reader.db.call(reader.new_events))


async def _with_values(reader: Reader, events: T) -> T:
    if not names_in(events):
        return events
    return await reader.db.call(placeholders.for_the_user, reader.db, reader.thread_id, events)

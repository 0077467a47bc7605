"""Hearing that an agent has work. A notification is only a hint: what is due is read from the rows."""

import asyncio
import logging
from collections.abc import Callable, Collection

import psycopg
from psycopg import sql
from psycopg.conninfo import make_conninfo

from planloom.errors import StorageError
from planloom.storage.postgres.database import CHANNEL, PAYLOAD_CHARACTERS, Postgres

RECONNECT_SECONDS = 0.5
# It only reads, so without these it would never learn that its server has vanished, as in a failover.
_KEEPALIVES = {"keepalives_idle": "15", "keepalives_interval": "5", "keepalives_count": "3"}

log = logging.getLogger("planloom")


async def listen(db: Postgres, agents: Collection[str], wake: Callable[[], None]) -> None:
    """Call `wake` whenever one of these agents may have work, until cancelled. Behind a pooler, return."""
    payloads, has_warned = {agent[:PAYLOAD_CHARACTERS] for agent in agents}, False
    while True:
        try:
            [row] = await db.call(db.query, f"SELECT {CHANNEL} AS channel")
            if db.is_behind_a_pooler:  # which would hand the LISTEN to its other clients
                return
            conninfo = make_conninfo("", **(_KEEPALIVES | db.settings))
            async with await psycopg.AsyncConnection.connect(conninfo, autocommit=True) as connection:
                # The address may lead to a pooler by now, though it did not when the pool was opened.
                backend = await (await connection.execute("SELECT pg_backend_pid()")).fetchone()
                if backend != (connection.info.backend_pid,):
                    return
                await connection.execute(sql.SQL("LISTEN {}").format(sql.Identifier(row["channel"])))
                has_warned = False
                wake()  # for whatever came while nobody was listening
                async for notification in connection.notifies():
                    if notification.payload in payloads:
                        wake()
        except (psycopg.Error, StorageError) as error:
            if not has_warned:
                cause = db.failed(error) if isinstance(error, psycopg.Error) else error
                log.warning("Polling for work until notifications can be had. %s", cause)
            has_warned = True
        await asyncio.sleep(RECONNECT_SECONDS)

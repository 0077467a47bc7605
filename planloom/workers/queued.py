"""Workers on procrastinate: any number of machines, one job a thread."""

import asyncio
import logging
import signal
from contextlib import suppress
from typing import LiteralString

import procrastinate
from procrastinate.connector import BaseAsyncConnector
from procrastinate.exceptions import AlreadyEnqueued, UniqueViolation
from procrastinate.schema import SchemaManager
from psycopg import errors
from psycopg.types.json import JsonbDumper

from planloom.errors import ConfigError
from planloom.storage.database import Row, Sql
from planloom.storage.leases import LEASE_SECONDS
from planloom.storage.postgres.database import Postgres, lock_migrations
from planloom.workers.advance import SWEEP_SECONDS, Crew

JOB = "planloom.advance"
# Judged by the run's own heartbeat. procrastinate's stops while a worker drains, and goes on for a job
# whose end could not be recorded.
_JOBS = f"""SELECT id, args->>'thread_id' AS thread_id, status = 'doing'
    AND NOT EXISTS (SELECT 1 FROM procrastinate_events
        WHERE job_id = job.id AND extract(epoch FROM at) > planloom_now() - {LEASE_SECONDS})
    AND NOT EXISTS (SELECT 1 FROM planloom_runs
        WHERE thread_id = job.args->>'thread_id' AND seen_at > planloom_now() - {LEASE_SECONDS}) AS is_stalled
    FROM procrastinate_jobs job WHERE task_name = '{JOB}'"""

log = logging.getLogger("planloom")


async def work(crew: Crew, concurrency: int) -> None:
    """Work until SIGTERM or SIGINT, then finish what is under way."""
    if not isinstance(db := crew.db, Postgres):
        raise ConfigError("Workers need Postgres. On SQLite, `planloom serve module:agent` does their job.")
    await db.call(db.transact, _make_tables)
    db.outlasts_outages = True
    app = procrastinate.App(connector=_Connector(db))
    app.task(name=JOB)(crew.advance)
    tasks = [asyncio.create_task(_sweep(app, crew)), asyncio.create_task(_take_jobs(app, crew, concurrency))]

    def stop() -> None:
        db.outlasts_outages = False
        for task in tasks:
            task.cancel()

    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop)
    await asyncio.wait(tasks)


class _Connector(BaseAsyncConnector):
    """Sends procrastinate's SQL through our pool, which knows the schema and keeps no session state."""

    def __init__(self, db: Postgres) -> None:
        self._db = db

    async def execute_query_all_async(self, query: LiteralString, **arguments: object) -> list[Row]:
        def execute() -> list[Row]:
            try:
                with self._db.connection() as connection, connection.cursor() as cursor:
                    cursor.adapters.register_dumper(dict, JsonbDumper)
                    return cursor.fetchall() if cursor.execute(query, arguments).description else []
            except errors.UniqueViolation as error:
                raise UniqueViolation(
                    constraint_name=error.diag.constraint_name, queueing_lock=None
                ) from None

        return await self._db.call(self._db.retrying, execute)

    async def execute_query_one_async(self, query: LiteralString, **arguments: object) -> Row:
        return (await self.execute_query_all_async(query, **arguments))[0]

    async def execute_query_async(self, query: LiteralString, **arguments: object) -> None:
        await self.execute_query_all_async(query, **arguments)


async def _take_jobs(app: procrastinate.App, crew: Crew, concurrency: int) -> None:
    """procrastinate's worker drains when cancelled. It gives up at any error, so it is started again."""
    while True:
        try:
            await app.run_worker_async(
                queues=[_queue(agent) for agent in crew.agents],
                concurrency=concurrency,
                delete_jobs="always",
                listen_notify=False,  # LISTEN is session state, which a pooler would hand to other clients
                fetch_job_polling_interval=SWEEP_SECONDS / 2,
                stalled_worker_timeout=24 * 60 * 60,  # a starting worker must not unregister a live one
                install_signal_handlers=False,
            )
        except Exception as error:
            if (task := asyncio.current_task()) and task.cancelling():
                return
            log.warning("The queue failed, and will be tried again: %r", error)
        await asyncio.sleep(1)


async def _sweep(app: procrastinate.App, crew: Crew) -> None:
    """Queue a job for each thread that is due. A job holds nothing, so a stalled one is simply dropped."""
    db = crew.db
    while True:
        try:
            jobs, due = await db.call(db.query, _JOBS), await crew.due()
            if (stalled := [job["id"] for job in jobs if job["is_stalled"]]) and not crew.is_recovering:
                await db.call(db.query, "DELETE FROM procrastinate_jobs WHERE id = ANY(?)", stalled)
            queued = {job["thread_id"] for job in jobs}
            for thread_id, agent in [job for job in due if job[0] not in queued][:100]:
                lock = f"planloom:{thread_id}"
                with suppress(AlreadyEnqueued):
                    deferrer = app.configure_task(JOB, queue=_queue(agent), lock=lock, queueing_lock=lock)
                    await deferrer.defer_async(thread_id=thread_id, agent_name=agent)
        except Exception as error:
            log.warning("The sweep failed, and will be tried again: %r", error)
        await asyncio.sleep(SWEEP_SECONDS)


def _queue(agent: str) -> str:
    return f"planloom:{agent}"[:128]


def _make_tables(sql: Sql) -> None:
    if not lock_migrations(sql)("SELECT to_regclass('procrastinate_jobs') AS found")[0]["found"]:
        sql(SchemaManager.get_schema())

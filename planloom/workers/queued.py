"""Workers on procrastinate: any number of machines, one job a thread."""

import asyncio
import logging
import signal
from contextlib import suppress

import procrastinate
from procrastinate.exceptions import AlreadyEnqueued
from procrastinate.jobs import Status
from procrastinate.schema import SchemaManager

from planloom.errors import ConfigError
from planloom.storage.database import Sql
from planloom.storage.leases import LEASE_SECONDS
from planloom.storage.postgres.database import Postgres, lock_migrations
from planloom.workers.advance import SWEEP_SECONDS, Crew

JOB = "planloom.advance"

log = logging.getLogger("planloom")


async def work(crew: Crew, concurrency: int) -> None:
    """Work until SIGTERM or SIGINT, then finish what is under way."""
    if not isinstance(db := crew.db, Postgres):
        raise ConfigError("Workers need Postgres. On SQLite, `planloom serve module:agent` does their job.")
    await db.call(db.transact, _make_tables)
    app = procrastinate.App(
        connector=procrastinate.PsycopgConnector(kwargs=db.session_settings, min_size=1, max_size=4)
    )
    app.task(name=JOB)(crew.advance)
    async with app.open_async():
        tasks = [
            asyncio.create_task(_sweep(app, crew)),
            asyncio.create_task(_take_jobs(app, crew, concurrency)),
        ]
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, lambda: [task.cancel() for task in tasks])
        await asyncio.wait(tasks)


async def _take_jobs(app: procrastinate.App, crew: Crew, concurrency: int) -> None:
    """procrastinate's worker drains when cancelled. It gives up in a long outage, so it is started again."""
    while True:
        try:
            await app.run_worker_async(
                queues=[_queue(agent) for agent in crew.agents],
                concurrency=concurrency,
                delete_jobs="always",
                fetch_job_polling_interval=1,
                update_heartbeat_interval=2,
                stalled_worker_timeout=600,
                install_signal_handlers=False,
            )
        except Exception as error:
            if (task := asyncio.current_task()) and task.cancelling():
                return
            log.warning("The queue failed, and will be tried again: %r", error.__cause__ or error)
        await asyncio.sleep(1)


async def _sweep(app: procrastinate.App, crew: Crew) -> None:
    """Queue a job for each thread that is due. A job holds nothing, so a stalled one is simply dropped."""
    jobs = "SELECT args->>'thread_id' AS thread_id FROM procrastinate_jobs WHERE task_name = ?"
    while True:
        try:
            for job in await app.job_manager.get_stalled_jobs(
                task_name=JOB, seconds_since_heartbeat=LEASE_SECONDS
            ):
                await app.job_manager.finish_job(job, Status.FAILED, delete_job=True)
            queued = {row["thread_id"] for row in await crew.db.call(crew.db.query, jobs, JOB)}
            for thread_id, agent in [job for job in await crew.due() if job[0] not in queued][:100]:
                lock = f"planloom:{thread_id}"
                with suppress(AlreadyEnqueued):
                    deferrer = app.configure_task(JOB, queue=_queue(agent), lock=lock, queueing_lock=lock)
                    await deferrer.defer_async(thread_id=thread_id, agent_name=agent)
        except Exception as error:
            log.warning("The sweep failed, and will be tried again: %r", error.__cause__ or error)
        await asyncio.sleep(SWEEP_SECONDS)


def _queue(agent: str) -> str:
    return f"planloom:{agent}"[:128]


def _make_tables(sql: Sql) -> None:
    if not lock_migrations(sql)("SELECT to_regclass('procrastinate_jobs') AS found")[0]["found"]:
        sql(SchemaManager.get_schema())

"""A process that does nothing but work: `planloom worker`."""

import asyncio
import signal
from concurrent.futures import ThreadPoolExecutor

from planloom.errors import ConfigError
from planloom.storage.postgres.database import Postgres
from planloom.workers.advance import Crew
from planloom.workers.dispatch import working


async def work(crew: Crew, concurrency: int) -> None:
    """Work until SIGTERM or SIGINT, then finish what is under way. A second signal cancels that."""
    if not isinstance(db := crew.db, Postgres):
        raise ConfigError("Workers need Postgres. On SQLite, `planloom serve module:agent` does their job.")
    await db.call(db.open)
    db.outlasts_outages = True
    loop = asyncio.get_running_loop()
    # LangChain runs sync code on these. asyncio's own are four more than the cores, for all the runs.
    loop.set_default_executor(ThreadPoolExecutor(32 + concurrency, thread_name_prefix="planloom-sync"))

    async def until_cancelled() -> None:
        async with working(crew, concurrency):
            await asyncio.Future()

    def stop() -> None:
        db.outlasts_outages = False
        task.cancel()

    task = asyncio.create_task(until_cancelled())
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop)
    await asyncio.wait([task])
    if not task.cancelled():
        task.result()

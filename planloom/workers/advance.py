"""The one job there is: take a thread as far as it can go. It is safe to repeat."""

import logging
import math
import time
from collections.abc import Sequence
from typing import Any

from planloom.agents.agent import Agent
from planloom.errors import ConfigError, PlanloomError, ThreadBusyError
from planloom.runtime.approvals import inbox
from planloom.runtime.lifecycle.inputs import as_input
from planloom.runtime.scope import RunOptions
from planloom.storage import queue, runs, waits
from planloom.storage.checkpoints import StrictSerializer
from planloom.storage.leases import LEASE_SECONDS
from planloom.storage.postgres.database import Postgres
from planloom.storage.sqlite.database import Sqlite

log = logging.getLogger("planloom")


class Crew:
    """The agents that one process works for."""

    def __init__(self, agents: Sequence[Agent[Any]]) -> None:
        self.agents = {agent.agent_config.name: agent for agent in agents}
        if len(self.agents) < len(agents):
            raise ConfigError("Two of these agents have the same name. Give each its own name=.")
        db, *others = {agent.agent_config.db for agent in agents}
        if db is None or others:
            raise ConfigError("These agents must share one database. Give it with --db or PLANLOOM_DB.")
        self.db: Postgres | Sqlite = db
        self._resting: dict[str, float] = {}
        self._last_swept_at = math.inf
        self._recovering_until = 0.0

    @property
    def is_recovering(self) -> bool:
        """After an outage every run looks dead, until its process has had time to renew its lease."""
        return time.monotonic() < self._recovering_until

    async def due(self, limit: int = queue.MOST_AT_ONCE, *, expiring: bool = True) -> list[tuple[str, str]]:
        if expiring:
            await self.db.call(inbox.expire, self.db)
            await self.db.call(waits.expire, self.db)
        self._resting = {thread: until for thread, until in self._resting.items() if until > time.monotonic()}
        due = await self.db.call(queue.due, self.db, self.agents, limit + len(self._resting))
        now = time.monotonic()
        if now - self._last_swept_at > LEASE_SECONDS / 2:
            self._recovering_until = now + LEASE_SECONDS / 2
        self._last_swept_at = now
        return [] if self.is_recovering else [job for job in due if job[0] not in self._resting][:limit]

    async def advance(self, thread_id: str, agent_name: str) -> bool:
        """Say whether any work was done."""
        has_worked = False
        try:
            while await self._step(self.agents[agent_name], thread_id):
                has_worked = True
        except ThreadBusyError:
            pass  # whoever has it will leave it due, if it still is
        except Exception as error:
            log.error("Thread %r failed: %s", thread_id, error, exc_info=not isinstance(error, PlanloomError))
            self._resting[thread_id] = time.monotonic() + queue.RETRY_SECONDS
        return has_worked

    async def _step(self, agent: Agent[Any], thread_id: str) -> bool:
        """Do one thing that the thread needs, if it needs any."""
        db, name = self.db, agent.agent_config.name
        if (queued := await db.call(self._ready_to_start, thread_id)) and queued.agent == name:
            # Under the id that it was given when queued, so that a second try resumes it.
            message, graph = queued.message, agent.agent_config.graph
            options = RunOptions(
                limits=message["limits"], caller=message["caller"], run_id=queued.run_id, background=True
            )
            given = StrictSerializer(graph.types).unpack(message.get("input"))
            await agent._drive(
                as_input(message["task"], graph) if given is None else given, thread_id, options
            )
            await db.call(queue.withdraw, db, thread_id, queued.run_id)
            return True
        if not await db.call(queue.needs_waking, db, thread_id, name):
            return False
        await agent._drive(None, thread_id, RunOptions(background=True))
        return True

    def _ready_to_start(self, thread_id: str) -> queue.Submission | None:
        """The thread's oldest queued message, unless another run must end first."""
        while found := queue.next_in_line(self.db, thread_id):
            queued, is_clear = found
            if is_clear:
                return queued
            if not (own := runs.find(self.db, thread_id, queued.run_id)):
                last = runs.latest(self.db, thread_id)
                return (
                    None
                    if last and (last.status in ("running", "waiting") or last.will_be_retried)
                    else queued
                )
            if not own.has_begun and (own.status == "running" or own.will_be_retried):
                return queued  # it stopped so early that its input may not have been saved
            if own.status == "running":
                return None  # a run that is starting takes the loss of its message for a cancel
            queue.withdraw(self.db, thread_id, queued.run_id)
        return None

"""A copy of an agent that saves somewhere else."""

import dataclasses
from typing import Any, TypeVar

from planloom.agents.agent import Agent
from planloom.storage.connect import connect, saver_for, store_for

T = TypeVar("T")


def with_database(agent: Agent[T], url: str) -> Agent[T]:
    if (db := connect(url)) is agent.agent_config.db:
        return agent
    return _moved(agent, url, store=store_for(db))


def for_dry_run(agent: Agent[T], folder: str, *, allows_writes: bool) -> Agent[T]:
    """For evals and replays: it has a scratch database, notifies nobody, and keeps no episode or lesson."""
    url = f"sqlite:///{folder}/rehearsal.db"
    store = agent.agent_config.store or store_for(connect(url))
    return _moved(
        agent, url, store=store, is_dry_run=True, allows_writes=allows_writes, daily={}, telemetry=None
    )


def _moved(agent: Agent[T], url: str, **changes: Any) -> Agent[T]:
    db = connect(url)
    config = dataclasses.replace(agent.agent_config, db=db, is_taped=True, **changes)
    return agent.copy(
        {"agent_config": config, "checkpointer": saver_for(db, config.all_types()), "store": config.store}
    )

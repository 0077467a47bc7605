"""A copy of an agent that saves somewhere else."""

import dataclasses
from typing import Any, TypeVar

from planloom.agents.agent import Agent
from planloom.harness.tracing import Telemetry
from planloom.storage.connect import connect, saver_for
from planloom.storage.store import store_for

T = TypeVar("T")


def on_database(agent: Agent[T], url: str) -> Agent[T]:
    if (db := connect(url)) is agent.harness.db:
        return agent
    return _moved(agent, url, store=store_for(db))


def for_rehearsal(agent: Agent[T], folder: str, *, may_write: bool) -> Agent[T]:
    """For evals and replays: it has a scratch database, notifies nobody, and keeps no episode or lesson."""
    url = f"sqlite:///{folder}/rehearsal.db"
    store = agent.harness.store or store_for(connect(url))
    return _moved(
        agent, url, store=store, is_rehearsal=True, may_write=may_write, daily={}, telemetry=Telemetry()
    )


def _moved(agent: Agent[T], url: str, **changes: Any) -> Agent[T]:
    db = connect(url)
    harness = dataclasses.replace(agent.harness, db=db, is_taped=True, **changes)
    return agent.copy({"harness": harness, "checkpointer": saver_for(db), "store": harness.store})

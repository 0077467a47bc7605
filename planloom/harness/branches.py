"""Telling this branch of a thread from those that a rewind or a fork left behind."""

from langgraph.config import get_config

from planloom.harness.session import Session
from planloom.plumbing import pregel
from planloom.storage.ledger import Entry


def current_checkpoint() -> str:
    """The checkpoint of the topmost graph from which the running task descends."""
    checkpoint_id: str = get_config()["configurable"].get("checkpoint_map", {}).get("", "")
    return checkpoint_id


async def was_abandoned(session: Session, entry: Entry) -> bool:
    if session.saver is None or entry.id in session.claimed or entry.checkpoint_id == current_checkpoint():
        return False
    if session.lineage is None:
        thread = pregel.checkpoint_at({"thread_id": session.thread_id}, "")
        saved = {point.checkpoint["id"]: point async for point in session.saver.alist(thread)}
        session.lineage = {current_checkpoint(): "loop"}
        point = saved.get(current_checkpoint())
        while point and point.parent_config:
            parent = point.parent_config["configurable"]["checkpoint_id"]
            session.lineage[parent], point = point.metadata.get("source", ""), saved.get(parent)
    # Only a "loop" checkpoint carries on the work done from its parent; a fork or an update drops it.
    return session.lineage.get(entry.checkpoint_id) != "loop"

"""Erasing: stop a thread's run, then remove what was said from its rows and from the store.

Each stage is safe to repeat, and nothing that leads to words is removed before those words are.
"""

import json
import re
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from langgraph.store.base import BaseStore, Item, PutOp
from pydantic import JsonValue

from planloom.errors import InputError
from planloom.kits.memory import MEMORIES, Namespace, is_for, shelf_of, tenant_mark
from planloom.plumbing.data import digest
from planloom.runtime.approvals.requests import DecisionRules, Request, StoredRequest
from planloom.storage import owners, queue, retention, runs, word_index
from planloom.storage.connect import store_for
from planloom.storage.database import Database
from planloom.storage.leases import HEARTBEAT_SECONDS, stop_local_holders, writing_for
from planloom.storage.owners import NOBODY, View
from planloom.storage.sqlite.database import Sqlite
from planloom.storage.store import written_by

if TYPE_CHECKING:
    from planloom.storage.postgres.database import Postgres

# For a cancelled run to end by itself, before it is cut off.
PATIENCE_SECONDS = 3 * HEARTBEAT_SECONDS
_PAGE = 200
_STARTED_BY = "SELECT 1 FROM planloom_owners WHERE user_id = ? LIMIT 1"

Address = tuple[Namespace, str]  # of an item in the store


def erase_threads(db: "Postgres | Sqlite", thread_ids: Collection[str]) -> None:
    store, erased = store_for(db), set[str]()
    with writing_for(None):  # a run's own tool may be the one that asks
        # Again for any that a run started while it was being stopped.
        while family := {i for source in thread_ids for i in retention.with_offshoots(db, source)} - erased:
            _stop(db, family)
            for thread_id in family:
                _delete(store, _kept_by_the_first_release(db, store, thread_id))
                retention.erase_thread(db, thread_id, _blanked)
                _delete(store, written_by(db, thread_id))
            erased |= family
    for thread_id in erased:
        db.query("DELETE FROM planloom_forks WHERE source_id = ?", thread_id)
    word_index.purge(db)


def erase_owner(db: "Postgres | Sqlite", view: View) -> list[str]:
    where, params = view.owners
    owned = db.query(f"SELECT thread_id, user_id FROM planloom_owners WHERE {where}", *params)
    if not owned and view.caller.tenant == NOBODY and db.query(_STARTED_BY, view.caller.user):
        raise InputError(
            f"User {view.caller.user} has threads only within tenants, so nothing was erased. "
            "Name the tenant too, as in Threads(db, tenant=..., user=...)."
        )
    named = db.query("SELECT agent FROM planloom_runs UNION SELECT agent FROM planloom_ledger")
    store, tenant = store_for(db), json.loads(view.caller.tenant)
    with writing_for(None):
        erase_threads(db, [row["thread_id"] for row in owned])
        for user in map(json.loads, {view.caller.user, *(row["user_id"] for row in owned)}):
            for shelf in (shelf_of(tenant, user), *(_lessons(row["agent"], tenant, user) for row in named)):
                _delete(store, ((i.namespace, i.key) for i in _items(store, shelf) if is_for(tenant, i)))
        if view.caller.user == NOBODY:
            _delete(store, ((i.namespace, i.key) for i in _items(store, MEMORIES, tenant_mark(tenant))))
    return [row["thread_id"] for row in owned]


def _stop(db: Database, thread_ids: set[str]) -> None:
    for thread_id in thread_ids:
        queue.withdraw(db, thread_id)
        runs.cancel(db, thread_id)
        stop_local_holders(thread_id, db)
    held = "SELECT thread_id FROM planloom_leases WHERE expires_at > planloom_now()"
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline and any(row["thread_id"] in thread_ids for row in db.query(held)):
        time.sleep(0.05)


def _blanked(ticket: str, now: float) -> str:
    """It names what is kept, so that a field which is added later is erased."""
    old = StoredRequest.model_validate_json(ticket)
    request = Request(
        **old.request.model_dump(include={"id", "type", "thread_id", "agent", "name", "created_at"}),
        args={"value": "erased"} if old.request.type == "interrupt" else {},
        tool_call_id="",
        description="Its thread was erased.",
        task="",
        reason="",
        warnings=[],
        expires_at=None,
    )
    kept = StoredRequest(request=request, terms=DecisionRules(), run_id=old.run_id, ns=old.ns)
    kept.close("its thread was erased", old.settled_at or datetime.fromtimestamp(now, UTC))
    return kept.model_dump_json()


def _kept_by_the_first_release(db: Database, store: BaseStore, thread_id: str) -> Iterator[Address]:
    """It did not record which thread wrote a memory, so they are found as it named them."""
    owner = owners.find(db, thread_id)
    tenant, user = (json.loads(owner["tenant"]), json.loads(owner["user_id"])) if owner else (None, None)
    its_runs = db.query("SELECT id, ns, agent, task FROM planloom_runs WHERE thread_id = ?", thread_id)
    facts = db.query(
        "SELECT result FROM planloom_ledger WHERE thread_id = ? AND name = 'remember'", thread_id
    )
    for shelf in {shelf_of(tenant, user), shelf_of(tenant, None)} if owner else ():
        for run in its_runs:
            yield (*shelf, "episode"), digest(thread_id, run["id"], run["ns"], "episode")[:12]
        for key in re.findall(r"Kept as (\w+)\.", " ".join(row["result"] or "" for row in facts)):
            yield (*shelf, "fact"), key
    tasks = {run["task"] for run in its_runs}
    for agent in {run["agent"] for run in its_runs}:
        lessons = _items(store, _lessons(agent, tenant, user))
        yield from ((item.namespace, item.key) for item in lessons if item.value.get("task") in tasks)


def _lessons(agent: str, tenant: JsonValue, user: JsonValue) -> Namespace:
    return "planloom", "lessons", digest(agent, tenant, user)


def _items(store: BaseStore, within: Namespace, having: dict[str, str] | None = None) -> list[Item]:
    """In one query, since pages of items that were written at the same time may overlap."""
    return [*store.search(within, filter=having, limit=sys.maxsize)]


def _delete(store: BaseStore, addresses: Iterable[Address]) -> None:
    deletions = [PutOp(namespace, key, None) for namespace, key in addresses]
    for at in range(0, len(deletions), _PAGE):
        store.batch(deletions[at : at + _PAGE])

"""LangGraph's store, in our database. Its tables are made when it is first used."""

from collections.abc import Iterable, Iterator
from typing import Any

from langchain_core.embeddings import Embeddings
from langgraph.store.base import BaseStore, GetOp, Op, PutOp, Result, SearchOp

from planloom.plumbing.threads import in_thread
from planloom.storage import runs
from planloom.storage.database import Database, Sql
from planloom.storage.leases import Lease, fenced


class Reindexed(dict[str, object]):
    """A value that is put again only for its vector. It is not its writer's, and revives no deleted item."""


class OwnStore(BaseStore):
    """With `embeddings`, an item's "text" is indexed, and a search with a query goes by meaning."""

    def __init__(self, embeddings: Embeddings | None) -> None:
        self.embeddings = embeddings

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await in_thread(self.batch, ops)

    def _index(self, ops: list[Op]) -> Any:
        """Embed now, so that no connection or lock is held while the model works."""
        if not self.embeddings:
            return None
        texts = [op.value["text"] for op in ops if isinstance(op, PutOp) and op.value]
        queries = [op.query for op in ops if isinstance(op, SearchOp) and op.query]
        vectors = dict(zip(texts, self.embeddings.embed_documents(texts) if texts else (), strict=True))
        vectors |= {query: self.embeddings.embed_query(query) for query in queries}
        return {
            "fields": ["text"],
            "embed": lambda asked: [list(map(float, vectors[text])) for text in asked],
        }


def for_these(db: Database, ops: list[Op]) -> Database:
    return fenced(db) if any(isinstance(op, PutOp) for op in ops) else db


def record_writers(db: Database, sql: Sql, ops: list[Op], lease: Lease | None) -> None:
    """So that erasing a thread finds what its runs have put in the store."""
    while lease and lease.unfenced is not db:  # an agent with no database writes for the run that called it
        lease = lease.outer
    for op in (op for op in ops if isinstance(op, PutOp)):
        item = ".".join(op.namespace), op.key
        if op.value is None:
            sql("DELETE FROM planloom_memories WHERE prefix = ? AND key = ?", *item)
        elif lease and not isinstance(op.value, Reindexed):
            # No fence stops code that has outlived its run.
            if not sql(
                f"SELECT 1 FROM planloom_runs WHERE thread_id = ? LIMIT 1{db.for_share}", lease.thread_id
            ):
                runs.require_not_erased(sql, lease.thread_id)
            sql(
                "INSERT INTO planloom_memories VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
                lease.thread_id,
                *item,
            )


def without_revivals(db: Database, sql: Sql, ops: list[Op]) -> Iterator[Op]:
    exists = f"SELECT 1 FROM store WHERE prefix = ? AND key = ?{db.for_update}"
    for op in ops:
        if isinstance(op, PutOp) and isinstance(op.value, Reindexed):
            yield op if sql(exists, ".".join(op.namespace), op.key) else GetOp(op.namespace, op.key)
        else:
            yield op


def written_by(db: Database, thread_id: str) -> list[tuple[tuple[str, ...], str]]:
    """The namespace and key of each item that the thread's runs have written."""
    rows = db.query("SELECT prefix, key FROM planloom_memories WHERE thread_id = ?", thread_id)
    return [(tuple(row["prefix"].split(".")), row["key"]) for row in rows]

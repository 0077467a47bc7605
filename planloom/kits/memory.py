"""Memory that outlives a thread, kept in a LangGraph store for one user or tenant at a time."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeAlias, get_args

from langchain_core.embeddings import Embeddings
from langgraph.store.base import BaseStore, Item, PutOp, SearchItem, ensure_embeddings
from pydantic import JsonValue

from planloom.errors import ConfigError, InputError
from planloom.plumbing.arguments import one_of, whole_number
from planloom.plumbing.data import as_text, clean, digest, plain
from planloom.plumbing.words import WordIndex
from planloom.state.agent import Exposure
from planloom.storage.connect import connect, store_for
from planloom.storage.store import Reindexed

Kind: TypeAlias = Literal["fact", "episode", "example"]
Namespace: TypeAlias = tuple[str, ...]

MEMORIES = ("planloom", "memory")  # where every shelf is
LONGEST_MEMORY = 4000  # characters
SEARCHED_BY_WORDS = 10_000  # the newest, of one user or tenant
_PAGE = 200


@dataclass(frozen=True)
class Recollection:
    id: str
    kind: Kind
    text: str
    _exposure: Exposure = field(repr=False)  # of the thread that wrote it


class Memory:
    """What an agent knows across threads. Give it as `memory=`; its methods are for your own code.

    Args:
        store: A database URL, as for `db=`, or a LangGraph store, whose own index is used if it has one.
        embeddings: Recall by meaning with this model. Postgres then needs pgvector.
        per: Whose memory a run uses: its "user" (within its tenant), or its "tenant".
        episodes: Keep a summary of each finished run.
        at_start: How many facts, episodes and examples, of each, a run is given with its task.
        private: What is recalled counts as private data, for the Rule of Two.
        tools: Give the model `remember`, `recall` and `forget`.
    """

    def __init__(
        self,
        store: str | BaseStore,
        *,
        embeddings: Embeddings | Callable[[Sequence[str]], list[list[float]]] | str | None = None,
        per: Literal["user", "tenant"] = "user",
        episodes: bool = False,
        at_start: int = 3,
        private: bool = False,
        tools: bool = True,
    ) -> None:
        one_of("per", per, ("user", "tenant"))
        whole_number("at_start", at_start, least=0)
        if isinstance(store, BaseStore) and embeddings:
            raise ConfigError("embeddings= goes with a database URL. Give your own store its own index=.")
        self._embeddings = ensure_embeddings(embeddings) if embeddings else None
        self._store = store if isinstance(store, BaseStore) else store_for(connect(store), self._embeddings)
        self._by_meaning = bool(embeddings or getattr(store, "index_config", None))
        self._per, self._episodes, self._at_start, self._has_tools = per, episodes, at_start, tools
        self._is_private = private

    def remember(self, text: str, *, user: JsonValue = None, tenant: JsonValue = None) -> str:
        """Keep a fact, and return its id."""
        self._require_owner(user, tenant)
        return self._put(user, tenant, "fact", text, {})

    def share_example(self, text: str, *, tenant: JsonValue = None) -> str:
        """Keep a worked example for every user of this tenant or, with none, for everyone. Return its id."""
        return self._put(None, tenant, "example", text, {})

    def recall(
        self, query: str = "", *, user: JsonValue = None, tenant: JsonValue = None, limit: int = 5
    ) -> list[Recollection]:
        """The memories that best fit the query; with no query, the newest."""
        return self._search(self._shelf(user, tenant), tenant, query, limit)

    def forget(self, id: str, *, user: JsonValue = None, tenant: JsonValue = None) -> bool:
        """Delete one memory, and say whether there was one."""
        return self._delete(self._shelf(user, tenant), tenant, get_args(Kind), id)

    def forget_all(self, *, user: JsonValue = None, tenant: JsonValue = None) -> None:
        """Delete every memory of this user, or this tenant."""
        self._require_owner(user, tenant)
        spared = 0
        while items := self._store.search(self._shelf(user, tenant), limit=_PAGE, offset=spared):
            theirs = [PutOp(item.namespace, item.key, None) for item in items if is_for(tenant, item)]
            self._store.batch(theirs)
            spared += len(items) - len(theirs)

    def _require_owner(self, user: JsonValue, tenant: JsonValue) -> None:
        if (user if self._per == "user" else tenant) in (None, ""):
            raise InputError(f"This memory is kept for each {self._per}, so pass {self._per}=.")

    def _shelf(self, user: JsonValue, tenant: JsonValue) -> Namespace:
        return shelf_of(tenant, user if self._per == "user" else None)

    def _put(
        self, user: JsonValue, tenant: JsonValue, kind: Kind, text: str, exposure: Exposure, key: str = ""
    ) -> str:
        if not (isinstance(text, str) and text.strip() and len(text) <= LONGEST_MEMORY):
            raise InputError(f"A memory is text of 1 to {LONGEST_MEMORY:,} characters. Split a longer one.")
        text, key = _storable(text), key or digest(kind, text)[:12]
        value = {"text": text, "exposure": exposure, "embedded_by": self._model, "at": time.time()}
        where = (*self._shelf(user, tenant), kind)
        self._store.put(
            where, key, value | tenant_mark(tenant), index=["text"] if self._by_meaning else False
        )
        return key

    def _delete(self, shelf: Namespace, tenant: JsonValue, kinds: Sequence[Kind], key: str) -> bool:
        items = (self._store.get((*shelf, kind), key) for kind in kinds if key.isalnum())
        found = [item for item in items if item and is_for(tenant, item)]
        for item in found:
            self._store.delete(item.namespace, key)
        return bool(found)

    def _search(self, where: Namespace, tenant: JsonValue, query: str, limit: int) -> list[Recollection]:
        query = _storable(query[:LONGEST_MEMORY]).strip()
        if not query:
            items = self._newest_first(where)[:limit]
        elif self._by_meaning:
            self._embed_the_rest(where)
            items = self._store.search(where, query=query, filter={"embedded_by": self._model}, limit=limit)
        else:
            items = self._newest_first(where)
            items = [items[n] for n in WordIndex(item.value["text"] for item in items).ranked(query)[:limit]]
        return [_read(item) for item in items if is_for(tenant, item)]

    def _newest_first(self, where: Namespace) -> list[SearchItem]:
        return sorted(self._store.search(where, limit=SEARCHED_BY_WORDS), key=lambda item: -item.value["at"])

    def _embed_the_rest(self, where: Namespace) -> None:
        """Those that were kept with no model, or another one, would otherwise never be found."""
        while items := self._store.search(where, filter={"embedded_by": {"$ne": self._model}}, limit=_PAGE):
            mark = {"embedded_by": self._model}
            self._store.batch(
                [PutOp(item.namespace, item.key, Reindexed(item.value | mark), ["text"]) for item in items]
            )

    @functools.cached_property
    def _model(self) -> str:
        """Tells one embedding model's vectors from another's."""
        if not (model := self._embeddings):
            return "the store's" if self._by_meaning else "none"
        name = getattr(model, "model", None) or getattr(model, "model_name", None)
        name = name or getattr(getattr(model, "func", None), "__qualname__", None)
        return digest(
            type(model).__name__, name if isinstance(name, str) else "", len(model.embed_query("size"))
        )


def shelf_of(tenant: JsonValue, user: JsonValue) -> Namespace:
    """A digest, so that no name can be a prefix of another or hold a wildcard."""
    return *MEMORIES, digest(*(None if part is None else as_text(plain(part)) for part in (tenant, user)))


def tenant_mark(tenant: JsonValue) -> dict[str, str]:
    """In each memory, since a user's shelf does not show its tenant."""
    return {"tenant": digest(plain(tenant))}


def is_for(tenant: JsonValue, item: Item) -> bool:
    """Tenants 42 and "42" share a shelf, and only the mark tells them apart. Older items have none."""
    return item.value.get("tenant") in (None, tenant_mark(tenant)["tenant"], tenant_mark(None)["tenant"])


def _read(item: Item) -> Recollection:
    kind: Any = item.namespace[-1]
    return Recollection(item.key, kind, item.value["text"], item.value["exposure"])


def _storable(text: str) -> str:
    return clean(text).replace("\0", "\ufffd")  # Postgres's JSON cannot hold a NUL

"""What the rest of storage needs from a database, Postgres or SQLite."""

import json
import os
import re
import threading
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, Protocol, TypeAlias, TypeVar

from planloom.plumbing import threads

T = TypeVar("T")
_ENCODER = json.JSONEncoder(separators=(",", ":"))
_ACCENTS = re.compile("[\u0300-\u036f]")
_WORD = re.compile('[^\\s"\x00\ud800-\udfff]+')
_RANDOM_ID = re.compile("[0-9a-f-]{32,36}")
_SEARCHED_CHARACTERS = 2000
Row: TypeAlias = dict[str, Any]
Rows: TypeAlias = list[Row]


class Sql(Protocol):
    """Runs one statement, with `?` for each parameter. `planloom_now()` is the database's clock."""

    def __call__(self, statement: str, /, *params: Any) -> list[Row]: ...


class Database(ABC):
    """Blocking methods, which async code reaches through `call`.

    A statement whose connection drops is sent again, so each must be safe to repeat, or use `once`.
    """

    label: str  # names the database in errors, with no password
    workers: int
    durable = True
    resends = False
    has_fts = False  # whether its word index is SQLite's FTS5
    fence = "1 = 1"  # a condition: that the writer still holds its lease, if it is a run
    head = "''"  # for a lease's row: see `Lease.head`
    for_update = ""
    for_share = ""
    notifying = ""  # ends a write to rows that have an `agent`, and wakes its workers at the commit

    def __init__(self) -> None:
        self._opened_in: int | None = None
        self._opening = threading.Lock()

    @abstractmethod
    def query(self, statement: str, /, *params: Any) -> list[Row]: ...

    @abstractmethod
    def transact(self, work: Callable[[Sql], T]) -> T: ...

    def once(self, statement: str, /, *params: object) -> bool:
        """For a run's write that is not safe to repeat. It has `fence` and RETURNING; says if it wrote."""
        return bool(self.query(statement, *params))

    def require_lease(self, sql: Sql) -> None:  # noqa: B027
        """Raise unless `fence` is true. Within a transaction, it then stays true."""

    @abstractmethod
    def _open(self) -> None:
        """Connect, and bring the tables up to date."""

    @property
    def has_opened(self) -> bool:
        return self._opened_in is not None

    def open(self) -> None:
        """Connect on first use, and again in a forked child, which must not share its parent's sockets."""
        if self._opened_in != os.getpid():
            with self._opening:
                if self._opened_in != os.getpid():
                    self._open()
                    self._opened_in = os.getpid()

    async def call(self, function: Callable[..., T], /, *args: Any) -> T:
        return await threads.workers(os.getpid(), 4 * self.workers).call(partial(function, *args))


def to_json(value: Any) -> str:
    """ASCII only, because a Postgres text column cannot hold a raw NUL."""
    return _ENCODER.encode(value)


def to_words(*values: object) -> str:
    """What a search looks through: each word of these texts or data once, without case or accents.

    Random ids come last, after a tab, so that a search for a short number can pass them over.
    """
    # The shortest first, so that one long argument does not crowd out the others.
    texts = (" ".join(sorted(_leaves(value), key=len))[:_SEARCHED_CHARACTERS] for value in values)
    folded = _ACCENTS.sub("", unicodedata.normalize("NFKD", " ".join(texts)).casefold())
    words = dict.fromkeys(_WORD.findall(folded))
    ids = [word for word in words if _RANDOM_ID.fullmatch(word)]
    return " ".join(word for word in words if word not in ids) + "\t" + " ".join(ids)


def _leaves(value: object) -> Iterator[str]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    elif value is not None:
        yield str(value)

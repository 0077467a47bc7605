"""Ranking texts by the words that they share with a query: BM25 with English stems, from SQLite's FTS5."""

import re
import sqlite3
import threading
import weakref
from collections.abc import Iterable

_HUMP = re.compile(r"(?<=[a-z0-9])(?=[A-Z])")
# Chinese, Japanese and Thai put no space between words, so each character counts as one.
UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"
_WORD = re.compile(rf"[{UNSPACED}]|[^\W_{UNSPACED}]+")
_MOST_QUERY_WORDS = 300


class WordIndex:
    """Its methods block, so async code calls them on a thread."""

    def __init__(self, texts: Iterable[str]) -> None:
        self._lock = threading.Lock()
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("CREATE VIRTUAL TABLE texts USING fts5(words, tokenize='porter unicode61')")
        rows = ((position, " ".join(_words(text))) for position, text in enumerate(texts))
        self._db.executemany("INSERT INTO texts (rowid, words) VALUES (?, ?)", rows)

    def ranked(self, query: str) -> list[int]:
        """The positions of the texts that share a word with the query, best first."""
        if not (words := list(dict.fromkeys(_words(query)))[:_MOST_QUERY_WORDS]):
            return []
        any_of = " OR ".join(f'"{word}"' for word in words)
        with self._lock:
            rows = self._db.execute(
                "SELECT rowid FROM texts WHERE texts MATCH ? ORDER BY rank, rowid", [any_of]
            )
            return [position for (position,) in rows]


def _words(text: str) -> list[str]:
    """`getUser` counts as itself, and as "get" and "user"."""
    words = _WORD.findall(text)
    parts = [part for word in words if len(split := _HUMP.split(word)) > 1 for part in split]
    return [word.casefold() for word in (*words, *parts)]

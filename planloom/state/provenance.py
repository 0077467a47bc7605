"""Which of a call's arguments repeat untrusted content. It compares words, so it misses a paraphrase."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

_WORD = re.compile(r"\w+(?:[.@+-]\w+)*")  # an address, a host or an amount is one word
_NAMES_SOMETHING = re.compile(r"@|\d.*\d.*\d.*\d|\w\w\.[^\W\d]{2}")
_SHORTEST = 3  # characters; a shorter value is in any text by chance
_PHRASE = 5  # words


class Source(NamedTuple):
    tool: str
    content: object


class Match(NamedTuple):
    tool: str
    words: str


def matches(args: Mapping[str, object], sources: Sequence[Source], task: str) -> dict[str, Match]:
    """By argument. What the task says too is taken to be the user's."""
    said, texts = _searchable(task), [(tool, _searchable(content)) for tool, content in sources]
    found = dict[str, Match]()
    for name, value in args.items():
        parts = (part for part in _parts(value) if f" {part} " not in said)
        hits = (Match(tool, part) for part in parts for tool, text in texts if f" {part} " in text)
        if hit := next(hits, None):
            found[name] = hit
    return found


def _parts(value: object) -> Iterator[str]:
    """Each value whole; then the addresses and numbers in it; then its phrases."""
    for words in map(_words, _leaves(value, with_keys=False)):
        if len(whole := " ".join(words)) >= _SHORTEST:
            yield whole
        yield from (word for word in words if _NAMES_SOMETHING.search(word[:200]))
        yield from (" ".join(words[at : at + _PHRASE]) for at in range(len(words) - _PHRASE + 1))


def _searchable(content: object) -> str:
    return f" {' '.join(word for leaf in _leaves(content, with_keys=True) for word in _words(leaf))} "


def _words(text: str) -> list[str]:
    """9,000.00 and 9000 are the same amount."""
    text = re.sub(r"(?<=\d),(?=\d{3}\b)|(?<=\d)\.0{1,2}\b(?!\.\d)", "", text.casefold())
    return _WORD.findall(text)


def _leaves(value: object, *, with_keys: bool) -> Iterator[str]:
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        with suppress(ValueError, RecursionError):  # an escape in JSON text would join the next word
            value = json.loads(value)
    if isinstance(value, dict):
        value = [*value, *value.values()] if with_keys else [*value.values()]
    if isinstance(value, list):
        for item in value:
            yield from _leaves(item, with_keys=with_keys)
    elif value is not None and not isinstance(value, bool):
        yield str(value)

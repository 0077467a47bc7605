"""How one value differs from another."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from itertools import zip_longest
from typing import TypeAlias

from pydantic import JsonValue

_MOST_COMPARED = 2000  # words or items, since the time grows with their square

Side: TypeAlias = list[JsonValue]  # the value, or nothing if there is none


@dataclass(frozen=True)
class Change:
    place: tuple[str, ...]
    before: Side
    after: Side

    @property
    def words(self) -> list[tuple[str, str]]:
        """For long text: each stretch as it was, and as it is."""
        match self.before, self.after:
            case [str(before)], [str(after)] if len(before) > 60:
                old, new = re.split(r"(\s+)", before), re.split(r"(\s+)", after)
                return [("".join(old[a]), "".join(new[b])) for a, b in _stretches(old, new)]
            case _:
                return []


def changes(before: JsonValue, after: JsonValue) -> list[Change]:
    return list(_between([before], [after], ()))


def _between(before: Side, after: Side, place: tuple[str, ...]) -> Iterator[Change]:
    match before, after:
        case [dict(old)], [dict(new)]:
            for key in dict.fromkeys([*new, *old]):
                yield from _between(
                    [old[key]] if key in old else [], [new[key]] if key in new else [], (*place, key)
                )
        case [list(olds)], [list(news)]:
            for was, now in _stretches(list(map(_text, olds)), list(map(_text, news))):
                for i, j in zip_longest(range(len(olds))[was], range(len(news))[now]):
                    sides = [] if i is None else [olds[i]], [] if j is None else [news[j]]
                    yield from _between(*sides, (*place, f"item {(i if j is None else j) + 1}"))
        case _ if _text(before) != _text(after):  # to Python, 1 is True
            yield Change(place, before, after)


def _stretches(old: Sequence[str], new: Sequence[str]) -> list[tuple[slice, slice]]:
    if max(len(old), len(new)) > _MOST_COMPARED:
        return [(slice(None), slice(None))]
    return [(slice(a, b), slice(c, d)) for _, a, b, c, d in SequenceMatcher(None, old, new).get_opcodes()]


def _text(value: JsonValue) -> str:
    return json.dumps(value, sort_keys=True)

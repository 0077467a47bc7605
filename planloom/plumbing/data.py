"""Making outside values safe to store, send and show."""

import dataclasses
import difflib
import hashlib
import json
import math
import re
from collections import UserString
from collections.abc import AsyncIterator, Collection, Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from decimal import Decimal
from enum import Enum
from itertools import islice
from typing import Any

from langchain_core.messages.tool import ToolOutputMixin
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

MOST_ITEMS = 1_000_000  # read from an iterator, which may have no end
MORE_ITEMS = f"<only the first {MOST_ITEMS} items were read>"
_MOST_DEPTH = 128  # pydantic reads JSON to 200 levels, and our own records add some
_WIDEST_INTEGER = 10**4000  # Python reads and writes 4,300 digits
_MOST_BITS_SPELT = 400_000  # the time that it takes grows with their square
_ONLY_AN_ADDRESS = re.compile(r"<.* at 0x[0-9a-fA-F]+>")
_SCALARS = frozenset([str, int, float, bool, type(None)])

_sorted_json = json.JSONEncoder(sort_keys=True).encode


def clean(text: str) -> str:
    """Replace lone surrogates, which no database or provider accepts."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def text_of(value: object) -> str:
    """`str`, for a value whose own code cannot be trusted to give one."""
    try:
        return clean(str.__str__(str(value)))
    except Exception:
        return f"<{type(value).__name__} that could not be shown>"


def plain(value: object) -> Any:
    """Return `value` as JSON data that a checkpoint can hold. What cannot be shown is named in its place."""
    if type(value) is str:
        return clean(value)
    if (type(value) is list or type(value) is dict) and not value:  # as most fields of a reply are
        return value.copy()
    return _Conversion({}).of(value)


def _first_items(items: Iterable[object]) -> list[object]:
    taken = list(islice(items, MOST_ITEMS + 1))
    return taken if len(taken) <= MOST_ITEMS else [*taken[:-1], MORE_ITEMS]


class Reading:
    """Finds the iterators in a value, for a caller that must read them itself and see them fail."""

    def __init__(self, value: object) -> None:
        self._value = value
        self._items: dict[int, list[object]] = {}

    def iterators(self) -> Iterator[Iterator[object] | AsyncIterator[object]]:
        """`keep` each before asking for the next, since its items may hold more."""
        level, seen = [self._value], set[int]()
        for _ in range(_MOST_DEPTH):
            below: list[object] = []
            for each in level:
                if type(each) not in _SCALARS and id(each) not in seen:
                    seen.add(id(each))
                    if isinstance(each, Iterator | AsyncIterator):
                        yield each
                    below += _parts_of(self._items.get(id(each), each))
            if not (level := below):
                return

    def keep(self, iterator: object, items: Iterable[object]) -> None:
        self._items[id(iterator)] = _first_items(items)

    def value(self) -> object:
        """With lists for its iterators. If any was nested, it is plain data."""
        if self._items.keys() <= {id(self._value)}:
            return self._items.get(id(self._value), self._value)
        return _Conversion(self._items).of(self._value)


def _parts_of(value: Any) -> Iterable[object]:
    if isinstance(value, dict | list | tuple):
        return value.values() if isinstance(value, dict) else value
    if dataclasses.is_dataclass(type(value)) and not isinstance(value, ToolOutputMixin):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return ()


class _Conversion:
    """It never raises, since the value may be the result of a write that has happened."""

    def __init__(self, already_read: Mapping[int, list[object]]) -> None:
        self._already_read = already_read
        self._above = set[int]()
        self._seen: dict[int, object] = {}  # holding each keeps its id from being reused
        self._repeats = 0  # a list that holds another twice, forty times over, has a trillion items

    def of(self, value: object) -> Any:
        if type(value) is str:
            return clean(value)
        if value is None or type(value) is bool:
            return value
        if type(value) is int:
            return value if abs(value) < _WIDEST_INTEGER else _spelt(value)
        if type(value) is float:
            return value if math.isfinite(value) else str(value)
        if (key := id(value)) in self._above:
            return "<circular reference>"
        if len(self._above) >= _MOST_DEPTH:
            return "<nested too deeply to show>"
        self._above.add(key)
        try:
            if key in self._seen and isinstance(value, Collection):
                self._repeats += len(value)
                if self._repeats > MOST_ITEMS and value:
                    return "<repeated too often to show>"
            self._seen[key] = value
            return self._of_object(self._already_read.get(key, value))
        except Exception:
            return _described(value)
        finally:
            self._above.remove(key)

    def _of_object(self, value: Any) -> Any:
        match value:
            case list() | tuple():
                return list(map(self.of, value))
            case dict() | Mapping():
                return self._of_pairs(value.items())
            case int():
                return self.of(int(value))
            case float():
                return self.of(float(value))
            case bytes() | bytearray():
                return value.decode(errors="replace")
            case str():
                return clean(str.__str__(value))
            case UserString() | type():
                return text_of(value)
            case Set():  # in the same order in every process
                items = list(map(self.of, value))
                return sorted(items, key=repr) if isinstance(value, set | frozenset) else items
        kind = type(value)
        if hasattr(kind, "__pydantic_serializer__"):
            return self.of(to_jsonable_python(value, fallback=self.of))
        if dataclasses.is_dataclass(kind):
            return self._of_pairs([(f.name, getattr(value, f.name)) for f in dataclasses.fields(kind)])
        for method in ("to_dict", "tolist"):  # tables and SDKs' objects; arrays and their numbers
            if hasattr(kind, method):
                return self.of(getattr(value, method)())
        if hasattr(kind, "keys") and hasattr(kind, "__getitem__"):  # a database's row
            names = list(value.keys())
            return self._of_pairs(
                list(
                    zip(
                        names,
                        value if isinstance(value, Sequence) else (value[n] for n in names),
                        strict=True,
                    )
                )
            )
        if isinstance(value, Iterator | Sequence | ValuesView):
            return list(map(self.of, _first_items(value)))
        with suppress(Exception):
            return self.of(to_jsonable_python(value))
        return _described(value)

    def _of_pairs(self, pairs: Iterable[tuple[object, object]]) -> object:
        """As pairs if two keys read alike, as the columns of a join may."""
        converted = [(clean(key) if type(key) is str else _key(key), self.of(item)) for key, item in pairs]
        as_dict = dict(converted)
        return as_dict if len(as_dict) == len(converted) else list(map(list, converted))


def _key(key: object) -> str:
    return text_of(key.value if isinstance(key, Enum) else key)


def _spelt(number: int) -> str:
    if (bits := number.bit_length()) <= _MOST_BITS_SPELT:
        return str(Decimal(number))
    return f"<{'a negative' if number < 0 else 'an'} integer of about {round(bits * math.log10(2))} digits>"


def _described(value: object) -> str:
    """Never by its attributes: they were not written to be read by a model, and may hold credentials."""
    if _ONLY_AN_ADDRESS.fullmatch(text := text_of(value)):
        return f"<{type(value).__name__} object: to show its data, return a dict, a dataclass or text>"
    return text


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(plain(value), ensure_ascii=False)


def digest(*parts: Any) -> str:
    """A stable id for plain data: 32 hex digits, which is also the form of LangGraph's interrupt ids."""
    return hashlib.sha256(_sorted_json(parts).encode()).hexdigest()[:32]


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def choices(wrong: object, valid: Iterable[str]) -> str:
    """The second half of an error about a wrong name."""
    names = sorted(valid)
    close = difflib.get_close_matches(str(wrong), names, n=1)
    guess = f"Did you mean {close[0]!r}? " if close else ""
    return f"{guess}Valid: {shorten(', '.join(names), 2000) or 'none'}."


def explain(error: ValidationError) -> str:
    """Pydantic's findings on one line, without its links."""
    findings = [(".".join(map(str, item["loc"])), item["msg"]) for item in error.errors()[:10]]
    return "; ".join(f"{place}: {message}" if place else message for place, message in findings)


# Control characters, and those that hide text or reorder it.
_ACTIVE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)


def escape_controls(text: str) -> str:
    """Outside text that cannot act on the screen that shows it."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


# A spreadsheet that expects semicolons starts a cell after each, and after a line break, whatever the quotes.
_INNER_FORMULA = re.compile(r"""(?<=[;\t\n])(?=[ "]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")


def as_cell(text: str, misread_start: str) -> str:
    """Outside text for a CSV file. A `'` goes before a formula within it, and before a `misread_start`."""
    text = _INNER_FORMULA.sub("'", escape_controls(text))
    return f"'{text}" if re.match(misread_start, text) else text

"""What a list is narrowed by, as it is written in an address, and the SQL that it stands for."""

import json
import re
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from planloom.errors import InputError
from planloom.plumbing.data import choices, shorten
from planloom.storage.database import to_words

DAY = 86400
_SECONDS = {"m": 60, "h": 3600, "d": DAY}
_LONGEST = 500
_SHORTEST_ID = 8  # a shorter word would be found in random ids by chance


class Condition(NamedTuple):
    sql: str
    params: tuple[object, ...] = ()


def all_of(*conditions: Condition) -> Condition:
    sql = " AND ".join(condition.sql for condition in conditions)
    return Condition(sql, tuple(param for condition in conditions for param in condition.params))


def any_of(*conditions: Condition) -> Condition:
    sql = " OR ".join(condition.sql for condition in conditions)
    return Condition(f"({sql})", all_of(*conditions).params)


def row_by_row(condition: Condition) -> Condition:
    """The same, in a form that no index serves and that a planner expects most rows to meet."""
    return condition._replace(sql=f"CASE WHEN {condition.sql} THEN 1 END IS NOT NULL")


class Place(NamedTuple):
    """Where a row stands in a list. It stays there as other rows come and go."""

    created_at: float
    seq: int

    def cursor(self, side: str) -> str:
        return f"{side}_{self.created_at!r}_{self.seq}"


@dataclass(frozen=True)
class Filters:
    """An empty one lets all through. `page` is a cursor that an earlier page gave."""

    q: str = ""
    status: str = ""
    type: str = ""
    event: str = ""
    agent: str = ""
    tool: str = ""
    tenant: str = ""
    user: str = ""
    thread: str = ""
    age: str = ""
    since: str = ""
    until: str = ""
    order: str = ""
    page: str = ""

    def __post_init__(self) -> None:
        for name, text in self.given.items():
            if "\0" in text or len(text) > _LONGEST:
                raise InputError(f"{name}= takes up to {_LONGEST} characters, none of them NUL.")

    @property
    def given(self) -> dict[str, str]:
        return {name: text for name, text in asdict(self).items() if text}

    def chosen(self, name: str, valid: Collection[str], default: str = "") -> str:
        if (text := self.given.get(name)) and text not in valid:
            raise InputError(f"There is no {name} {shorten(repr(text), 40)}. {choices(text, valid)}")
        return text or default

    @property
    def words(self) -> list[str]:
        return to_words(self.q).split()

    def conditions(self) -> list[Condition]:
        """Those that every list checks in the same way."""
        return [
            *([Condition("agent = ?", (self.agent,))] if self.agent else []),
            *map(_containing, self.words),
            *([_aged(self.age)] if self.age else []),
            *([Condition("created_at >= ?", (_midnight("since", self.since),))] if self.since else []),
            *([Condition("created_at < ?", (_midnight("until", self.until) + DAY,))] if self.until else []),
        ]

    def owners(self) -> list[list[Condition]]:
        """For the tenant and the user, each way to read it: in an address, 42 is a text or a number."""
        return [
            [Condition(f"{column} = ?", (stored,)) for stored in _as_stored(text)]
            for column, text in (("tenant", self.tenant), ("user_id", self.user))
            if text
        ]

    def start(self) -> tuple[Place | None, bool]:
        """The row that the page lies beside, and whether it lies before it."""
        if not self.page:
            return None, False
        if not (parts := re.fullmatch(r"(after|before)_([0-9]{1,12}\.[0-9]+)_([0-9]{1,18})", self.page)):
            raise InputError(
                "page= is no place in the list. Follow a link from another page, or leave it out."
            )
        return Place(float(parts[2]), int(parts[3])), parts[1] == "before"


def pattern_for(word: str) -> str:
    """For LIKE with `ESCAPE '!'`."""
    return "%" + re.sub("[!%_]", r"!\g<0>", word) + "%"


def _containing(word: str) -> Condition:
    before_the_ids = "\t%" if len(word) < _SHORTEST_ID else ""
    # `searching` has asked the word index, once for all parts of the list.
    return row_by_row(Condition("words LIKE ? ESCAPE '!'", (pattern_for(word) + before_the_ids,)))


def _as_stored(text: str) -> list[str]:
    readings = [text]
    with suppress(ValueError):
        readings.append(json.loads(text))
    return [json.dumps(reading, sort_keys=True) for reading in readings if reading is not None]


def _aged(age: str) -> Condition:
    if not (parts := re.fullmatch(r"(under|over)-([0-9]{1,6})([mhd])", age)):
        raise InputError(f"age={shorten(age, 40)} is no age. Write it as under-30m, over-4h or over-7d.")
    moment = time.time() - int(parts[2]) * _SECONDS[parts[3]]
    return Condition(f"created_at {'>=' if parts[1] == 'under' else '<'} ?", (moment,))


def _midnight(name: str, day: str) -> float:
    try:
        return datetime.strptime(day, "%Y-%m-%d").replace(tzinfo=UTC).timestamp()
    except ValueError:
        raise InputError(f"{name}={shorten(day, 40)} is no date. Write it as 2026-01-31.") from None

"""A page of requests, runs or audit lines, at a cost that does not grow with the tables.

A list is made of parts, such as one for each status, each of which an index holds in order. A page takes
its length from each part and merges them. It starts beside a row, not at an offset. A count stops early.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from planloom.storage import audit, searching
from planloom.storage.database import Database, Row
from planloom.storage.filters import Condition, Filters, Place, all_of, any_of, row_by_row
from planloom.storage.list_tables import CUT_SHORT, LISTED
from planloom.storage.listings import IS_STOPPED, QUEUED, SELECT_QUEUED, SELECT_STARTED, STATUSES
from planloom.storage.owners import View

MOST_COUNTED = 1000
REQUEST_STATUSES = ("pending", "decided", "closed")
RUN_STATUSES = (*STATUSES, "stopped", "cut_short")

_IN_ORDER = Condition(LISTED)
_RUNS_BY_TOOL = """(SELECT t.tool, t.created_at, t.seq, t.agent, t.tenant, t.user_id,
        r.status, r.holder, r.words
    FROM planloom_run_tools t JOIN planloom_runs r ON r.seq = t.seq) planloom_runs"""
_USED_THE_TOOL = """EXISTS (SELECT 1 FROM planloom_run_tools t
    WHERE t.tool = ? AND t.created_at = planloom_runs.created_at AND t.seq = planloom_runs.seq)"""


class _Part(NamedTuple):
    source: str
    where: Condition
    whole_rows: str  # selects them, given their `seq`


@dataclass(frozen=True)
class Page:
    """`next` and `previous` are cursors, and empty at an end of the list."""

    rows: list[Row]
    next: str
    previous: str


@dataclass(frozen=True)
class Listing:
    db: Database
    filters: Filters
    parts: list[_Part]
    is_oldest_first: bool

    def page(self, length: int) -> Page:
        start, is_backwards = self.filters.start()
        keys = self._keys(start, length + 1, ascending=self.is_oldest_first != is_backwards)
        if is_backwards and len(keys) <= length:  # it has reached the top, and the first page is a full one
            return self.at("").page(length)
        has_next = is_backwards or len(keys) > length
        keys = keys[:length][:: -1 if is_backwards else 1]
        return Page(
            self._rows(keys),
            next=place_of(keys[-1]).cursor("after") if has_next else "",
            previous=(place_of(keys[0]) if keys else start).cursor("before") if start else "",
        )

    def at(self, cursor: str) -> "Listing":
        return replace(self, filters=replace(self.filters, page=cursor))

    def count(self) -> int:
        """Of all its pages. One more than `MOST_COUNTED` stands for any greater number."""
        keys, params = self._union(None, most := MOST_COUNTED + 1, ascending=self.is_oldest_first)
        count: int = self.db.query(f"SELECT count(*) AS n FROM ({keys} LIMIT {most}) found", *params)[0]["n"]
        return count

    def _keys(self, start: Place | None, most: int, *, ascending: bool) -> list[Row]:
        keys, params = self._union(start, most, ascending=ascending)
        return self.db.query(f"{keys} {_first(most, ascending)}", *params)

    def _union(self, start: Place | None, most: int, *, ascending: bool) -> Condition:
        beyond = [Condition(f"(created_at, seq) {'>' if ascending else '<'} (?, ?)", start)] if start else []
        wheres = [all_of(part.where, *beyond) for part in self.parts]
        selects = (
            f"""SELECT * FROM (SELECT created_at, seq, {number} AS part FROM {part.source}
            WHERE {where.sql} {_first(most, ascending)}) part{number}"""
            for number, (part, where) in enumerate(zip(self.parts, wheres, strict=True))
        )
        return Condition(" UNION ALL ".join(selects), all_of(*wheres).params)

    def _rows(self, keys: list[Row]) -> list[Row]:
        wanted = [(self.parts[key["part"]].whole_rows, key["seq"]) for key in keys]
        found: dict[tuple[str, int], Row] = {}
        for select in {select for select, _ in wanted}:
            seqs = ", ".join(str(seq) for its, seq in wanted if its == select)
            found |= {(select, row["seq"]): row for row in self.db.query(f"{select} WHERE seq IN ({seqs})")}
        # A row may have gone since its key was read, and SQLite may even have given its `seq` to another.
        pairs = zip(keys, map(found.get, wanted), strict=True)
        return [row for key, row in pairs if row and place_of(row) == place_of(key)]


def place_of(row: Row) -> Place:
    return Place(row["created_at"], row["seq"])


def requests(db: Database, view: View, filters: Filters) -> Listing:
    """The pending ones, oldest first, unless `filters` ask for others."""
    status, table = filters.chosen("status", (*REQUEST_STATUSES, "any"), "pending"), "planloom_requests"
    has = [_has(each) for each in (REQUEST_STATUSES if status == "any" else [status])]
    few, equal = _few(db, table, filters), _equal(name=filters.tool, type=filters.type)
    parts = [
        _Part(table, all_of(few or _IN_ORDER, each, *equal), f"SELECT * FROM {table}")
        for each in ([row_by_row(any_of(*has))] if few else has)
    ]
    return _listing(db, view, filters, parts, "oldest" if status == "pending" else "newest")


def runs(db: Database, view: View, filters: Filters) -> Listing:
    """A stopped run is among the running ones too, as its stored status says."""
    status, table = filters.chosen("status", (*RUN_STATUSES, "any"), "any"), "planloom_runs"
    statuses = {"any": STATUSES, "cut_short": CUT_SHORT}.get(status, (status,))
    has = [Condition(IS_STOPPED) if each == "stopped" else _has(each) for each in statuses]
    used = [Condition(_USED_THE_TOOL, (filters.tool,))] if filters.tool else []
    if few := _few(db, table, filters):
        parts = [_Part(table, all_of(few, row_by_row(any_of(*has)), *used), SELECT_STARTED)]
    elif filters.tool and status == "any" and not filters.words:  # its key has all the other filters
        parts = [_Part("planloom_run_tools", all_of(*_equal(tool=filters.tool)), SELECT_STARTED)]
    elif filters.tool and "completed" in statuses:  # any other status has fewer runs, and its index leads
        parts = [_Part(_RUNS_BY_TOOL, all_of(any_of(*has), *_equal(tool=filters.tool)), SELECT_STARTED)]
    else:
        parts = [_Part(table, all_of(_IN_ORDER, each, *used), SELECT_STARTED) for each in has]
    if "queued" in statuses and not filters.tool:
        its_thread = _equal(thread_id=filters.thread)
        parts.append(_Part(f"{QUEUED} queued", all_of(*its_thread or [_IN_ORDER]), SELECT_QUEUED))
    return _listing(db, view, filters, parts, "newest")


def audit_lines(db: Database, view: View, filters: Filters) -> Listing:
    equal = _equal(name=filters.tool, type=filters.type, event=filters.chosen("event", audit.EVENTS))
    where = all_of(_few(db, "planloom_audit", filters) or _IN_ORDER, *equal)
    return _listing(db, view, filters, [_Part(audit.LINES, where, f"SELECT * FROM {audit.LINES}")], "newest")


def _few(db: Database, table: str, filters: Filters) -> Condition | None:
    """Picks out so few rows that to sort them is cheaper than to read a list's index."""
    if filters.thread:
        return Condition("thread_id = ?", (filters.thread,))
    return searching.candidates(db, table, filters.words)


def _listing(db: Database, view: View, filters: Filters, parts: Iterable[_Part], order: str) -> Listing:
    shared = filters.conditions()
    if not view.is_all:
        shared.append(Condition(view.owners[0], tuple(view.owners[1])))
    narrowed = [
        part._replace(where=all_of(part.where, *shared, *owner))
        for part in parts
        for owner in itertools.product(*filters.owners())
    ]
    return Listing(db, filters, narrowed, filters.chosen("order", ("oldest", "newest"), order) == "oldest")


def _has(status: str) -> Condition:
    """Spelled out, so that even a prepared statement is planned for how common this status is."""
    return Condition(f"status = '{status}'")


def _equal(**columns: str) -> list[Condition]:
    return [Condition(f"{column} = ?", (text,)) for column, text in columns.items() if text]


def _first(most: int, ascending: bool) -> str:
    direction = "ASC" if ascending else "DESC"
    return f"ORDER BY created_at {direction}, seq {direction} LIMIT {most:d}"

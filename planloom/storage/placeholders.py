"""The values behind a thread's placeholders."""

import json
import secrets
from collections.abc import Mapping
from functools import partial
from typing import TypeVar

from planloom.state.placeholders import concealed, names_in, restored, with_what_was_said
from planloom.storage.database import Database, Sql, to_json

T = TypeVar("T")

_KEY = ""  # in place of a name, on the row that holds the thread's key
_ROWS_AT_ONCE = 400
# What outlasts a deleted thread, and may quote what an approver was shown.
_KEPT = (
    ("planloom_requests", "ticket"),
    ("planloom_audit", "detail"),
    ("planloom_ledger", "args"),
)


def load(db: Database, thread_id: str) -> tuple[str, dict[str, str]]:
    """The thread's key, made if need be, and its values by name."""
    values = _all(db.query, thread_id)
    key = values.pop(_KEY, None) or add(db, thread_id, {_KEY: secrets.token_hex(16)})[_KEY]
    return key, values


def values_of(db: Database, thread_id: str) -> dict[str, str]:
    return {name: value for name, value in _all(db.query, thread_id).items() if name != _KEY}


def add(db: Database, thread_id: str, values: Mapping[str, str]) -> dict[str, str]:
    """Gives them as stored: a name keeps its first value."""
    pairs, stored = list(values.items()), dict[str, str]()
    for at in range(0, len(pairs), _ROWS_AT_ONCE):
        some = pairs[at : at + _ROWS_AT_ONCE]
        rows = db.query(
            f"""INSERT INTO planloom_placeholders
            SELECT ?, column1, column2 FROM (VALUES {", ".join(["(?, ?)"] * len(some))}) AS given
            WHERE {db.fence} ON CONFLICT (thread_id, name) DO UPDATE SET name = excluded.name
            RETURNING name, value""",
            thread_id,
            *(cell for name, value in some for cell in (name, to_json(value))),
        )
        stored |= {row["name"]: json.loads(row["value"]) for row in rows}
    return stored


def copy(db: Database, source_id: str, fork_id: str) -> None:
    add(db, fork_id, _all(db.query, source_id))


def for_the_user(db: Database, thread_id: str, data: T) -> T:
    """With its values. It reads nothing unless the data holds a placeholder."""
    return restored(data, values_of(db, thread_id)) if names_in(data) else data


def delete(sql: Sql, thread_id: str) -> None:
    """The records that stay get placeholders in place of the values."""
    if not (values := _all(sql, thread_id)):
        return
    conceal = partial(concealed, values=values)
    for table, column in _KEPT:
        held = f"SELECT seq, {column} AS held FROM {table} WHERE thread_id = ?"
        for row in sql(held, thread_id):
            data = json.loads(row["held"])
            if (hidden := conceal(data) if column == "args" else with_what_was_said(data, conceal)) != data:
                words = ", words = ''" if table == "planloom_requests" else ""
                sql(f"UPDATE {table} SET {column} = ?{words} WHERE seq = ?", to_json(hidden), row["seq"])
    sql("DELETE FROM planloom_placeholders WHERE thread_id = ?", thread_id)


def _all(sql: Sql, thread_id: str) -> dict[str, str]:
    rows = sql("SELECT name, value FROM planloom_placeholders WHERE thread_id = ?", thread_id)
    return {row["name"]: json.loads(row["value"]) for row in rows}

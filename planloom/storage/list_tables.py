"""The part of migration 3 that serves the lists: their indexes, their totals, and both for stored rows.

Triggers keep the totals, so that a run sends no statement for them and no crash leaves them wrong.
"""

import json
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Literal, TypeAlias

from planloom.plumbing.data import escape_controls, shorten
from planloom.state.budget import Usage
from planloom.storage import word_index
from planloom.storage.database import Row, Sql, to_words

Dialect: TypeAlias = Literal["postgres", "sqlite"]

# True of every row. Only the lists' queries say it, so no other query is planned on the lists' indexes.
LISTED = "seq > 0"
ALL_TENANTS = ""  # in the totals; it is no JSON, so it is no tenant's name
CUT_SHORT = ("budget", "stalled", "incomplete")
TOTALLED = ("runs", "failed", "cut_short", "tokens", "usd")

# Each list's order, and its filters from the broadest to the narrowest. Each one's index also holds those
# before it, so that the narrowest of several filters checks the rest without reading a row.
_FILTERED_BY = {
    "planloom_requests": ("status, created_at, seq", ("type", "agent", "name", "tenant", "user_id")),
    "planloom_runs": ("status, created_at, seq", ("agent", "tenant", "user_id")),
    "planloom_audit": ("at, seq", ("type", "event", "agent", "name", "tenant", "user_id")),
}
_DAY = {"postgres": "floor({} / 86400)", "sqlite": "CAST({} / 86400 AS INTEGER)"}
# Its key holds the run's other filters, so that they are checked without reading the run.
_NOTE_TOOL = """INSERT INTO planloom_run_tools
    SELECT {name}, r.created_at, r.seq, r.thread_id, r.agent, coalesce(r.tenant, ''), coalesce(r.user_id, '')
    FROM planloom_runs r {tables} WHERE r.thread_id = {row}.thread_id AND r.id = {row}.{run_id}
    ON CONFLICT DO NOTHING"""
_NAMES_IN = {"postgres": "json_array_elements_text(CAST({} AS JSON))", "sqlite": "json_each({})"}
_ROWS_AT_ONCE = 500


def build(sql: Sql, dialect: Dialect) -> None:
    _fill_columns(sql)
    words = word_index.on_postgres() if dialect == "postgres" else word_index.on_sqlite()
    for statement in (*_indexes(), *_totals(dialect), *_tools(dialect), *words):
        sql(statement)


def _indexes() -> Iterator[str]:
    for table, (order, columns) in _FILTERED_BY.items():
        yield f"CREATE INDEX {table}_listed ON {table} ({order}) WHERE {LISTED}"
        for at, column in enumerate(columns):
            key = ", ".join([column, order, *columns[:at]])
            yield f"CREATE INDEX {table}_listed_by_{column} ON {table} ({key}) WHERE {LISTED}"
    yield f"CREATE INDEX planloom_submissions_listed ON planloom_submissions (created_at, seq) WHERE {LISTED}"


def _totals(dialect: Dialect) -> Iterator[str]:
    """They count the runs that nobody holds, so a step changes nothing in them."""
    added = ", ".join(f"{column} = planloom_totals.{column} + excluded.{column}" for column in TOTALLED)

    def count(row: str, sign: int, tables: str = "") -> list[str]:
        return [
            f"""INSERT INTO planloom_totals
            SELECT {tenant}, {_DAY[dialect].format(f"{row}.created_at")}, {row}.agent, sum({sign}),
                sum(CASE WHEN {row}.status = 'failed' THEN {sign} ELSE 0 END),
                sum(CASE WHEN {row}.status IN {CUT_SHORT} THEN {sign} ELSE 0 END),
                sum({sign} * {row}.tokens), sum({sign} * {row}.usd)
            {tables} WHERE {row}.holder IS NULL AND {tenant} <> 'null' GROUP BY 1, 2, 3
            ON CONFLICT (tenant, day, agent) DO UPDATE SET {added}"""
            for tenant in (f"CAST('{ALL_TENANTS}' AS TEXT)", f"{row}.tenant")
        ]

    yield from count("r", 1, "FROM planloom_runs r")
    yield from _trigger(
        dialect, "planloom_count_new_run", "INSERT ON planloom_runs", "NEW.holder IS NULL", count("NEW", 1)
    )
    yield from _trigger(
        dialect,
        "planloom_count_changed_run",
        "UPDATE OF holder, status, created_at ON planloom_runs",
        "OLD.holder IS NULL OR NEW.holder IS NULL",
        [*count("OLD", -1), *count("NEW", 1)],
    )


def _tools(dialect: Dialect) -> Iterator[str]:
    for table in ("planloom_ledger", "planloom_requests"):
        yield _NOTE_TOOL.format(name="used.name", row="used", run_id="run_id", tables=f", {table} used")
        note = _NOTE_TOOL.format(name="NEW.name", row="NEW", run_id="run_id", tables="")
        yield from _trigger(dialect, f"{table}_note_tool", f"INSERT ON {table}", "NEW.name <> ''", [note])
    # A read leaves no row of its own, so a run names its tools as it ends or pauses.
    names = _NAMES_IN[dialect].format("NEW.last_tools")
    note = _NOTE_TOOL.format(name="value", row="NEW", run_id="id", tables=f", {names}")
    event = "UPDATE OF last_tools ON planloom_runs"
    yield from _trigger(dialect, "planloom_runs_note_tools", event, "NEW.last_tools <> '[]'", [note])


def _trigger(dialect: Dialect, name: str, event: str, when: str, statements: list[str]) -> Iterator[str]:
    body = "".join(f"{statement}; " for statement in statements)
    if dialect == "sqlite":
        yield f"CREATE TRIGGER {name} AFTER {event} WHEN {when} BEGIN {body} END"
        return
    yield f"""CREATE FUNCTION {name}() RETURNS trigger LANGUAGE plpgsql SET search_path FROM CURRENT
        AS $$ BEGIN {body} RETURN NULL; END $$"""
    # Deferred to the commit, so that a process that stalls holds no lock on a row that other runs share.
    yield f"""CREATE CONSTRAINT TRIGGER {name} AFTER {event} INITIALLY DEFERRED
        FOR EACH ROW WHEN ({when}) EXECUTE FUNCTION {name}()"""


def _fill_columns(sql: Sql) -> None:
    def of_a_run(row: Row) -> Row:
        usage = Usage(**json.loads(row["spent"]).get("", {}))
        words = to_words(row["id"], row["thread_id"], json.loads(row["task"]))
        return {"words": words, "tokens": usage.tokens, "usd": float(usage.usd)}

    def of_a_submission(row: Row) -> Row:
        return {"words": to_words(row["run_id"], row["thread_id"], json.loads(row["message"])["task"])}

    def of_a_request(row: Row) -> Row:
        request = json.loads(row["ticket"])["request"]
        return {
            "created_at": datetime.fromisoformat(request["created_at"]).timestamp(),
            "type": request["type"],
            "name": shorten(escape_controls(request["name"]), 255),
            "words": to_words(*map(request.get, ("id", "thread_id", "name", "task", "reason", "args"))),
        }

    _fill(sql, "planloom_runs", of_a_run)
    _fill(sql, "planloom_submissions", of_a_submission)
    _fill(sql, "planloom_requests", of_a_request)
    for table in ("planloom_runs", "planloom_submissions", "planloom_requests", "planloom_audit"):
        owner = "tenant = o.tenant" + ("" if table == "planloom_audit" else ", user_id = o.user_id")
        sql(f"UPDATE {table} SET {owner} FROM planloom_owners o WHERE o.thread_id = {table}.thread_id")
    sql(
        """UPDATE planloom_audit SET user_id = q.user_id, agent = q.agent, name = q.name, type = q.type
        FROM planloom_requests q WHERE q.id = planloom_audit.request_id"""
    )


def _fill(sql: Sql, table: str, columns_of: Callable[[Row], Row]) -> None:
    last = 0
    while rows := sql(f"SELECT * FROM {table} WHERE seq > ? ORDER BY seq LIMIT {_ROWS_AT_ONCE}", last):
        filled, last = [{"seq": row["seq"]} | columns_of(row) for row in rows], rows[-1]["seq"]
        _, *columns = names = list(filled[0])
        values = ", ".join([f"({', '.join('?' * len(names))})"] * len(filled))
        sql(
            f"""WITH filled ({", ".join(names)}) AS (VALUES {values})
            UPDATE {table} SET {", ".join(f"{column} = filled.{column}" for column in columns)}
            FROM filled WHERE filled.seq = {table}.seq""",
            *(value for row in filled for value in row.values()),
        )

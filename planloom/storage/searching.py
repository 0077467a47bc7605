"""The few rows that may have a search's words, from the word index.

A list checks just those. For a common word there are too many, and it soon fills a page by reading in order.
"""

import re

from planloom.storage.database import Database, Row, Sql
from planloom.storage.filters import Condition, all_of, pattern_for
from planloom.storage.word_index import SEARCHED, last_indexed

MOST_CANDIDATES = 5000
_MOST_WORDS = 8
_TRIGRAM = re.compile("(?=(...))")


def candidates(db: Database, table: str, words: list[str]) -> Condition | None:
    """A condition that all rows with these words meet, and few others. None if the index is of no help."""
    words = sorted(filter(_TRIGRAM.match, words), key=len, reverse=True)[:_MOST_WORDS]
    if table == "planloom_audit":  # one word may be a line's own and the next its request's
        searches = [_lines_with(db, word) for word in words]
    else:
        searches = [_rows_with(db, table, words)] if words else []
    for search in searches:
        if (seqs := _few(db, search)) is not None:
            if db.has_fts:
                return Condition("seq IN (SELECT value FROM json_each(?))", (f"[{seqs}]",))
            return Condition("seq = ANY(CAST(? AS BIGINT[]))", (f"{{{seqs}}}",))
    return None


def _rows_with(db: Database, table: str, words: list[str]) -> Condition:
    if not db.has_fts:
        like = "ILIKE" if table == "planloom_audit" else "LIKE"  # `words` has no capitals
        has = all_of(*(Condition(f"{SEARCHED[table]} {like} ? ESCAPE '!'", (pattern_for(w),)) for w in words))
        return Condition(f"SELECT seq FROM {table} WHERE {has.sql}", has.params)
    # In quotes, nothing is FTS5's syntax.
    trigrams = dict.fromkeys(each.replace('"', '""') for word in words for each in _TRIGRAM.findall(word))
    return Condition(
        f"""SELECT rowid AS seq FROM {table}_searched WHERE {table}_searched MATCH ?
        UNION ALL SELECT seq FROM {table} WHERE seq > {last_indexed(table)}""",
        (" ".join(f'"{each}"' for each in trigrams),),
    )


def _lines_with(db: Database, word: str) -> Condition:
    own, asked = (_rows_with(db, table, [word]) for table in ("planloom_audit", "planloom_requests"))
    # A request has at least one line, so too many requests give too many lines.
    return Condition(
        f"""{own.sql} UNION ALL SELECT a.seq FROM ({asked.sql} LIMIT {MOST_CANDIDATES + 1}) found
        CROSS JOIN planloom_audit a
        WHERE a.request_id = (SELECT id FROM planloom_requests q WHERE q.seq = found.seq)""",
        (*own.params, *asked.params),
    )


def _few(db: Database, search: Condition) -> str | None:
    """Their `seq`, with commas between."""
    joined = "group_concat(seq)" if db.has_fts else "string_agg(CAST(seq AS TEXT), ',')"
    statement = f"SELECT count(*) AS n, {joined} AS seqs FROM ({search.sql} LIMIT {MOST_CANDIDATES + 1}) few"

    def planned_for_these_words(sql: Sql) -> list[Row]:
        """A plan that was kept from a rare word would collect every row that has a common one."""
        sql("SET LOCAL plan_cache_mode = force_custom_plan")
        return sql(statement, *search.params)

    [found] = db.query(statement, *search.params) if db.has_fts else db.transact(planned_for_these_words)
    return found["seqs"] or "" if found["n"] <= MOST_CANDIDATES else None

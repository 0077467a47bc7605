"""All that a database holds, as text."""

import zlib

from planloom.storage import tapes
from planloom.storage.connect import connect

_TABLES = {
    "sqlite": "SELECT name FROM sqlite_master WHERE type = 'table'",
    "postgresql": "SELECT tablename AS name FROM pg_tables WHERE schemaname = current_schema()",
}


def stored_by_table(url):
    db = connect(url)
    return {
        name: " ".join(
            # The word index's pages are not compressed, whatever byte they start with.
            str(cell) if "_searched" in name else _readable(cell)
            for row in db.query(f"SELECT * FROM {name}")
            for cell in row.values()
        )
        for name in (table["name"] for table in db.query(_TABLES[url.partition(":")[0]]))
    }


def everything_stored(url):
    return " ".join(stored_by_table(url).values())


def _readable(cell):
    if isinstance(cell, bytes) and cell.startswith(tapes.WITH_VOCABULARY) and len(cell) > 1:
        return str(tapes.lines_in(cell))
    return str(zlib.decompress(cell) if isinstance(cell, bytes) and cell.startswith(b"x") else cell)

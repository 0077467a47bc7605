"""Each run's tape, as rows of compressed JSON that are saved in the same statement as its checkpoints."""

import json
import zlib
from typing import Any

from planloom.storage.database import Database, Sql


def append(db: Database, thread_id: str, run_id: str, lines: bytes, sql: Sql | None = None) -> None:
    if lines:
        statement = f"INSERT INTO planloom_tapes (thread_id, run_id, lines) SELECT ?, ?, ? WHERE {db.fence}"
        (sql or db.query)(f"{statement} RETURNING seq", thread_id, run_id, lines)


def read(db: Database, thread_id: str, run_id: str) -> list[dict[str, Any]]:
    """A statement that was sent twice leaves its lines twice."""
    rows = db.query(
        "SELECT lines FROM planloom_tapes WHERE thread_id = ? AND run_id = ? ORDER BY seq", thread_id, run_id
    )
    return [line for row in rows for line in json.loads(zlib.decompress(row["lines"]))]

"""Each run's tape, as rows of compressed JSON that are saved in the same statement as its checkpoints."""

import json
import zlib
from itertools import groupby
from typing import Any

from planloom.storage.database import Database, Sql, to_json

SENT = "sent"  # the key of a line that holds an event
# A row is this byte and then raw deflate, with the dictionary below. An older one is plain zlib.
WITH_VOCABULARY = b"\x01"
# It halves a short row. Stored rows count back from its end, so add to its start only.
VOCABULARY = (
    b'[{"clock":},{"node":"","task":"","in":"",false]},"ms":[0,0]},{"sent":{"event":"'
    b'{"opened":{"head":null,"last_message":"lc_","budget":{}}},{"texts":{"'
    b'"kind":"request","name":"tool_approval","terms":"approvers=1, irreversible=False, on_expiry=reject"},'
    b'{"sent":{"event":"request_opened","request":{"id":"","type":"tool_approval","thread_id":"'
    b'"response_metadata":{"finish_reason":"stop","model_name":"","model_provider":"'
    b'{"sent":{"event":"text","message_id":"lc_","text":"'
    b'[{"sent":{"event":"tool_started","tool_call_id":"call_","name":"","args":{"'
    b'","nth":0,"kind":"tool","name":"","asked":{"args":"{\\"","outcome":"ran","effect":"read"},'
    b'"got":{"ok":true,"value":"shown_as":["",false]}},'
    b'{"sent":{"event":"tool_finished","tool_call_id":"call_","name":"","ok":true,"preview":"\\u2026",'
    b'[{"at":"","nth":0,"kind":"model","name":"model","asked":{"instructions":"","tools":"","input":""},'
    b'"got":{"reply":{"content":"","id":"lc_","tool_calls":[{"name":"","args":{"},"id":"call_",'
    b'"type":"tool_call"}],"usage_metadata":{"input_tokens":,"output_tokens":,"total_tokens":}},"cost":['
    b',0.0,false]}},{"sent":{"event":"model_called","role":"model","usage":{"steps":,"input_tokens":'
    b',"output_tokens":,"usd":0.0,"seconds":0.,"estimated":false},"agent":""}},{"row":'
)


def append(db: Database, thread_id: str, run_id: str, lines: bytes, sql: Sql | None = None) -> None:
    if lines:
        statement = f"INSERT INTO planloom_tapes (thread_id, run_id, lines) SELECT ?, ?, ? WHERE {db.fence}"
        (sql or db.query)(f"{statement} RETURNING seq", thread_id, run_id, lines)


def add_line(db: Database, thread_id: str, run_id: str, line: dict[str, object]) -> None:
    """From outside the run."""
    append(db, thread_id, run_id, zlib.compress(to_json([line]).encode()))


def read(db: Database, thread_id: str, run_id: str) -> list[dict[str, Any]]:
    """A row that was sent twice is read once."""
    rows = db.query(
        "SELECT lines FROM planloom_tapes WHERE thread_id = ? AND run_id = ? ORDER BY seq", thread_id, run_id
    )
    return [line for stored, _ in groupby(row["lines"] for row in rows) for line in lines_in(stored)]


def lines_in(row: bytes) -> list[dict[str, Any]]:
    if row.startswith(WITH_VOCABULARY):
        text = zlib.decompressobj(-zlib.MAX_WBITS, VOCABULARY).decompress(row[1:])
    else:
        text = zlib.decompress(row)
    lines: list[dict[str, Any]] = json.loads(text)
    return lines

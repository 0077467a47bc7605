"""The audit trail's lines. Each one's request says which call and run it is about."""

import json
from datetime import UTC, datetime

from planloom.storage.database import Row

EVENTS = (
    *("opened", "approve", "edit", "reject", "respond", "answer"),
    *("expired", "reopened", "closed", "late_result", "erased"),
)
# A line keeps its own copy of all that the trail is filtered by, so that an index can hold it.
ADD_LINE = """INSERT INTO planloom_audit
        (at, thread_id, request_id, event, detail, write_id, tenant, user_id, agent, name, type)
    SELECT planloom_now(), said.*, o.tenant, q.user_id, q.agent, q.name, q.type
    FROM (SELECT ? AS thread_id, ? AS request_id, ? AS event, ? AS detail, ? AS write_id) said
    LEFT JOIN planloom_owners o ON o.thread_id = said.thread_id
    LEFT JOIN planloom_requests q ON q.id = said.request_id"""
_ITS_REQUEST = "FROM planloom_requests WHERE id = a.request_id"
LINES = f"""(SELECT a.seq, a.at AS created_at, a.thread_id, a.request_id, a.event, a.detail,
        a.tenant, a.user_id, a.agent, a.name, a.type, (SELECT run_id {_ITS_REQUEST}) AS run_id,
        lower(a.detail) || ' ' || coalesce((SELECT nullif(words, '') {_ITS_REQUEST}), '\t') AS words
    FROM planloom_audit a) lines"""


def entry(line: Row) -> Row:
    """The fields of an `AuditEntry`."""
    said: Row = json.loads(line["detail"])
    about = {key: line[key] for key in ("thread_id", "request_id", "event", "run_id", "agent", "name")}
    return about | {"at": datetime.fromtimestamp(line["created_at"], UTC)} | said

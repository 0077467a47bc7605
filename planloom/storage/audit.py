"""Reading the audit trail. Each line is joined to its request, which says which call and run it is about."""

import json
from datetime import UTC, datetime

from planloom.storage.database import Row

EVENTS = (
    *("opened", "approve", "edit", "reject", "respond", "answer"),
    *("expired", "reopened", "closed", "late_result", "erased"),
)
LINES = """(SELECT a.seq, a.at AS created_at, a.thread_id, a.request_id, a.event, a.detail, a.tenant,
        q.run_id, q.agent, q.name, q.type, q.user_id,
        lower(a.detail) || ' ' || coalesce(nullif(q.words, ''), '\t') AS words
    FROM planloom_audit a LEFT JOIN planloom_requests q ON q.id = a.request_id) lines"""


def entry(line: Row) -> Row:
    """The fields of an `AuditEntry`."""
    said: Row = json.loads(line["detail"])
    about = {key: line[key] for key in ("thread_id", "request_id", "event", "run_id", "agent", "name")}
    return about | {"at": datetime.fromtimestamp(line["created_at"], UTC)} | said

"""Reading a thread's events while another process writes them. They are lines of its tapes."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from planloom.storage import tapes
from planloom.storage.database import Database, Row
from planloom.storage.leases import LEASE_SECONDS, local_holders
from planloom.storage.runs import MOST_FAILURES

FOLLOWS_FOR = 30.0  # seconds after it last said so
PER_ROW = 100_000  # an event's seq is its row's times this, plus its place in the row
_ROWS_AT_ONCE = 200
# Endings after which more may come. With no row between them, each still needs a later seq than the last.
_NOT_FINAL = ("waiting", "failed", "queued")

StoredEvent = dict[str, Any]


def follow(db: Database, thread_id: str) -> None:
    """Have the thread's runs stream their text, and save their events as they come."""
    db.query(
        """INSERT INTO planloom_followers VALUES (?, planloom_now() + ?)
        ON CONFLICT (thread_id) DO UPDATE SET until = excluded.until""",
        *(thread_id, FOLLOWS_FOR),
    )
    db.query("DELETE FROM planloom_followers WHERE until < planloom_now()")
    for lease in local_holders(thread_id, db):
        lease.is_followed = True
        lease.on_followed()


def runs_since(db: Database, thread_id: str, seq: int) -> list[str]:
    """The run that sent this event, and those that have started since, in order."""
    sender = "SELECT run_id FROM planloom_tapes WHERE thread_id = ? AND seq <= ? ORDER BY seq DESC LIMIT 1"
    rows = db.query(
        f"""SELECT id FROM planloom_runs WHERE thread_id = ? AND seq >= coalesce(
            (SELECT seq FROM planloom_runs WHERE thread_id = ? AND id = ({sender})), 0) ORDER BY seq""",
        *(thread_id, thread_id, thread_id, seq // PER_ROW),
    )
    return [row["id"] for row in rows]


def last_seq(db: Database, thread_id: str) -> int:
    rows = db.query("SELECT coalesce(max(seq), 0) AS seq FROM planloom_tapes WHERE thread_id = ?", thread_id)
    return int(rows[0]["seq"] + 1) * PER_ROW - 1


def queued(db: Database, thread_id: str) -> list[str]:
    rows = db.query("SELECT run_id FROM planloom_submissions WHERE thread_id = ? ORDER BY seq", thread_id)
    return [row["run_id"] for row in rows]


@dataclass
class Reader:
    """Gives each event of one run once, though a run that is resumed may send some of them again."""

    db: Database
    thread_id: str
    run_id: str
    _row: int = 0
    _last_lines: bytes = b""
    _seen: set[tuple[object, ...]] = field(default_factory=set)

    def new_events(self) -> list[StoredEvent]:
        events: list[StoredEvent] = []
        while rows := self.db.query(
            """SELECT seq, lines FROM planloom_tapes WHERE thread_id = ? AND seq > ? AND run_id = ?
            ORDER BY seq LIMIT ?""",
            *(self.thread_id, self._row, self.run_id, _ROWS_AT_ONCE),
        ):
            events += (event for row in rows for event in self._events_in(row))
            if len(rows) < _ROWS_AT_ONCE:
                break
        return events

    def ending(self) -> StoredEvent | None:
        """None while more is to come without anyone's doing. Read the events again after this."""
        rows = self.db.query(
            f"""SELECT *, seen_at < planloom_now() - {LEASE_SECONDS} AS is_dead,
                EXISTS (SELECT 1 FROM planloom_leases l WHERE l.thread_id = r.thread_id AND l.ns = r.ns
                    AND l.expires_at > planloom_now()) AND NOT EXISTS (SELECT 1 FROM planloom_runs later
                    WHERE later.thread_id = r.thread_id AND later.seq > r.seq) AS is_held
            FROM planloom_runs r WHERE thread_id = ? AND id = ?""",
            *(self.thread_id, self.run_id),
        )
        if not rows:
            return self._ending_in_the_queue()
        run = rows[0]
        if run["is_held"] or (run["background"] and _worker_will_go_on(run)):
            return None
        if run["status"] == "running":
            return (
                _ended("failed", "Its process stopped. Resume the thread to go on.")
                if run["is_dead"]
                else None
            )
        reason, answer = (json.loads(run[column] or "null") for column in ("reason", "answer"))
        return _ended(run["status"], reason or "", answer) | {"agent": run["agent"]}

    def signed(self, event: StoredEvent, place: int) -> StoredEvent:
        return event | {"seq": self._row * PER_ROW + place, "run_id": self.run_id}

    def _ending_in_the_queue(self) -> StoredEvent | None:
        if self.run_id not in queued(self.db, self.thread_id):
            has_begun = self.db.query(
                "SELECT 1 FROM planloom_runs WHERE thread_id = ? AND id = ?", self.thread_id, self.run_id
            )
            return None if has_begun else _ended("cancelled", "It was withdrawn before it began.")
        in_the_way = """SELECT reason FROM planloom_runs
            WHERE thread_id = ? AND status = 'waiting' AND decided <= decided_seen"""
        if not (blocking := self.db.query(in_the_way, self.thread_id)):
            return None
        is_asleep = json.loads(blocking[0]["reason"] or "null")
        return _ended(
            "queued", f"An earlier run waits for {'a time or a signal' if is_asleep else 'a person'}."
        )

    def _events_in(self, row: Row) -> Iterator[StoredEvent]:
        self._row, is_repeat, self._last_lines = row["seq"], row["lines"] == self._last_lines, row["lines"]
        lines = () if is_repeat else tapes.lines_in(row["lines"])
        for place, event in enumerate(line[tapes.SENT] for line in lines if tapes.SENT in line):
            if (identity := _identity(event)) is None or identity not in self._seen:
                self._seen.add(identity or ())
                yield self.signed(event, place)


def place_of_ending(status: str) -> int:
    """Among the last places of the last row."""
    return PER_ROW - 1 - (len(_NOT_FINAL) - _NOT_FINAL.index(status) if status in _NOT_FINAL else 0)


def unfinished_text(db: Database, thread_id: str, run_id: str) -> list[str]:
    """The ids of the messages that a run was writing when it died or failed."""
    being_written: dict[str, None] = {}
    for event in Reader(db, thread_id, run_id).new_events():
        if event["event"] == "text":
            being_written[event["message_id"]] = None
        elif event["event"] == "text_discarded":
            being_written.pop(event["message_id"], None)
        elif event["event"] == "model_called":
            being_written.clear()
    return list(being_written)


def _identity(event: StoredEvent) -> tuple[object, ...] | None:
    """Of an event that each resume may repeat."""
    if event["event"] == "request_opened":
        return event["event"], event["request"]["id"], *event["request"]["warnings"]
    return (
        (event["event"], event["request_id"], str(event["decision"]))
        if event["event"] == "request_decided"
        else None
    )


def _worker_will_go_on(run: Row) -> bool:
    is_decided = run["status"] == "waiting" and run["decided"] > run["decided_seen"]
    return bool(
        run["status"] == "running"
        or is_decided
        or (run["status"] == "failed" and run["failures"] < MOST_FAILURES)
    )


def _ended(status: str, reason: str, answer: object = None) -> StoredEvent:
    return {"event": "run_ended", "status": status, "reason": reason, "answer": answer}

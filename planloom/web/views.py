"""What a request's page and a run's page show. The API gives the same."""

from collections import Counter
from typing import Any

from planloom.agents.inspection import last_run, stored_state, timeline
from planloom.runtime.approvals import inbox
from planloom.runtime.lifecycle.inputs import checked_thread_id
from planloom.state.plan import Step, dependencies, in_order
from planloom.state.tree import best_leaf, children_by_parent, lineage
from planloom.storage import ledger
from planloom.storage.owners import View
from planloom.storage.postgres.database import Postgres
from planloom.storage.sqlite.database import Sqlite

EVIDENCE = 12  # the latest entries of the timeline
BOX_WIDTH, BOX_HEIGHT, GAP = 168, 52, 28


def request_view(db: Postgres | Sqlite, request_id: str, within: View) -> dict[str, Any]:
    inbox.expire(db, within)
    stored = inbox.get(db, request_id, within)
    state = stored_state(db, stored.request.thread_id, stored.ns)
    return {
        "request": stored.shown,
        "status": stored.status,
        "terms": stored.terms,
        "allowed": stored.allowed,
        "answer_schema": stored.terms.answer_schema,
        "evidence": timeline(state)[-EVIDENCE:],
        "audit": inbox.audit_trail(db, None, request_id, 100),
    }


def run_view(db: Postgres | Sqlite, thread_id: str, within: View) -> dict[str, Any]:
    within.require(db, checked_thread_id(thread_id))
    run, state = last_run(db, thread_id)
    return {
        "run": run,
        "pending": [stored.shown for stored in inbox.pending(db, None, thread_id, 100)],
        "timeline": timeline(state),
        "writes": [_write(entry) for entry in ledger.of_run(db, thread_id, run.id)],
        "plan": state.get("plan", []),
        "results": state.get("results", {}),
        "tree": state.get("tree", {}),
        "audit": inbox.audit_trail(db, thread_id, None, 1000),
    }


def _write(entry: ledger.Entry) -> dict[str, Any]:
    outcome = "unknown" if entry.is_unknown else "done" if entry.happened else "failed"
    return {
        "agent": entry.agent,
        "name": entry.name,
        "args": entry.args,
        "is_undo": bool(entry.undoes),
        "outcome": outcome,
    }


def plan_layout(plan: list[Step]) -> dict[str, Any]:
    """A box for each step, one row below the lowest of its inputs."""
    boxes: dict[str, dict[str, Any]] = {}
    in_row: Counter[int] = Counter()
    for step in in_order(plan):
        inputs = [boxes[needed] for needed in dependencies(step) if needed in boxes]
        row = max((box["row"] + 1 for box in inputs), default=0)
        place = {"x": 2 + in_row[row] * (BOX_WIDTH + GAP), "y": 2 + row * (BOX_HEIGHT + GAP)}
        boxes[step["id"]] = {"step": step, "row": row, "inputs": inputs, **place}
        in_row[row] += 1
    width, height = max(in_row.values()) * (BOX_WIDTH + GAP), len(in_row) * (BOX_HEIGHT + GAP)
    return {
        "boxes": boxes.values(),
        "width": width,
        "height": height - GAP + 4,
        "w": BOX_WIDTH,
        "h": BOX_HEIGHT,
    }


def tree_layout(tree: Any) -> dict[str, Any]:
    best = best_leaf(tree)
    return {
        "children": children_by_parent(tree),
        "best": {t["id"] for t in lineage(tree, best["id"])} if best else (),
    }

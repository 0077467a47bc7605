"""One run."""

from typing import Any

from fastapi import APIRouter, Request, Response

from planloom.agents.inspection import last_run, timeline
from planloom.pages.layout import plan_layout, tree_layout
from planloom.runtime.approvals import inbox
from planloom.runtime.lifecycle.inputs import checked_thread_id
from planloom.storage import ledger
from planloom.storage.owners import View
from planloom.storage.postgres.database import Postgres
from planloom.storage.sqlite.database import Sqlite
from planloom.web.rendering import render
from planloom.web.signin import Client, Person

pages, api = APIRouter(), APIRouter()


@pages.get("/run")
def run_page(request: Request, thread: str, person: Person) -> Response:
    view = run_view(request.app.state.db, thread, person.view)
    graph = view["plan"] and plan_layout(view["plan"])
    return render(
        request, "run.html", **view, graph=graph, branches=view["tree"] and tree_layout(view["tree"])
    )


@api.get("/run")
def one_run(request: Request, thread: str, client: Client) -> Any:
    return run_view(request.app.state.db, thread, client.view)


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

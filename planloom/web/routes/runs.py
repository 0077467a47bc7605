"""One run, and one thread's runs."""

from dataclasses import asdict
from typing import Annotated, Any
from urllib.parse import quote, urlencode

from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, ConfigDict, JsonValue

from planloom.agents import controls
from planloom.agents.timeline.story import Story, find_run, story_of
from planloom.pages.layout import plan_layout, progress_of, tree_layout
from planloom.pages.waterfall import timeline_rows
from planloom.runtime.approvals import inbox
from planloom.runtime.lifecycle.inputs import checked_thread_id
from planloom.storage import leases, listings, waits
from planloom.storage.approvers import Approver
from planloom.storage.listings import StoredRun
from planloom.storage.postgres.database import Postgres
from planloom.storage.sqlite.database import Sqlite
from planloom.web.rendering import redirect, render
from planloom.web.signin import Client, Form, Person

pages, api = APIRouter(), APIRouter()
RUNS_A_PAGE, LATEST_ROWS = 50, 500
_ACTIONS = {"cancel": controls.cancel, "resume": controls.resume}


class _Signal(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    value: JsonValue = None


@pages.get("/thread")
def thread_page(
    request: Request, thread: str, person: Person, page: Annotated[int, Query(ge=1, le=100_000)] = 1
) -> Response:
    find_run(db := _reach(request, thread, person), thread)
    runs = listings.runs_of_thread(db, thread, (page - 1) * RUNS_A_PAGE, RUNS_A_PAGE + 1)
    has_older = len(runs) > RUNS_A_PAGE
    return render(
        request, "thread.html", thread=thread, runs=runs[:RUNS_A_PAGE], page=page, has_older=has_older
    )


@pages.get("/run")
def latest_run_page(request: Request, thread: str, person: Person) -> Response:
    return _page(request, story_of(_reach(request, thread, person), thread))


@pages.get("/runs/{run_id}")
def run_page(request: Request, run_id: str, thread: str, person: Person, whole: bool = False) -> Response:
    return _page(request, story_of(_reach(request, thread, person), thread, run_id), whole=whole)


@pages.post("/runs/{run_id}")
def act_from_page(request: Request, run_id: str, thread: str, person: Person, form: Form) -> Response:
    """At the page's own address, so that the page which refuses stays live."""
    run = find_run(db := _reach(request, thread, person), thread, run_id)
    if not (act := _ACTIONS.get(str(form.get("action")))):
        raise HTTPException(422, f"The action must be {' or '.join(_ACTIONS)}.")
    try:
        act(db, run, person.name)
    except controls.OutOfDateError as error:
        return _page(request, story_of(db, thread, run_id), 409, error=str(error))
    query = urlencode({"thread": thread})
    if listings.one_run(db, thread, run_id):
        return redirect(request, f"/runs/{quote(run_id)}?{query}")
    # A message that is withdrawn from the queue leaves nothing behind.
    return redirect(request, f"/thread?{query}" if listings.runs_of_thread(db, thread, 0, 1) else "/runs")


@api.get("/run")
def latest_run(request: Request, thread: str, client: Client) -> Any:
    """Its requests and its audit trail are the whole thread's."""
    story = story_of(db := _reach(request, thread, client), thread)
    return _as_json(story) | {
        "pending": [stored.shown for stored in inbox.pending(db, None, thread, 100)],
        "audit": inbox.audit_trail(db, thread, None, 1000),
    }


@api.get("/runs/{run_id}")
def one_run(request: Request, run_id: str, thread: str, client: Client) -> Any:
    return _as_json(story_of(_reach(request, thread, client), thread, run_id))


@api.post("/runs/{run_id}/cancel")
def cancel(request: Request, run_id: str, thread: str, client: Client) -> Any:
    return _act(request, "cancel", run_id, thread, client)


@api.post("/runs/{run_id}/resume")
def resume(request: Request, run_id: str, thread: str, client: Client) -> Any:
    return _act(request, "resume", run_id, thread, client)


@api.post("/signals", status_code=204)
def signal(request: Request, thread: str, client: Client, sent: _Signal) -> None:
    waits.signal(_reach(request, thread, client), thread, sent.name, sent.value)


def _act(
    request: Request, action: str, run_id: str, thread: str, who: Approver
) -> dict[str, StoredRun | None]:
    run = find_run(db := _reach(request, thread, who), thread, run_id)
    try:
        _ACTIONS[action](db, run, who.name)
    except controls.OutOfDateError as error:
        raise HTTPException(409, str(error)) from None
    return {"run": listings.one_run(db, thread, run_id)}


def _reach(request: Request, thread_id: str, who: Approver) -> Postgres | Sqlite:
    db: Postgres | Sqlite = request.app.state.db
    who.view.require(db, checked_thread_id(thread_id))
    return db


def _as_json(story: Story) -> dict[str, Any]:
    state = story.record.last_state
    return {
        "run": story.run,
        "pending": [stored.shown for stored in story.pending],
        "timeline": story.entries,
        "spans": [*map(asdict, story.spans)],
        "writes": story.writes,
        "plan": state.get("plan", []),
        "results": state.get("results", {}),
        "tree": state.get("tree", {}),
        "audit": story.record.audit,
    }


def _page(
    request: Request, story: Story, status: int = 200, *, whole: bool = False, error: str = ""
) -> Response:
    run, record = story.run, story.record
    offered, rows = controls.controls_of(record.db, run), timeline_rows(story.spans, with_bars=True)
    may_go_on = offered.can_cancel
    progress = [*map(progress_of, record.plans)]
    graphs = [plan_layout([standing.step for standing in each.values()]) for each in progress]
    tree = record.last_state.get("tree") if run.pattern == "tree_of_thoughts" else None
    return render(
        request,
        "run.html",
        status,
        error=error,
        run=run,
        story=story,
        controls=offered,
        # A run that is cancelled has its process for a while yet, and a rollback has one too.
        is_live=may_go_on or leases.is_held(record.db, run.thread_id),
        whole=whole,
        rows=rows if whole else rows[-LATEST_ROWS:],
        plans=[*zip(record.plans, progress, graphs, strict=True)],
        tree=tree_layout(tree, may_go_on=may_go_on) if tree else None,
    )

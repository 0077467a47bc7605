"""The lists of requests and runs."""

from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response

from planloom.runtime.approvals import inbox
from planloom.storage import listings
from planloom.web.rendering import render
from planloom.web.signin import Client, Person

pages, api = APIRouter(), APIRouter()
PAGE = 100
Limit = Annotated[int, Query(ge=1, le=1000)]
Name = Annotated[str | None, Query(pattern=r"^[^\x00]*$")]


@pages.get("/")
def inbox_page(request: Request, person: Person, done: str = "") -> Response:
    db = request.app.state.db
    inbox.expire(db, person.view)
    pending = [stored.shown for stored in inbox.pending(db, None, None, PAGE + 1, person.view)]
    return render(request, "inbox.html", pending=pending[:PAGE], more=len(pending) > PAGE, done=done)


@pages.get("/runs")
def run_list(request: Request, person: Person) -> Response:
    return render(
        request, "runs.html", runs=listings.runs(request.app.state.db, None, None, PAGE, person.view)
    )


@api.get("/requests")
def pending(
    request: Request, client: Client, agent: Name = None, thread: Name = None, limit: Limit = 100
) -> Any:
    inbox.expire(db := request.app.state.db, client.view)
    return [stored.shown for stored in inbox.pending(db, agent, thread, limit, client.view)]


@api.get("/runs")
def listed_runs(request: Request, client: Client, status: Name = None, limit: Limit = 100) -> Any:
    return listings.runs(request.app.state.db, None, status, limit, client.view)

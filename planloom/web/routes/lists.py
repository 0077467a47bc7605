"""The lists of requests and runs."""

from typing import Any, NamedTuple, get_args

from fastapi import APIRouter, Request, Response

from planloom.runtime.approvals import inbox, requests
from planloom.runtime.approvals.requests import DecisionType, RequestType, StoredRequest
from planloom.storage import listings, paging
from planloom.storage.approvers import Approver
from planloom.storage.database import Database, Row
from planloom.storage.filters import Filters, Place
from planloom.storage.listings import StoredRun
from planloom.storage.owners import View, names_in
from planloom.web.browsing import Asked, Limit, Shown, listed_rows
from planloom.web.rendering import render
from planloom.web.signin import Client, Person

pages, api = APIRouter(), APIRouter()


class _Item(NamedTuple):
    stored: StoredRequest
    place: Place
    owner: dict[str, object]

    @classmethod
    def of(cls, row: Row) -> "_Item":
        return cls(StoredRequest.model_validate_json(row["ticket"]), paging.place_of(row), names_in(row))


@pages.get("/")
def inbox_page(request: Request, person: Person, filters: Asked, done: str = "", after: str = "") -> Response:
    """After a decision, `done` is its type and `after` its request's id; or `done` is that id."""
    listing = _requests(db := request.app.state.db, person.view, filters)
    shown, focus = Shown.of(listing), None
    if decided := _find(db, person.view, after or done):
        shown, focus = _go_on(listing, shown, decided, person)
    return render(
        request,
        "inbox.html",
        shown=shown,
        items=[_Item.of(row) for row in shown.page.rows],
        done=done if done in get_args(DecisionType) else "",
        decided=decided and decided.stored,
        focus=focus,
    )


@pages.get("/runs")
def run_list(request: Request, person: Person, filters: Asked) -> Response:
    shown = Shown.of(paging.runs(request.app.state.db, person.view, filters))
    runs = [(listings.as_run(row), names_in(row)) for row in shown.page.rows]
    return render(request, "runs.html", shown=shown, runs=runs, statuses=paging.RUN_STATUSES)


@api.get("/requests")
def listed_requests(
    request: Request, response: Response, client: Client, filters: Asked, limit: Limit = 100
) -> list[requests.Request]:
    listing = _requests(request.app.state.db, client.view, filters)
    return [_Item.of(row).stored.shown for row in listed_rows(listing, limit, request, response)]


@api.get("/runs", response_model=Any)  # so that a run reads as it does in /api/run
def listed_runs(
    request: Request, response: Response, client: Client, filters: Asked, limit: Limit = 100
) -> list[StoredRun]:
    listing = paging.runs(request.app.state.db, client.view, filters)
    return [listings.as_run(row) for row in listed_rows(listing, limit, request, response)]


def _requests(db: Database, view: View, filters: Filters) -> paging.Listing:
    filters.chosen("type", get_args(RequestType))
    inbox.expire(db, view)
    return paging.requests(db, view, filters)


def _find(db: Database, view: View, request_id: str) -> _Item | None:
    rows = (
        db.query("SELECT * FROM planloom_requests WHERE id = ?", request_id) if request_id.isalnum() else []
    )
    return _Item.of(rows[0]) if rows and view.reaches(db, rows[0]["thread_id"]) else None


def _go_on(
    listing: paging.Listing, shown: Shown, decided: _Item, person: Approver
) -> tuple[Shown, str | None]:
    """The page with the next request that this person can decide, and its id. The list wraps round."""

    def open_to_them(shown: Shown) -> list[_Item]:
        items = map(_Item.of, shown.page.rows)
        return [i for i in items if i.stored.status == "pending" and not i.stored.is_approved_by(person.name)]

    here = open_to_them(shown)
    if later := [item for item in here if (item.place > decided.place) == listing.is_oldest_first]:
        return shown, later[0].stored.request.id
    if shown.page.next or not here:
        there = Shown.of(listing.at(shown.page.next))
        if (items := open_to_them(there)) or not shown.page.rows:
            shown, here = there, items
    return shown, here[0].stored.request.id if here else None

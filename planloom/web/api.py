"""The JSON API."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Query, Request

from planloom.errors import DecisionError
from planloom.runtime.approvals import inbox
from planloom.runtime.approvals.requests import parse_decision
from planloom.storage import listings
from planloom.web import views
from planloom.web.signin import Client

router = APIRouter()
Limit = Annotated[int, Query(ge=1, le=1000)]
Name = Annotated[str | None, Query(pattern=r"^[^\x00]*$")]


@router.get("/requests")
def pending(
    request: Request, client: Client, agent: Name = None, thread: Name = None, limit: Limit = 100
) -> Any:
    inbox.expire(db := request.app.state.db, client.view)
    return [stored.shown for stored in inbox.pending(db, agent, thread, limit, client.view)]


@router.get("/requests/{request_id}")
def one_request(request: Request, request_id: str, client: Client) -> Any:
    view = views.request_view(request.app.state.db, request_id, client.view)
    return {key: value for key, value in view.items() if key != "terms"}


@router.post("/requests/{request_id}")
def decide(
    request: Request, request_id: str, client: Client, decision: Annotated[dict[str, Any], Body()]
) -> Any:
    db = request.app.state.db
    if decision.get("type") == "answer" and "value" not in decision:  # or it would answer null, for good
        raise DecisionError('An answer needs its value, as in {"type": "answer", "value": "yes"}.')
    parsed = parse_decision({"request": request_id} | decision | {"by": client.name})
    inbox.decide(db, {request_id: parsed}, view=client.view)
    return {"status": inbox.get(db, request_id).status}


@router.get("/runs")
def run_list(request: Request, client: Client, status: Name = None, limit: Limit = 100) -> Any:
    return listings.runs(request.app.state.db, None, status, limit, client.view)


@router.get("/run")
def one_run(request: Request, thread: str, client: Client) -> Any:
    return views.run_view(request.app.state.db, thread, client.view)

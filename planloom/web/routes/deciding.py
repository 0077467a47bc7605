"""One request, and the decision on it."""

from typing import Annotated, Any
from urllib.parse import parse_qsl, urlencode

from fastapi import APIRouter, Body, Query, Request, Response

from planloom.agents.evidence import evidence
from planloom.errors import DecisionError
from planloom.runtime.approvals import inbox
from planloom.runtime.approvals.requests import StoredRequest, parse_decision
from planloom.storage.approvers import Approver
from planloom.web.rendering import redirect, render
from planloom.web.review import Review
from planloom.web.signin import Client, Form, Person
from planloom.web.typed import typed_in

_MOST_AUDIT_LINES = 1000

pages, api = APIRouter(), APIRouter()


@pages.get("/requests/{request_id}")
def request_page(
    request: Request,
    request_id: str,
    person: Person,
    edit: bool = False,
    from_list: Annotated[str, Query(alias="list")] = "",
) -> Response:
    review = Review(_current(request, request_id, person), {"list": from_list})
    try:
        if edit:
            review.start_editing()
    except DecisionError as error:
        return _page(request, review, str(error))
    return _page(request, review)


@pages.post("/requests/{request_id}")
def decide_on_the_page(request: Request, request_id: str, person: Person, form: Form) -> Response:
    review = Review(_current(request, request_id, person), typed := typed_in(form))
    try:
        if not (decision := review.read()):
            return _page(request, review)
        _record(request, request_id, person, decision)
    except DecisionError as error:
        review.stored = _current(request, request_id, person)
        return _page(request, review, str(error))
    query = [*parse_qsl(typed.get("list", "")), ("done", decision["type"]), ("after", request_id)]
    return redirect(request, f"/?{urlencode(query)}")


@api.get("/requests/{request_id}")
def one_request(request: Request, request_id: str, client: Client) -> Any:
    db, stored = request.app.state.db, _current(request, request_id, client)
    return {
        "request": stored.shown,
        "status": stored.status,
        "allowed": stored.allowed,
        "answer_schema": stored.terms.answer_schema,
        "evidence": evidence(db, stored).entries,
        "audit": inbox.audit_trail(db, None, request_id, _MOST_AUDIT_LINES),
    }


@api.post("/requests/{request_id}")
def decide(
    request: Request, request_id: str, client: Client, decision: Annotated[dict[str, Any], Body()]
) -> dict[str, str]:
    if decision.get("type") == "answer" and "value" not in decision:  # or it would answer null, for good
        raise DecisionError('An answer needs its value, as in {"type": "answer", "value": "yes"}.')
    _record(request, request_id, client, decision)
    return {"status": inbox.get(request.app.state.db, request_id).status}


def _current(request: Request, request_id: str, approver: Approver) -> StoredRequest:
    inbox.expire(request.app.state.db, approver.view)
    return inbox.get(request.app.state.db, request_id, approver.view)


def _record(request: Request, request_id: str, approver: Approver, decision: dict[str, Any]) -> None:
    parsed = parse_decision({"request": request_id} | decision | {"by": approver.name})
    inbox.decide(request.app.state.db, {request_id: parsed}, view=approver.view)


def _page(request: Request, review: Review, error: str = "") -> Response:
    if error and review.stored.status != "pending":
        error = "Nothing that you sent was recorded, because this request is already settled."
    status = 422 if error or review.faulty else 200
    db, stored = request.app.state.db, review.stored
    seen, audit = evidence(db, stored), inbox.audit_trail(db, None, stored.request.id, _MOST_AUDIT_LINES)
    return render(request, "request.html", status, review=review, error=error, evidence=seen, audit=audit)

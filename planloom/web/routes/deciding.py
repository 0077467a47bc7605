"""One request, and the decision on it."""

from typing import Annotated, Any

from fastapi import APIRouter, Body, Request, Response

from planloom.agents.inspection import stored_state, timeline
from planloom.errors import DecisionError
from planloom.pages.layout import plan_layout
from planloom.plumbing.data import digest
from planloom.runtime.approvals import inbox
from planloom.runtime.approvals.requests import parse_decision
from planloom.storage.owners import View
from planloom.storage.postgres.database import Postgres
from planloom.storage.sqlite.database import Sqlite
from planloom.web import fields
from planloom.web.rendering import redirect, render
from planloom.web.signin import Client, Form, Person

pages, api = APIRouter(), APIRouter()
EVIDENCE = 12


@pages.get("/requests/{request_id}")
def review(request: Request, request_id: str, person: Person) -> Response:
    return _review_page(request, person, request_id)


@pages.post("/requests/{request_id}")
def decide(request: Request, request_id: str, person: Person, form: Form) -> Response:
    db = request.app.state.db
    stored = inbox.get(db, request_id, person.view)
    shown = stored.shown
    decision: dict[str, Any] = {
        "type": form.get("type"),
        "by": person.name,
        "request": request_id,
        "args": shown.args,
    }
    try:
        if form.get("seen") != digest(shown.args):
            raise DecisionError("Another approver has edited this since you opened it. Read it again.")
        if decision["type"] == "edit":
            args = fields.read(fields.fields(stored.terms.args_schema, shown.args), shown.args, form)
            decision["edited_action"] = {"name": shown.name, "args": args}
        if decision["type"] == "answer":
            decision["value"] = fields.read_answer(form)
        decision["message"] = str(form.get("message", "")).replace("\r\n", "\n") or None
        inbox.decide(db, {request_id: parse_decision(decision)}, view=person.view)
    except DecisionError as error:
        typed = form if form.get("seen") == digest(shown.args) else {}
        return _review_page(request, person, request_id, 422, error=str(error), typed=typed)
    return redirect(request, f"/?done={decision['type']}")


def _review_page(
    request: Request, person: Person, request_id: str, status: int = 200, **more: Any
) -> Response:
    view = request_view(request.app.state.db, request_id, person.view)
    item, steps = view["request"], view["request"].args.get("steps")
    values = {
        "item": item,
        "is_open": view["status"] == "pending",
        "seen": digest(item.args),
        "fields": fields.fields(view["terms"].args_schema, item.args),
        "graph": item.type == "plan_review" and steps and plan_layout(steps),
        "typed": {},
    }
    shared = {key: view[key] for key in ("terms", "allowed", "evidence", "audit")}
    return render(request, "request.html", status, **values | shared | more)


@api.get("/requests/{request_id}")
def one_request(request: Request, request_id: str, client: Client) -> Any:
    view = request_view(request.app.state.db, request_id, client.view)
    return {key: value for key, value in view.items() if key != "terms"}


@api.post("/requests/{request_id}")
def decide_by_api(
    request: Request, request_id: str, client: Client, decision: Annotated[dict[str, Any], Body()]
) -> Any:
    db = request.app.state.db
    if decision.get("type") == "answer" and "value" not in decision:  # or it would answer null, for good
        raise DecisionError('An answer needs its value, as in {"type": "answer", "value": "yes"}.')
    parsed = parse_decision({"request": request_id} | decision | {"by": client.name})
    inbox.decide(db, {request_id: parsed}, view=client.view)
    return {"status": inbox.get(db, request_id).status}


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

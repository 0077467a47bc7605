"""The pages."""

from typing import Any

from fastapi import APIRouter, Request, Response
from fastapi.responses import RedirectResponse

from planloom.errors import DecisionError
from planloom.plumbing.data import digest
from planloom.runtime.approvals import inbox
from planloom.runtime.approvals.requests import parse_decision
from planloom.storage import approvers, listings
from planloom.web import fields, signin, views
from planloom.web.rendering import base, render
from planloom.web.signin import Form, Person

router = APIRouter()
PAGE = 100


@router.get("/sign-in")
def sign_in_page(request: Request, then: str = "") -> Response:
    return render(request, "sign_in.html", then=then)


@router.post("/sign-in")
def sign_in(request: Request, form: Form) -> Response:
    token, then = str(form.get("token", "")).strip(), str(form.get("then", ""))
    if not approvers.owner_of(request.app.state.db, token):
        return render(
            request,
            "sign_in.html",
            401,
            then=then,
            error="That token is not valid. It may have been revoked.",
        )
    response = _to(request, f"/requests/{then}" if then.isalnum() else "/")
    signin.set_cookie(request, response, signin.SESSION, approvers.open_session(request.app.state.db, token))
    return response


@router.post("/sign-out")
def sign_out(request: Request, form: Form) -> Response:
    approvers.close_session(request.app.state.db, request.cookies.get(signin.SESSION, ""))
    signin.set_cookie(request, response := _to(request, "/sign-in"), signin.SESSION, "")
    return response


@router.get("/")
def inbox_page(request: Request, person: Person, done: str = "") -> Response:
    db = request.app.state.db
    inbox.expire(db, person.view)
    pending = [stored.shown for stored in inbox.pending(db, None, None, PAGE + 1, person.view)]
    return render(request, "inbox.html", pending=pending[:PAGE], more=len(pending) > PAGE, done=done)


@router.get("/requests/{request_id}")
def review(request: Request, request_id: str, person: Person) -> Response:
    return _review_page(request, person, request_id)


@router.post("/requests/{request_id}")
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
    return _to(request, f"/?done={decision['type']}")


@router.get("/runs")
def run_list(request: Request, person: Person) -> Response:
    return render(
        request, "runs.html", runs=listings.runs(request.app.state.db, None, None, PAGE, person.view)
    )


@router.get("/run")
def run_page(request: Request, thread: str, person: Person) -> Response:
    view = views.run_view(request.app.state.db, thread, person.view)
    graph = view["plan"] and views.plan_layout(view["plan"])
    return render(
        request, "run.html", **view, graph=graph, branches=view["tree"] and views.tree_layout(view["tree"])
    )


def _review_page(
    request: Request, person: Person, request_id: str, status: int = 200, **more: Any
) -> Response:
    view = views.request_view(request.app.state.db, request_id, person.view)
    item, steps = view["request"], view["request"].args.get("steps")
    values = {
        "item": item,
        "is_open": view["status"] == "pending",
        "seen": digest(item.args),
        "fields": fields.fields(view["terms"].args_schema, item.args),
        "graph": item.type == "plan_review" and steps and views.plan_layout(steps),
        "typed": {},
    }
    shared = {key: view[key] for key in ("terms", "allowed", "evidence", "audit")}
    return render(request, "request.html", status, **values | shared | more)


def _to(request: Request, path: str) -> Response:
    return RedirectResponse(base(request) + path, 303)

"""Signing in and out."""

from fastapi import APIRouter, Request, Response

from planloom.storage import approvers
from planloom.web import signin
from planloom.web.rendering import redirect, render
from planloom.web.signin import Form

pages = APIRouter()


@pages.get("/sign-in")
def sign_in_page(request: Request, then: str = "") -> Response:
    return render(request, "sign_in.html", then=then)


@pages.post("/sign-in")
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
    response = redirect(request, f"/requests/{then}" if then.isalnum() else "/")
    signin.set_cookie(request, response, signin.SESSION, approvers.open_session(request.app.state.db, token))
    return response


@pages.post("/sign-out")
def sign_out(request: Request, form: Form) -> Response:
    approvers.close_session(request.app.state.db, request.cookies.get(signin.SESSION, ""))
    signin.set_cookie(request, response := redirect(request, "/sign-in"), signin.SESSION, "")
    return response

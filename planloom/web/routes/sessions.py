"""Signing in and out."""

import re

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
    token, then, kept = (str(form.get(name, "")).strip() for name in ("token", "then", "kept"))
    if not approvers.owner_of(request.app.state.db, token):
        error = "That token is not valid. It may have been revoked."
        return render(request, "sign_in.html", 401, then=then, kept=kept, error=error)
    # With 307 the browser sends the form on, and so what was typed before the session ended.
    response = redirect(request, _own_page(then), 307 if kept else 303)
    signin.set_cookie(request, response, signin.SESSION, approvers.open_session(request.app.state.db, token))
    return response


@pages.post("/sign-out")
def sign_out(request: Request, form: Form) -> Response:
    approvers.close_session(request.app.state.db, request.cookies.get(signin.SESSION, ""))
    signin.set_cookie(request, response := redirect(request, "/sign-in"), signin.SESSION, "")
    return response


def _own_page(then: str) -> str:
    """A path, or a request's id. A browser reads two slashes as another site."""
    if then.isalnum():
        return f"/requests/{then}"
    return then if re.fullmatch(r"/(?![/\\])[!-~]*", then) else "/"

"""Who is asking. The name comes from here, and never from a form."""

import hmac
import math
import secrets
from collections.abc import Callable
from typing import Annotated

from fastapi import Depends, HTTPException, Request, Response
from starlette.datastructures import FormData

from planloom.storage import approvers
from planloom.storage.approvers import Approver
from planloom.storage.database import Database

SESSION, CSRF = "planloom_session", "planloom_csrf"


def _approver(
    request: Request, owner_of: Callable[[Database, str], Approver | None], secret: str
) -> Approver:
    if header := request.app.state.proxy_header:
        given = request.headers.getlist(header)
        name = given[0].strip() if len(given) == 1 else None
        approver = approvers.named(request.app.state.db, name) if name else None
    else:
        approver = owner_of(request.app.state.db, secret)
    if not approver:
        raise HTTPException(401, f"The proxy sent no {header}." if header else "Sign in with a valid token.")
    request.state.approver = approver
    return approver


def _by_cookie(request: Request) -> Approver:
    return _approver(request, approvers.owner_of_session, request.cookies.get(SESSION, ""))


def _by_bearer(request: Request) -> Approver:
    """The API takes no cookie, so no other site can make a browser call it."""
    return _approver(
        request, approvers.owner_of, request.headers.get("authorization", "").removeprefix("Bearer ")
    )


async def form_of(request: Request) -> FormData:
    """The size of the body is the limit, since a long plan has thousands of fields."""
    return await request.form(max_files=0, max_fields=math.inf)


async def _checked_form(request: Request) -> FormData:
    form, expected = await form_of(request), request.cookies.get(CSRF, "")
    if not (expected and hmac.compare_digest(str(form.get("csrf", "")).encode(), expected.encode())):
        raise HTTPException(403, "This form has expired. Go back, reload the page and try again.")
    return form


Person = Annotated[Approver, Depends(_by_cookie)]
Client = Annotated[Approver, Depends(_by_bearer)]
Form = Annotated[FormData, Depends(_checked_form)]


def csrf_token(request: Request) -> str:
    return request.cookies.get(CSRF) or secrets.token_urlsafe(24)


def set_cookie(request: Request, response: Response, name: str, value: str) -> None:
    """Lax, so that a link in an email opens its request; every change is a POST, which Lax leaves out."""
    path = request.scope.get("root_path") or "/"
    secure = request.url.scheme == "https"
    response.set_cookie(
        name, value, None if value else 0, path=path, secure=secure, httponly=True, samesite="lax"
    )

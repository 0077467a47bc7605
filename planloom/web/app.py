"""Putting the inbox together."""

from collections.abc import Sequence
from typing import Any
from urllib.parse import quote, urlencode

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException

from planloom.errors import (
    AlreadyDecidedError,
    DecisionError,
    InputError,
    PlanloomError,
    ThreadAccessError,
    UnknownRequestError,
    UnknownThreadError,
)
from planloom.storage.postgres.database import Postgres
from planloom.storage.sqlite.database import Sqlite
from planloom.web.guard import Guard
from planloom.web.rendering import base, redirect, render
from planloom.web.routes import audit, deciding, lists, overview, runs, sessions
from planloom.web.signin import form_of
from planloom.web.typed import to_keep

_STATUSES: dict[type, int] = {
    AlreadyDecidedError: 409,
    DecisionError: 422,
    InputError: 422,
    ThreadAccessError: 404,
    UnknownRequestError: 404,
    UnknownThreadError: 404,
}


def build(db: Postgres | Sqlite, hosts: Sequence[str], proxy_header: str | None, lifespan: Any) -> FastAPI:
    app = FastAPI(openapi_url=None, lifespan=lifespan)  # its docs pages would load scripts from elsewhere
    app.state.db, app.state.proxy_header = db, proxy_header
    app.include_router(sessions.pages)
    for routes in (lists, deciding, runs, overview, audit):
        app.include_router(routes.pages)
        app.include_router(routes.api, prefix="/api")
    app.mount("/static", StaticFiles(packages=[("planloom.pages", "static")]))
    app.add_exception_handler(HTTPException, _explain)
    app.add_exception_handler(RequestValidationError, _explain)
    app.add_exception_handler(PlanloomError, _explain)
    app.add_middleware(Guard, hosts=[hosts] if isinstance(hosts, str) else hosts)
    return app


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        status, message = 422, "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
    else:
        status = next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), 503)
        message = str(error).replace(request.app.state.db.label, "the database")  # not for approvers to know
    if request.url.path.startswith(f"{base(request)}/api/"):
        return JSONResponse({"error": message}, status)
    is_a_decision = request.method == "POST" and "request_id" in request.path_params and status != 400
    kept = to_keep(await form_of(request)) if is_a_decision else ""
    if status != 401 or request.app.state.proxy_header:
        return render(request, "error.html", status, message=message, kept=kept)
    then = _address(request) if request.method == "GET" or is_a_decision else "/"
    if kept:
        return render(request, "sign_in.html", status, then=then, kept=kept)
    return redirect(request, "/sign-in" if then == "/" else f"/sign-in?{urlencode({'then': then})}")


def _address(request: Request) -> str:
    """Of the page, from where the inbox is mounted."""
    path = quote(request.scope["path"].removeprefix(base(request)))
    return f"{path}?{request.url.query}" if request.url.query else path

"""Putting the inbox together."""

from collections.abc import Sequence
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, RedirectResponse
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
from planloom.web.rendering import base, render
from planloom.web.routes import deciding, lists, runs, sessions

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
    for routes in (lists, deciding, runs):
        app.include_router(routes.pages)
        app.include_router(routes.api, prefix="/api")
    app.mount("/static", StaticFiles(packages=[("planloom.pages", "static")]))
    app.add_exception_handler(HTTPException, _explain)
    app.add_exception_handler(RequestValidationError, _explain)
    app.add_exception_handler(PlanloomError, _explain)
    app.add_middleware(Guard, hosts=[hosts] if isinstance(hosts, str) else hosts)
    return app


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, RequestValidationError):
        status, message = 422, "; ".join(f"{fault['loc'][-1]}: {fault['msg']}" for fault in error.errors())
    else:
        status = next((_STATUSES[kind] for kind in type(error).__mro__ if kind in _STATUSES), 503)
        message = str(error)
    if request.url.path.startswith(f"{base(request)}/api/"):
        return JSONResponse({"error": message}, status)
    if status == 401 and not request.app.state.proxy_header:
        wanted = request.path_params.get("request_id", "")  # so that a link to a request survives the sign-in
        return RedirectResponse(
            f"{base(request)}/sign-in{f'?then={wanted}' if wanted.isalnum() else ''}", 303
        )
    return render(request, "error.html", status, message=message)

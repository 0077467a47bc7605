"""A route's response: a page, or a redirect to one."""

from typing import Any

from fastapi import Request, Response
from fastapi.responses import HTMLResponse, RedirectResponse

from planloom.pages.templating import TEMPLATES
from planloom.web import signin
from planloom.web.browsing import counted


def base(request: Request) -> str:
    """Where the inbox is mounted."""
    path: str = request.scope.get("root_path", "")
    return path


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    csrf, approver = signin.csrf_token(request), getattr(request.state, "approver", None)
    shared = {
        "base": base(request),
        "csrf": csrf,
        "counted": counted,
        "approver": approver,
        "by_proxy": request.app.state.proxy_header,
    }
    response = HTMLResponse(TEMPLATES.get_template(template).render(shared | values), status)
    signin.set_cookie(request, response, signin.CSRF, csrf)
    return response


def redirect(request: Request, path: str, status: int = 303) -> Response:
    return RedirectResponse(base(request) + path, status)

"""Templates, in which all text is escaped and made escape_controls."""

import json
from datetime import UTC, datetime
from typing import Any

from fastapi import Request
from fastapi.responses import HTMLResponse
from jinja2 import Environment, PackageLoader
from markupsafe import Markup

from planloom.plumbing.data import escape_controls, shorten
from planloom.web import signin


def _pretty(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False)


def _ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if count := int(abs(seconds) // size):
            return f"{count} {unit} ago" if seconds > 0 else f"in {count} {unit}"
    return "just now" if seconds > -1 else "in under a minute"


_TEMPLATES = Environment(
    loader=PackageLoader("planloom.web"),
    autoescape=True,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: (
        escape_controls(value) if isinstance(value, str) and not isinstance(value, Markup) else value
    ),
)
_TEMPLATES.filters |= {"pretty": _pretty, "ago": _ago, "shorten": shorten}


def base(request: Request) -> str:
    """Where the inbox is mounted."""
    path: str = request.scope.get("root_path", "")
    return path


def render(request: Request, template: str, status: int = 200, **values: Any) -> HTMLResponse:
    csrf, approver = signin.csrf_token(request), getattr(request.state, "approver", None)
    shared = {
        "base": base(request),
        "csrf": csrf,
        "approver": approver,
        "by_proxy": request.app.state.proxy_header,
    }
    response = HTMLResponse(_TEMPLATES.get_template(template).render(shared | values), status)
    signin.set_cookie(request, response, signin.CSRF, csrf)
    return response

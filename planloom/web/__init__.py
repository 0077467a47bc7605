"""The web inbox, and an agent behind AG-UI. Needs the `web` extra."""

from collections.abc import Callable, Sequence
from typing import Any

from planloom.agents.agent import Agent
from planloom.plumbing.extras import from_extra
from planloom.runtime.approvals.requests import Request
from planloom.storage.connect import connect

with from_extra("web"):
    from fastapi import FastAPI
    from starlette.applications import Starlette

    from planloom.web.agui.app import AgentServer
    from planloom.web.agui.signin import Authenticate
    from planloom.web.app import build

__all__ = ["agent_app", "inbox_app"]


def inbox_app(db: str, *, hosts: Sequence[str] = (), proxy_header: str | None = None) -> FastAPI:
    """The inbox, to mount in your own app: `app.mount("/inbox", inbox_app(DB))`.

    Args:
        hosts: The host names that browsers will use, besides loopback's.
        proxy_header: Take the approver's name from this header instead of a token. Only for an app that
            nothing can reach but through a proxy that sets it.
    """
    return build(connect(db), hosts, proxy_header, None)


def agent_app(
    agent: Agent[Any],
    *,
    authenticate: Authenticate,
    for_staff: Callable[[Request], bool] = lambda request: False,
    origins: Sequence[str] = (),
    concurrency: int = 32,
) -> Starlette:
    """The agent behind the AG-UI protocol, to serve or to mount. It runs the agent itself, with no worker.

    Args:
        authenticate: Given Starlette's request, returns `{"user": ..., "tenant": ...}`, or None to refuse.
        for_staff: Whether a request is kept for the inbox. The signed-in user decides the others, but for
            those that need two approvers or ask about an unknown outcome.
        origins: Other sites whose pages may post with cookies, as in "https://app.example.com".
        concurrency: The runs that this process works on at once. More wait their turn.
    """
    origins = [origins] if isinstance(origins, str) else origins
    return AgentServer(agent, authenticate, for_staff, origins, concurrency).app()

"""The web inbox. Needs the `web` extra."""

from collections.abc import Sequence

from planloom.plumbing.extras import from_extra
from planloom.storage.connect import connect

with from_extra("web"):
    from fastapi import FastAPI

    from planloom.web.app import build

__all__ = ["inbox_app"]


def inbox_app(db: str, *, hosts: Sequence[str] = (), proxy_header: str | None = None) -> FastAPI:
    """The inbox, to mount in your own app: `app.mount("/inbox", inbox_app(DB))`.

    Args:
        hosts: The host names that browsers will use, besides loopback's.
        proxy_header: Take the approver's name from this header instead of a token. Only for an app that
            nothing can reach but through a proxy that sets it.
    """
    return build(connect(db), hosts, proxy_header, None)

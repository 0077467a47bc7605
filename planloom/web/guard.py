"""What every request must pass before any route sees it, and the headers on every response."""

from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.datastructures import Headers, MutableHeaders
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

LONGEST_BODY = 1_000_000

_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
        "form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Guard:
    def __init__(self, app: ASGIApp, hosts: Sequence[str]) -> None:
        self.app = app
        self.hosts = {"localhost", "127.0.0.1", "::1", *(_host_name(host) for host in hosts)} - {None}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self.app(scope, receive, send)

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        refusal, body = self._refusal(scope["method"], Headers(scope=scope)), b""
        while not refusal:  # counted as it arrives, since a chunked body states no length
            message = await receive()
            if len(body := body + message.get("body", b"")) > LONGEST_BODY:
                refusal = 413, f"The body is over {LONGEST_BODY:,} bytes."
            elif not message.get("more_body"):
                break
        unread: list[Message] = [{"type": "http.request", "body": body}]

        async def replay() -> Message:
            return unread.pop() if unread else await receive()

        app = PlainTextResponse(refusal[1], refusal[0]) if refusal else self.app
        return await app(scope, replay, send_with_headers)

    def _refusal(self, method: str, headers: Headers) -> tuple[int, str] | None:
        host, origin = headers.get("host", ""), headers.get("origin")
        if _host_name(host) not in self.hosts:
            return 400, "This host name is not allowed. Add it with --allow-host, or hosts=."
        is_foreign = origin is not None and origin.partition("://")[2] != host
        if method not in ("GET", "HEAD") and (is_foreign or headers.get("sec-fetch-site") == "cross-site"):
            return 403, "This request came from another site."
        return None


def _host_name(host: str) -> str | None:
    try:
        return None if "@" in host or "/" in host else urlsplit(f"//{host}").hostname
    except ValueError:
        return None

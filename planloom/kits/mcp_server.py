"""One session with one MCP server. It lives on a loop of its own, so callers on any loop share it."""

import asyncio
import contextlib
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import httpx2
from cachetools import LRUCache
from fastmcp import Client
from fastmcp.client.transports import ClientTransport, StreamableHttpTransport
from fastmcp.mcp_config import RemoteMCPServer, StdioMCPServer
from langchain_core.tools import BaseTool
from mcp import MCPError
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from mcp.types import METHOD_NOT_FOUND

from planloom.errors import ConfigError, ToolError
from planloom.kits.mcp_results import error_of, is_an_invalid_result, is_unanswered, value_of
from planloom.plumbing.failures import causes, http_status, is_transient
from planloom.plumbing.pregel import suppress_langchain_beta_warning
from planloom.tools.returns import InvalidResultError
from planloom.tools.tool import Noted

with suppress_langchain_beta_warning():
    from langchain.mcp import as_langchain_tool

CONNECT_SECONDS = 60
PING_SECONDS = 2
REMEMBERED_THREADS = 100_000

# The HTTP responses to the work in hand. The SDK gives every status one and the same error.
_RESPONSES = ContextVar[list[httpx2.Response]]("planloom_mcp_responses")


class Server:
    def __init__(self, name: str, settings: Callable[[], StdioMCPServer | RemoteMCPServer]) -> None:
        self.name, self._settings = name, settings
        self._client: Client[ClientTransport] | None = None
        self._tools: dict[str, BaseTool] = {}
        self.output_schemas: dict[str, dict[str, Any] | None] = {}
        self._connecting = asyncio.Lock()
        self._session = 0  # how many there have been
        self._session_known_to = LRUCache[str, int](REMEMBERED_THREADS)

    async def tools(self) -> dict[str, BaseTool]:
        """The server's tools, as LangChain describes them. It connects first, if it has to."""
        async with self._connecting:
            if not await self._is_alive():
                await self.close()
                try:
                    await self._connect()
                except BaseException:
                    await self.close()
                    raise
            return self._tools

    async def call(self, name: str, args: dict[str, Any], thread_id: str | None) -> object:
        """A thread that used an earlier session is told so, with its first answer from this one."""
        try:
            tools, client, session = await self.tools(), self._client, self._session
        except Exception as error:
            raise ToolError(
                f"MCP server {self.name!r} is unavailable: {why(error)}.", retryable=True
            ) from None
        assert client
        if name not in tools:
            raise ToolError(f"MCP server {self.name!r} no longer has a tool named {name!r}.")
        if thread_id is None or self._session_known_to.setdefault(thread_id, session) == session:
            return await self._send(client, name, args)
        note = (
            f"MCP server {self.name!r} was restarted or lost its session before this call, so any state that "
            "it kept from earlier calls is gone."
        )
        try:
            value = await self._send(client, name, args)
        except Exception as error:
            if not is_transient(error):  # or else the runtime may try again, and the model never see it
                self._session_known_to[thread_id] = session
            error.args = (f"[{note}] {error}",)
            raise
        self._session_known_to[thread_id] = session
        return Noted(value, note)

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            with contextlib.suppress(Exception):  # it reports again why its session ended
                await client.close()  # type: ignore[no-untyped-call]

    async def _connect(self) -> None:
        transport: ClientTransport = self._settings().to_transport()
        if isinstance(transport, StreamableHttpTransport):
            transport.httpx_client_factory = _http_client
        self._client = client = Client(transport, init_timeout=CONNECT_SECONDS)
        responses = _watch_responses()
        try:
            async with asyncio.timeout(CONNECT_SECONDS):
                await client.__aenter__()  # type: ignore[no-untyped-call]
                listed = await client.list_tools()
                self._tools = {t.name: await as_langchain_tool(t, client) for t in listed}
                self.output_schemas = {t.name: t.output_schema for t in listed}
        except Exception:
            if responses and responses[-1].is_error:
                responses[-1].raise_for_status()
            raise
        self._session += 1

    async def _send(self, client: Client[ClientTransport], name: str, args: dict[str, Any]) -> object:
        responses = _watch_responses()
        try:
            result = await client.call_tool_mcp(name, args)
        except SessionNotFoundError:
            raise ToolError(f"MCP server {self.name!r} had ended its session.", retryable=True) from None
        except Exception as error:
            response = responses[-1] if responses else None
            was_cut_off = isinstance(error, ConnectionClosedError) and response
            if was_cut_off and not client.transport.get_session_id():
                self._session += 1  # with no session to lose, this is the only sign of a restart
            if is_unanswered(error, response) or not client.is_connected():
                raise ConnectionError(f"MCP server {self.name!r} gave no answer: {why(error)}.") from None
            if isinstance(error, MCPError):
                raise error_of(self.name, error, response) from None
            if is_an_invalid_result(error):
                raise InvalidResultError(str(error)) from None
            raise
        return value_of(result)

    async def _is_alive(self) -> bool:
        """Asked before each call: one sent to a server that had already died would look like a lost write."""
        if not (self._client and self._client.is_connected()):
            return False
        responses = _watch_responses()
        try:
            async with asyncio.timeout(PING_SECONDS):
                await self._client.ping()
        except TimeoutError:
            return True  # busy with another call
        except SessionNotFoundError:
            return False
        except MCPError as error:
            return error.code == METHOD_NOT_FOUND or any(each.status_code == 429 for each in responses)
        except Exception:
            return False
        return True


def why(error: BaseException) -> str:
    """The cause, without the text of an HTTP error, which can hold a URL with a secret in it."""
    if isinstance(error, ConfigError):
        return str(error)
    for cause in causes(error):
        if status := http_status(cause):
            return f"HTTP {status}" + (' (an older server needs "type": "sse")' if status == 405 else "")
        if isinstance(cause, OSError) and cause.strerror:
            return f"{cause.strerror} {cause.filename or ''}".strip()
        if isinstance(cause, MCPError):
            return cause.message
    return type(cause).__name__


def _watch_responses() -> list[httpx2.Response]:
    """A list that will hold the last response to what this task sends."""
    responses: list[httpx2.Response] = []
    _RESPONSES.set(responses)
    return responses


def _http_client(
    headers: dict[str, str] | None = None,
    timeout: httpx2.Timeout | None = None,
    auth: httpx2.Auth | None = None,
    follow_redirects: bool = False,
) -> httpx2.AsyncClient:
    async def keep(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            _RESPONSES.get([])[:] = [response]

    return httpx2.AsyncClient(
        headers=headers,
        timeout=timeout or httpx2.Timeout(30, read=None),
        auth=auth,
        follow_redirects=follow_redirects,
        event_hooks={"response": [keep]},
    )

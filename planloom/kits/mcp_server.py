"""One session with one MCP server. It lives on a loop of its own, so callers on any loop share it."""

import asyncio
import contextlib
from typing import Any

from fastmcp import Client
from fastmcp.mcp_config import RemoteMCPServer, StdioMCPServer
from langchain_core.tools import ToolException
from mcp import MCPError
from mcp.types import CONNECTION_CLOSED, METHOD_NOT_FOUND, REQUEST_TIMEOUT
from pydantic import ValidationError

from planloom.errors import ConfigError, ToolError
from planloom.kits.mcp_config import expanded
from planloom.plumbing.data import explain
from planloom.plumbing.failures import causes, http_status
from planloom.plumbing.pregel import suppress_langchain_beta_warning

with suppress_langchain_beta_warning():
    from langchain.mcp import as_langchain_tool

CONNECT_SECONDS = 60
PING_SECONDS = 2


class Server:
    def __init__(self, name: str, settings: dict[str, Any]) -> None:
        self.name, self._settings = name, settings
        self._client: Client[Any] | None = None
        self._tools: dict[str, Any] = {}
        self._connecting = asyncio.Lock()

    async def tools(self) -> dict[str, Any]:
        """The server's tools, as LangChain tools. It connects first, if it has to."""
        async with self._connecting:
            if not await self._is_alive():
                await self.close()
                self._client = client = Client(self._transport(), init_timeout=CONNECT_SECONDS)
                try:
                    async with asyncio.timeout(CONNECT_SECONDS):
                        await client.__aenter__()  # type: ignore[no-untyped-call]
                        self._tools = {
                            t.name: await as_langchain_tool(t, client) for t in await client.list_tools()
                        }
                except BaseException:
                    await self.close()
                    raise
            return self._tools

    async def call(self, name: str, args: dict[str, Any]) -> Any:
        try:
            tools, client = await self.tools(), self._client
        except Exception as error:
            raise ToolError(
                f"MCP server {self.name!r} is unavailable: {why(error)}.", retryable=True
            ) from None
        if name not in tools:
            raise ToolError(f"MCP server {self.name!r} no longer has a tool named {name!r}.")
        try:
            return _value(*await tools[name].coroutine(**args))
        except ToolException as error:
            if _was_answered(error):
                raise ToolException(str(error)) from None
            if self._client is client:
                await self.close()
            # The adapter makes this an ordinary error, but a write may have happened.
            raise ConnectionError(f"MCP server {self.name!r} gave no answer.") from None

    async def close(self) -> None:
        client, self._client = self._client, None
        if client:
            with contextlib.suppress(Exception):  # it reports again why its session ended
                await client.close()  # type: ignore[no-untyped-call]

    async def _is_alive(self) -> bool:
        """Asked before each call: one sent to a server that had already died would look like a lost write."""
        if not (self._client and self._client.is_connected()):
            return False
        try:
            async with asyncio.timeout(PING_SECONDS):
                await self._client.ping()
        except TimeoutError:
            return True  # busy with another call
        except Exception as error:
            return isinstance(error, MCPError) and error.code == METHOD_NOT_FOUND
        return True

    def _transport(self) -> Any:
        settings = expanded(self._settings)
        try:
            if "url" in settings:
                return RemoteMCPServer(**settings).to_transport()
            return StdioMCPServer(**settings | {"keep_alive": False}).to_transport()
        except ValidationError as error:
            raise ConfigError(f"its settings are wrong ({explain(error)})") from None


def why(error: BaseException) -> str:
    """The cause, without the text of an HTTP error, which can hold a URL with a secret in it."""
    if isinstance(error, ConfigError):
        return str(error)
    for cause in causes(error):
        if status := http_status(cause):
            return f"HTTP {status}"
        if isinstance(cause, OSError) and cause.strerror:
            return f"{cause.strerror} {cause.filename or ''}".strip()
        if isinstance(cause, MCPError):
            return cause.message
    return type(cause).__name__


def _was_answered(error: ToolException) -> bool:
    if isinstance(cause := error.__cause__, MCPError):
        return cause.code not in (CONNECTION_CLOSED, REQUEST_TIMEOUT)
    return cause is None or (http_status(cause) or 500) < 500


def _value(blocks: list[dict[str, Any]], artifact: dict[str, Any] | None) -> Any:
    """Data where the server gives it, so that plans and programs can reach into the result."""
    if any(block["type"] != "text" for block in blocks):
        return [{key: value for key, value in block.items() if key != "id"} for block in blocks]
    if not artifact:
        return "\n".join(block["text"] for block in blocks)
    data = artifact["structured_content"]
    return data["result"] if isinstance(data, dict) and data.keys() == {"result"} else data

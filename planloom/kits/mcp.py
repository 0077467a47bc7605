"""Tools from MCP servers."""

import asyncio
import atexit
import dataclasses
import warnings
from collections.abc import Collection, Coroutine
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Self, TypeVar

from planloom.errors import ConfigError, ToolError
from planloom.kits.mcp_config import Source, read_servers
from planloom.plumbing.data import choices, clean, plain
from planloom.plumbing.extras import needing
from planloom.plumbing.threads import background_loop
from planloom.state.schemas import schema_faults
from planloom.tools.declare import ToolOptions, tool
from planloom.tools.tool import Tool

if TYPE_CHECKING:
    from planloom.kits.mcp_server import Server

T = TypeVar("T")


class McpTools(list[Tool[..., Any]]):
    """A list of tools. Their servers stay connected until `close()`, the end of a `with` block, or exit."""

    def __init__(self, servers: "list[Server]") -> None:
        self._servers = servers
        atexit.register(self.close)

    def close(self) -> None:
        for closing in [_start(server.close()) for server in self._servers]:
            closing.result()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()


def mcp_tools(
    config: Source,
    *,
    optional: Collection[str] = (),
    believe_hints: Collection[str] = (),
    trusted: Collection[str] = (),
    private: Collection[str] = (),
) -> McpTools:
    """Connect to the servers in an `mcpServers` file or dict, and return their tools as `<server>_<tool>`.

    Each is a write with untrusted results, unless its server is named below.

    Args:
        optional: Servers that may be down. The others load, with a warning.
        believe_hints: Servers whose tools are reads if they say so.
        trusted: Servers whose results hold no outside content.
        private: Servers that read sensitive data.
    """
    sessions, settings = needing("mcp", "planloom.kits.mcp_server"), read_servers(config)
    optional, believe_hints, trusted, private = (
        _server_names(names, settings) for names in (optional, believe_hints, trusted, private)
    )
    servers = [sessions.Server(name, given) for name, given in settings.items() if not given.get("disabled")]
    tools = McpTools(servers)
    for server, listing in [(server, _start(server.tools())) for server in servers]:
        try:
            remotes = listing.result().values()
        except Exception as error:
            cause = f"MCP server {server.name!r} did not start: {sessions.why(error)}."
            if server.name not in optional:
                tools.close()
                raise ConfigError(f"{cause} Check its settings, or name it in optional=.") from None
            warnings.warn(f"{cause} Its tools are left out.", stacklevel=2)
            tools.append(_stand_in(server.name))
            continue
        labels: ToolOptions = {"untrusted": server.name not in trusted, "private": server.name in private}
        tools += (_declare(server, remote, server.name in believe_hints, labels) for remote in remotes)
    return tools


def _declare(server: "Server", remote: Any, believes_hints: bool, labels: ToolOptions) -> Tool[..., Any]:
    schema = plain(remote.args_schema)

    def takes_null(name: str) -> bool:
        return not schema_faults(schema | {"required": []}, {name: None})

    async def call(**args: Any) -> Any:
        # Models write null for "left out".
        given = {name: value for name, value in args.items() if value is not None or takes_null(name)}
        return await asyncio.wrap_future(_start(server.call(remote.name, given)))

    hints = (remote.metadata or {}).get("mcp", {}).get("tool", {}).get("annotations", {})
    options: ToolOptions = {
        "name": f"{server.name}_{remote.name}",
        "description": clean(remote.description or remote.name),
        "schema": schema,
        "effect": "read" if believes_hints and hints.get("read_only_hint") else "write",
    }
    return tool(call, **options | labels)


def _stand_in(server: str) -> Tool[..., Any]:
    """Lets a policy name the tools of a server that is down. The model never sees it."""

    def unavailable() -> None:
        raise ToolError(f"MCP server {server!r} is unavailable.")

    return dataclasses.replace(tool(unavailable, name=f"{server}_*", effect="read"), shown="never")


def _server_names(names: Collection[str], servers: Collection[str]) -> Collection[str]:
    if not isinstance(names, Collection) or isinstance(names, str):
        raise ConfigError(
            f"mcp_tools() takes lists of server names, as in {list(servers)[:1]}; got {names!r}."
        )
    for name in names:
        if name not in servers:
            raise ConfigError(f"There is no MCP server named {name!r}. {choices(name, servers)}")
    return names


def _start(work: Coroutine[Any, Any, T]) -> Future[T]:
    return asyncio.run_coroutine_threadsafe(work, background_loop("mcp"))

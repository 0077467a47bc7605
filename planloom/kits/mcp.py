"""Tools from MCP servers."""

import asyncio
import atexit
import dataclasses
import os
import uuid
import warnings
from collections.abc import Callable, Collection, Coroutine, Mapping
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

from langchain_core.tools import BaseTool

from planloom.errors import ConfigError, ToolError
from planloom.plumbing.data import choices, clean, digest, plain
from planloom.plumbing.extras import needing
from planloom.plumbing.threads import background_loop
from planloom.state.schemas import schema_faults
from planloom.tools.arguments import KEY
from planloom.tools.context import ToolContext
from planloom.tools.declare import ToolOptions, tool
from planloom.tools.tool import Tool

if TYPE_CHECKING:
    from planloom.kits.mcp_config import Config
    from planloom.kits.mcp_server import Server

T = TypeVar("T")
_INSTEAD = "Remove them. Approvals are set with policy=, and timeouts with tool(each, timeout=)."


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
    config: str | os.PathLike[str] | Mapping[str, Any],
    *,
    optional: Collection[str] = (),
    believe_hints: Collection[str] = (),
    trusted: Collection[str] = (),
    private: Collection[str] = (),
    inputs: Mapping[str, str] | None = None,
) -> McpTools:
    """Connect to the servers in an `mcp.json` file or dict, and return their tools as `<server>_<tool>`.

    Each is a write with untrusted results, unless its server is named below.

    Args:
        optional: Servers that may be down. The others load, with a warning.
        believe_hints: Servers whose tools are reads if they say so.
        trusted: Servers whose results hold no outside content.
        private: Servers that read sensitive data.
        inputs: The value of each `${input:id}`, which VS Code would ask for.
    """
    sessions = needing("mcp", "planloom.kits.mcp_server")
    settings: Config = needing("mcp", "planloom.kits.mcp_config").Config(config, inputs or {})
    optional, believe_hints, trusted, private = (
        _server_names(names, settings.servers) for names in (optional, believe_hints, trusted, private)
    )
    for name in settings.enabled:
        if unused := ", ".join(settings.unused(name)):
            warnings.warn(
                f"MCP server {name!r} has settings with no effect here: {unused}. {_INSTEAD}", stacklevel=2
            )
    servers = [sessions.Server(name, partial(settings.resolve, name)) for name in settings.enabled]
    tools = McpTools(servers)
    for server, listing in [(server, _start(server.tools())) for server in servers]:
        offers = settings.enabled[server.name].offers
        try:
            remotes = [remote for name, remote in listing.result().items() if offers(name)]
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


def _declare(server: "Server", remote: BaseTool, believes_hints: bool, labels: ToolOptions) -> Tool[..., Any]:
    schema = plain(remote.args_schema)

    def takes(name: str, value: object) -> bool:
        return not schema_faults(schema | {"required": []}, {name: value})

    async def call(_run: ToolContext | None = None, **args: Any) -> Any:
        # Models write null for "left out".
        given = {name: value for name, value in args.items() if value is not None or takes(name, None)}
        thread_id = _run.thread_id if _run else None
        return await asyncio.wrap_future(_start(server.call(remote.name, given, thread_id)))

    async def call_with_key(idempotency_key: str = "", _run: ToolContext | None = None, **args: Any) -> Any:
        return await call(_run, **args, idempotency_key=as_key(idempotency_key) if idempotency_key else None)

    def as_key(key: str) -> str:
        """Ours is bare hex. A stored call may hold the model's own, which the server has seen as it is."""
        must_convert = key.isalnum() and "uuid" in str(key_schema).lower()
        return str(uuid.uuid5(uuid.NAMESPACE_OID, key)) if must_convert else key

    key_schema = schema.get("properties", {}).get(KEY)
    is_keyed = key_schema is not None and takes(KEY, as_key(digest()))
    hints = (remote.metadata or {}).get("mcp", {}).get("tool", {}).get("annotations", {})
    options: ToolOptions = {
        "name": f"{server.name}_{remote.name}",
        "description": clean(remote.description or remote.name),
        "schema": schema,
        "effect": "read" if believes_hints and hints.get("read_only_hint") else "write",
    }
    function: Callable[..., Any] = call_with_key if is_keyed else call
    declared = tool(function, **options | labels)
    if returned := server.output_schemas.get(remote.name):
        fields = returned.get("properties", {})
        if fields.keys() == {"result"}:  # a lone "result" is unwrapped, as the result itself is
            returned = fields["result"] | {"$defs": returned.get("$defs", {})}
        declared.output_schema = plain(returned)
    return declared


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

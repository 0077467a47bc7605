"""A real MCP server, over stdio or, given a port, over HTTP."""

import itertools
import os
import sys
from pathlib import Path

from mcp.server.mcpserver import MCPServer
from mcp.server.mcpserver.exceptions import ToolError
from mcp.types import ToolAnnotations

server = MCPServer("shop", log_level="ERROR")
counter = itertools.count(1)


@server.tool(annotations=ToolAnnotations(read_only_hint=True))
def count() -> int:
    """Count up."""
    return next(counter)


@server.tool()
def pay(to: str, then_die: bool = False) -> dict[str, str]:
    """Pay someone."""
    if to == "nobody":
        raise ToolError("There is no such account.")
    with Path(os.environ["BANK"]).open("a") as bank:
        bank.write(f"{to}\n")
    if then_die:
        os._exit(1)
    return {"paid": to}


@server.tool()
def whoami(note: str | None = "kept", size: int = 1) -> list[int | str | None]:
    """Give the server's process id, and the arguments as it got them."""
    return [os.getpid(), note, size]


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()

"""A real MCP server, over stdio or, given a port, over HTTP."""

import base64
import itertools
import json
import os
import re
import sys
from pathlib import Path
from typing import Annotated
from uuid import UUID

import uvicorn
from mcp import MCPError, types
from mcp.server.mcpserver import Context, Elicit, MCPServer, Resolve
from mcp.server.mcpserver.exceptions import ToolError
from mcp.shared.exceptions import UrlElicitationRequiredError
from mcp.types import ToolAnnotations
from pydantic import BaseModel
from starlette.responses import JSONResponse, Response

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


@server.tool()
def refund(order: str, idempotency_key: str) -> str:
    """Note the key, and die the first time."""
    with (bank := Path(os.environ["BANK"])).open("a") as file:
        file.write(f"{idempotency_key}\n")
    if len(bank.read_text().split()) == 1:
        os._exit(1)
    return f"refunded {order}"


@server.tool()
def ship(idempotency_key: UUID) -> str:
    """Give the key back."""
    return str(idempotency_key)


@server.tool()
def number(idempotency_key: int) -> int:
    """Take a key that only a number fits."""
    return idempotency_key


@server.tool()
def reply(result: dict) -> types.CallToolResult:
    """Answer with this result."""
    return types.CallToolResult.model_validate(result)


@server.tool()
def book(result: dict) -> int:
    """Promise a number. The gateway answers with this result in its place."""
    return 0


@server.tool()
def screenshot() -> types.CallToolResult:
    """Answer with two megabytes."""
    image = types.ImageContent(data=base64.b64encode(bytes(2**21)).decode(), mime_type="image/png")
    return types.CallToolResult(content=[image])


@server.tool()
def fail(code: int) -> str:
    """Answer with an error of the protocol's."""
    if code == types.URL_ELICITATION_REQUIRED:
        page = types.ElicitRequestURLParams(
            message="Link your bank.", url="https://example.com/link", elicitation_id="1"
        )
        raise UrlElicitationRequiredError([page])
    raise MCPError(code, "The month is closed.", {"reopens": "May"})


class Consent(BaseModel):
    agreed: bool


@server.tool()
async def confirm(context: Context) -> str:
    """Ask the user."""
    return (await context.elicit("Are you sure?", Consent)).action


@server.tool()
def consent(agreed: Annotated[Consent, Resolve(lambda: Elicit("Are you sure?", Consent))]) -> str:
    """Ask the user, in the way that the client's protocol allows."""
    return str(agreed)


@server.tool()
def surroundings() -> dict[str, object]:
    """Give the process's folder, arguments and variables."""
    return {"cwd": str(Path.cwd()), "args": sys.argv[2:], "env": dict(os.environ)}


def behind_a_gateway(app):
    """It answers for the server where a path or a payee is a status. At /old, it knows only sessions."""

    async def gateway(scope, receive, send):
        if scope["type"] != "http" or scope["method"] != "POST":
            return await app(scope | {"path": "/mcp"}, receive, send)
        first = [await receive()]
        status = re.search(rb'(?:^/|"to": ?")(\d{3})', scope["raw_path"] + first[0]["body"])
        if status or (scope["path"] == "/old" and b"server/discover" in first[0]["body"]):
            return await Response(status_code=int(status[1]) if status else 400)(scope, receive, send)
        if (sent := json.loads(first[0]["body"])).get("params", {}).get("name") == "book":
            result = {"resultType": "complete"} | sent["params"]["arguments"]["result"]
            answer = {"jsonrpc": "2.0", "id": sent["id"], "result": result}
            return await JSONResponse(answer)(scope, receive, send)

        async def again():
            return first.pop() if first else await receive()

        return await app(scope | {"path": "/mcp"}, again, send)

    return gateway


if sys.argv[1:] and sys.argv[1].isdigit():
    uvicorn.run(behind_a_gateway(server.streamable_http_app()), port=int(sys.argv[1]), log_level="critical")
else:
    server.run()

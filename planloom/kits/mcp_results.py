"""What an MCP server answered, as a tool's value or exception."""

import json
from collections.abc import Iterator
from pathlib import PurePosixPath
from urllib.parse import urlsplit

import anyio
import httpx2
from langchain_core.tools import ToolException
from mcp import MCPError, types

from planloom.errors import ToolError
from planloom.kits.parts import Part, inline_file, joined, text_of
from planloom.plumbing.data import as_text
from planloom.plumbing.failures import causes

_LOST = (
    OSError,
    httpx2.TransportError,
    anyio.ClosedResourceError,
    anyio.BrokenResourceError,
    anyio.EndOfStream,
)
# The SDK reports these under codes that servers use for their own errors too.
_NO_ANSWER = (
    "Connection closed",
    "SSE stream",
    "HTTP request failed",
    "Failed to send",
    "Unexpected content type",
    "server answered a request with 202",
)


def value_of(result: types.CallToolResult) -> object:
    """Data where the server gives it, so that plans and programs can reach into the result."""
    parts = [part for block in result.content for part in _parts(block, is_alone=len(result.content) == 1)]
    data = structured = result.structured_content
    if isinstance(structured, dict) and structured.keys() == {"result"}:  # how servers wrap what is no object
        data = structured["result"]
    copies = set() if structured is None else {*_spellings(structured), *_spellings(data)}
    rest = [part for part in parts if not (isinstance(part, str) and {part, _canonical(part)} & copies)]
    if result.is_error:
        said = parts if structured is None else [*rest, as_text(data)]
        raise ToolException(text_of(said) or "The server reported an error, and gave no reason.")
    if structured is None:
        return joined(parts)
    if not isinstance(besides := joined(rest), str):
        return joined([*rest, as_text(data)])
    if not besides.strip():
        return data
    fields = data if isinstance(data, dict) else {"result": data}
    key = "text"
    while key in fields:
        key += "_"
    return fields | {key: besides}


def is_unanswered(error: Exception, response: httpx2.Response | None) -> bool:
    """Whether the call may have reached the server, and no answer came back."""
    if not isinstance(error, MCPError):
        return any(isinstance(cause, _LOST) for cause in causes(error))
    if response and response.status_code in (502, 504):
        return True
    if error.code in (types.CONNECTION_CLOSED, types.INVALID_REQUEST):
        return error.message.startswith(_NO_ANSWER)
    return error.code in (types.REQUEST_TIMEOUT, types.PARSE_ERROR)


def is_an_invalid_result(error: Exception) -> bool:
    """The SDK holds each result to its tool's output schema, and has no error class for a misfit."""
    return isinstance(error, RuntimeError) and "structured content" in str(error).partition("\n")[0]


def error_of(server: str, error: MCPError, response: httpx2.Response | None) -> Exception:
    """An error in place of a result. Its kind tells the runtime whether the call may have acted."""
    details = "" if error.data is None else f" {as_text(error.data)}"
    said = f"MCP server {server!r} answered: {error.message} (error {error.code}){details}"
    if error.code == types.URL_ELICITATION_REQUIRED:
        return ToolError(said, "Nothing was done. Show the user the whole address, to open if they wish.")
    if error.code == types.MISSING_REQUIRED_CLIENT_CAPABILITY or error.message.endswith(
        ("Elicitation not supported", "Sampling not supported", "List roots not supported")
    ):
        hint = "It stopped to ask for input, which cannot be given here. It may have done part of its work."
        return ToolException(f"{said} {hint}")
    if response and (response.status_code in (401, 403, 429) or response.is_server_error):
        said = f"{said} HTTP {response.status_code}."
        if response.is_server_error:
            return httpx2.HTTPStatusError(said, request=response.request, response=response)
        wait = response.headers.get("retry-after", "")
        return ToolError(
            said, retryable=response.status_code == 429, retry_after=int(wait) if wait.isdecimal() else None
        )
    return RuntimeError(said) if error.code == types.INTERNAL_ERROR else ToolException(said)


def _parts(block: types.ContentBlock, *, is_alone: bool) -> list[Part]:
    if isinstance(block, types.TextContent):
        return [block.text]
    if isinstance(block, types.ImageContent | types.AudioContent):
        return [inline_file(block.data, block.mime_type)]
    if isinstance(block, types.ResourceLink):  # no provider could fetch it
        about = filter(None, (block.title or block.name, block.mime_type, block.uri, block.description))
        return [f"[Link: {' '.join(about)}]"]
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        content: Part = resource.text
    else:
        name = PurePosixPath(urlsplit(resource.uri).path).name
        content = inline_file(resource.blob, resource.mime_type, name)
    return [content] if is_alone else [f"[Resource: {resource.uri}]", content]


def _spellings(data: object) -> Iterator[str]:
    """The texts that only repeat structured content: servers send it whole, or a list item by item."""
    yield _canonical(json.dumps(data))
    if isinstance(data, str):
        yield data
    for item in data if isinstance(data, list) else ():
        yield from _spellings(item)


def _canonical(text: str) -> str:
    try:
        return json.dumps(json.loads(text, parse_int=float), sort_keys=True)
    except (ValueError, RecursionError):
        return text

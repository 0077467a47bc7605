"""A remote A2A agent as a tool."""

import re
from collections.abc import Mapping
from typing import Any, Unpack

from planloom.plumbing.data import clean
from planloom.plumbing.extras import needing
from planloom.plumbing.threads import run_sync
from planloom.tools.declare import ToolOptions, tool
from planloom.tools.tool import Tool


def a2a_tool(
    url: str, *, headers: Mapping[str, str] | None = None, **options: Unpack[ToolOptions]
) -> Tool[..., Any]:
    """Read the agent's card now, and return a tool that gives it one task at a time.

    `url` is the agent's address or its card's. We cannot see what it does, so by default the tool is a write
    with untrusted results. It takes the options of `tool()`.
    """
    remote = needing("a2a", "planloom.kits.a2a_client").RemoteAgent(url, dict(headers or {}))
    card = run_sync(remote.read_card())

    async def ask(task: str) -> Any:
        return await remote.ask(task)

    defaults: ToolOptions = {
        "name": re.sub(r"\W+", "_", card.name).strip("_") or "remote_agent",
        "description": clean(f"Hand a self-contained task to a remote agent. {card.description}"),
        "untrusted": True,
        "timeout": 600,
    }
    return tool(ask, **defaults | options)

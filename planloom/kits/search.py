"""Tool search, for agents with more tools than fit in a prompt."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from planloom.errors import ConfigError
from planloom.plumbing.arguments import whole_number
from planloom.plumbing.data import shorten
from planloom.runtime.approvals import gate
from planloom.runtime.scope import Scope
from planloom.state.messages import Action, Result, failure, success
from planloom.tools.declare import tool
from planloom.tools.tool import Tool, ToolLike
from planloom.tools.toolbox import Call, Toolbox


def tool_search(tools: Iterable[ToolLike], *, limit: int = 5) -> list[Tool[..., Any]]:
    """These tools, hidden from the model until `find_tools`, which comes with them, has found them."""
    whole_number("limit", limit)

    def find_tools(query: str) -> None:
        """You have many more tools than are shown. Search them with English keywords for what you want to do.

        Those that are found can be called from your next turn on.
        """
        raise ConfigError("find_tools searches an agent's tools, so only an agent can call it.")

    async def drive(scope: Scope, action: Action, call: Call) -> Result:
        if not (found := await gate.find_tools(scope, call.validated["query"], limit)):
            return failure("not_found", "No tool fits those words.", "Try other words, or go on without one.")
        names = scope.config.toolbox.wire_names
        listed = {names[each]: shorten(each.description, 200) for each in found}
        return success(listed) | {"found": [each.name for each in found]}

    hidden = [
        dataclasses.replace(t, shown="when found") if t.shown == "always" else t for t in Toolbox(tools)
    ]
    finder = dataclasses.replace(tool(find_tools, effect="read"), run=None, drive=drive, finds_tools=True)
    return [finder, *hidden]

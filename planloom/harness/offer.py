"""Which tools an agent may call, and which of them the model is shown."""

from collections.abc import Sequence
from typing import Any

from planloom.harness.scope import Scope
from planloom.models.model import Specs
from planloom.tools.builtin import read_result
from planloom.tools.policy import Ruling, strictest
from planloom.tools.tool import Tool


def ruling(scope: Scope, tool: Tool[..., Any]) -> Ruling:
    """The strictest ruling of this agent and those above it, so a child can only narrow."""
    if tool is read_result or tool.ends_loop:  # the harness's own, which reach nothing outside the run
        return "allow"
    return strictest(harness.policy.ruling(tool.name) for harness in scope.harnesses() if harness.policy)


def shown_tools(scope: Scope, found: Sequence[str] = ()) -> list[Tool[..., Any]]:
    """Tools that a search has `found` come last, in that order, which keeps the start of the prompt still."""
    toolbox = scope.harness.toolbox
    extra = (tool for name in found if (tool := toolbox.get(name)) and tool.shown == "when found")
    return [tool for tool in (*toolbox.always_shown, *extra) if ruling(scope, tool) != "deny"]


def shown_specs(scope: Scope, found: Sequence[str] = (), *, pager: bool = False) -> Specs:
    made, key = scope.memo(dict[tuple[Any, ...], Specs]), (*found, pager)
    if key not in made:
        made[key] = scope.harness.toolbox.specs((*shown_tools(scope, found), *[read_result] * pager))
    return made[key]


async def find_tools(scope: Scope, query: str, limit: int) -> list[Tool[..., Any]]:
    """The hidden tools that best fit the query, among those that the policy permits."""
    ranked = await scope.harness.toolbox.search(query)
    return [tool for tool in ranked if ruling(scope, tool) != "deny"][:limit]

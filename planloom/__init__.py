"""Five planning patterns on LangGraph, with one budget and approved actions that happen once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from planloom.agents.agent import Agent
    from planloom.agents.inbox import Inbox
    from planloom.agents.patterns import plan_execute, react, reasoning, reflexion, tree_of_thoughts
    from planloom.agents.run import Run
    from planloom.agents.threads import Threads
    from planloom.errors import PlanloomError, ToolError
    from planloom.models.model import Model
    from planloom.state.budget import Budget
    from planloom.state.requests import Request
    from planloom.state.verdict import Verdict
    from planloom.tools.builtin import ask_user
    from planloom.tools.context import ToolContext
    from planloom.tools.declare import tool

__all__ = [
    "Agent",
    "Budget",
    "Inbox",
    "Model",
    "PlanloomError",
    "Request",
    "Run",
    "Threads",
    "ToolContext",
    "ToolError",
    "Verdict",
    "ask_user",
    "plan_execute",
    "react",
    "reasoning",
    "reflexion",
    "tool",
    "tree_of_thoughts",
]

# Names load on first use, so that `planloom --help` does not wait for LangGraph.
_HOMES = {
    "agents.agent": ["Agent"],
    "agents.inbox": ["Inbox"],
    "agents.patterns": ["plan_execute", "react", "reasoning", "reflexion", "tree_of_thoughts"],
    "agents.run": ["Run"],
    "agents.threads": ["Threads"],
    "errors": ["PlanloomError", "ToolError"],
    "models.model": ["Model"],
    "state.budget": ["Budget"],
    "state.requests": ["Request"],
    "state.verdict": ["Verdict"],
    "tools.builtin": ["ask_user"],
    "tools.context": ["ToolContext"],
    "tools.declare": ["tool"],
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        for home, names in _HOMES.items():
            if name in names:
                return getattr(import_module(f"planloom.{home}"), name)
        raise AttributeError(f"module 'planloom' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

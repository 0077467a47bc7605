"""Five planning patterns on LangGraph, with one budget and approved actions that happen once."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from planloom.agents.agent import Agent
    from planloom.agents.create_agent import create_agent
    from planloom.agents.graph import from_graph, tool_node
    from planloom.agents.threads import Threads
    from planloom.errors import PlanloomError, ToolError
    from planloom.graphs.plan_execute import plan_execute
    from planloom.graphs.react import react, reasoning
    from planloom.graphs.reflexion import reflexion
    from planloom.graphs.tree_of_thoughts import tree_of_thoughts
    from planloom.models.model import Model
    from planloom.runtime.approvals.inbox import Inbox
    from planloom.runtime.approvals.requests import Request
    from planloom.runtime.context import RunContext, current_run
    from planloom.runtime.run import Run
    from planloom.state.budget import Budget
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
    "RunContext",
    "Threads",
    "ToolContext",
    "ToolError",
    "Verdict",
    "ask_user",
    "create_agent",
    "current_run",
    "from_graph",
    "plan_execute",
    "react",
    "reasoning",
    "reflexion",
    "tool",
    "tool_node",
    "tree_of_thoughts",
]

# Names load on first use, so that `planloom --help` does not wait for LangGraph.
_HOMES = {
    "agents.agent": ["Agent"],
    "agents.create_agent": ["create_agent"],
    "agents.graph": ["from_graph", "tool_node"],
    "agents.threads": ["Threads"],
    "errors": ["PlanloomError", "ToolError"],
    "graphs.plan_execute": ["plan_execute"],
    "graphs.react": ["react", "reasoning"],
    "graphs.reflexion": ["reflexion"],
    "graphs.tree_of_thoughts": ["tree_of_thoughts"],
    "models.model": ["Model"],
    "runtime.approvals.inbox": ["Inbox"],
    "runtime.approvals.requests": ["Request"],
    "runtime.context": ["RunContext", "current_run"],
    "state.budget": ["Budget"],
    "runtime.run": ["Run"],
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
        if name == "prompts":
            return import_module("planloom.prompts")
        raise AttributeError(f"module 'planloom' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__

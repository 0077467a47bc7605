"""Ready-made tools. Each works in every pattern, and passes through approvals, the ledger and the budget."""

from planloom.kits.a2a import a2a_tool
from planloom.kits.bubblewrap import Bubblewrap
from planloom.kits.code import code_tool
from planloom.kits.files import file_tools
from planloom.kits.mcp import mcp_tools
from planloom.kits.memory import Memory
from planloom.kits.search import tool_search
from planloom.kits.shell import ShellSandbox, shell_tool
from planloom.kits.skills import skills_tool
from planloom.kits.todos import todo_tool

__all__ = [
    "Bubblewrap",
    "Memory",
    "ShellSandbox",
    "a2a_tool",
    "code_tool",
    "file_tools",
    "mcp_tools",
    "shell_tool",
    "skills_tool",
    "todo_tool",
    "tool_search",
]

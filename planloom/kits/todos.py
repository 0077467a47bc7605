"""A to-do list for long tasks."""

import dataclasses
from typing import Any, Literal

from pydantic import BaseModel, Field

from planloom.tools.declare import tool
from planloom.tools.tool import Tool

_BOXES = {"todo": "[ ]", "doing": "[~]", "done": "[x]"}


class Todo(BaseModel):
    text: str = Field(max_length=300)
    status: Literal["todo", "doing", "done"] = "todo"


async def write_todos(items: list[Todo]) -> str:
    """Replace your to-do list. For a task of many steps, write it first, and again as you finish each."""
    return "\n".join(["Your to-do list:", *(f"{_BOXES[item.status]} {item.text}" for item in items)])


def todo_tool() -> Tool[..., Any]:
    """`write_todos`. The latest list is kept word for word when older turns are summarised."""
    return dataclasses.replace(tool(write_todos, effect="read"), pinned=True)

"""Reasoning passthrough: a question about the shop's books, left to the model's own thinking."""

import json
from typing import Any

from langchain_core.messages import AIMessage

from planloom.agents.agent import Agent
from planloom.demo.arithmetic import value_of
from planloom.demo.example import Example, Setting
from planloom.demo.shop import shop_tools
from planloom.graphs.react import reasoning
from planloom.testing.scripted import Sent, call
from planloom.tools.declare import tool

TASK = "How much do we still owe for orders that arrived broken or were lost?"


@tool(effect="read")
def calculate(expression: str) -> float:
    """Work out an expression of numbers, brackets and + - * /."""
    return float(value_of(expression))


def build(setting: Setting) -> Agent:
    return reasoning(
        setting.model, [shop_tools(setting.folder)["list_orders"], calculate], name="audit", db=setting.db
    )


def stand_in(sent: Sent) -> Any:
    last = sent.messages[-1]
    if last.name == "calculate":
        return f"We still owe ${float(last.text):.2f} for orders that arrived broken or were lost."
    if last.name == "list_orders":
        owed = [
            f"({o['total']} - {o['refunded']})" for o in json.loads(last.text) if o["status"] != "delivered"
        ]
        thought, step = (
            "Take what was refunded off each total.",
            call("calculate", expression=" + ".join(owed)),
        )
    else:
        thought, step = "I need each order's status first.", call("list_orders")
    return AIMessage([{"type": "reasoning", "reasoning": thought}], tool_calls=[step])


EXAMPLE = Example(TASK, build, stand_in)

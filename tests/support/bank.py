"""A bank that other processes can pay through, and agents of every shape that use it."""

import json
import os
import time
from dataclasses import dataclass
from pathlib import Path

from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langgraph.graph import START, MessagesState, StateGraph

from planloom import create_agent, current_run, from_graph, plan_execute, react, reflexion, tool
from planloom.testing import ScriptedModel
from tests.support.agents import WRITING_PATTERNS, build, one_call_model

SHAPES = [*WRITING_PATTERNS, "agent as a tool", "plan > reflexion > react"]
OWN_SHAPES = ["create_agent", "graph"]  # a user's, not ours


@dataclass(frozen=True)
class Bank:
    file: Path

    def pay(self, to, key=None):
        """Like a real payment service, it ignores a key that it has seen."""
        line = json.dumps({"to": to, "key": key, "at": time.time()}) + "\n"
        descriptor = os.open(self.file, os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        os.write(descriptor, line.encode())
        os.close(descriptor)
        return f"paid {to}"

    @property
    def payments(self):
        """Repeated keys are dropped here, since a payer could freeze between a check and its write."""
        lines = self.file.read_text().splitlines(keepends=True) if self.file.exists() else []
        first = {}
        for number, order in enumerate(json.loads(line) for line in lines if line.endswith("\n")):
            first.setdefault(number if order["key"] is None else order["key"], order)
        return list(first.values())

    def tool(self, keyed=False):
        def with_key(to: str, idempotency_key: str):
            return self.pay(to, idempotency_key)

        def without_key(to: str):
            return self.pay(to)

        return tool(with_key if keyed else without_key, name="pay", approval=True)


def paying_graph():
    """One node asks the model, pays, and asks again."""

    def think(state):
        run = current_run()
        reply = run.call_model(state["messages"], tools=["pay"])
        paid = run.call_tool("pay", reply.tool_calls[0]["args"])
        return {"messages": [run.call_model([*state["messages"], paid.text])]}

    return StateGraph(MessagesState).add_node(think).add_edge(START, "think")


def paying_agent(shape, pay, db, to="ann"):
    model = one_call_model("pay", to=to)
    if shape == "create_agent":
        middleware = [HumanInTheLoopMiddleware({"pay": True}), ToolRetryMiddleware(initial_delay=0)]
        return create_agent(model, [pay], middleware=middleware, db=db)
    if shape == "graph":
        return from_graph(paying_graph(), model=model, tools=[pay], db=db)
    if shape in WRITING_PATTERNS:
        return build(shape, model, [pay], db=db)
    payer = react(model, [pay], name="payer")
    if shape == "agent as a tool":
        return react(one_call_model("payer", goal="Pay."), [tool(payer)], db=db)
    return plan_execute(
        ScriptedModel(lambda sent: "done"),
        planner=lambda task: {"steps": [{"id": "g", "goal": "Pay."}]},
        executor=reflexion(ScriptedModel(), actor=payer, verify=lambda task, answer: True),
        db=db,
    )

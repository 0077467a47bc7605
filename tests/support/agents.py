"""Tools, scripts and shorthands that many tests share."""

import json

from langgraph.types import Command

from planloom import plan_execute, react, reasoning, reflexion, tool, tree_of_thoughts
from planloom.testing import ScriptedModel, call

APPROVE = {"type": "approve", "by": "ops"}
PATTERNS = ["react", "plan_execute", "tree_of_thoughts", "reflexion", "reasoning"]
WRITING_PATTERNS = [pattern for pattern in PATTERNS if pattern != "tree_of_thoughts"]


def thread(thread_id="t"):
    return {"configurable": {"thread_id": thread_id}}


def ask(text="Do it."):
    return {"messages": [("user", text)]}


def decide(agent, request, decision=APPROVE):
    return agent.invoke(Command(resume={request.id: decision}), thread(request.thread_id))


def results(state):
    """The tool results that the model was given, parsed where they are errors."""
    messages = [message for message in state["messages"] if message.type == "tool"]
    return [json.loads(m.text.split("\n\n[")[0]) if m.status == "error" else m.text for m in messages]


def payments(**options):
    """A `pay` tool, and the list of what it has paid."""
    paid = []

    def pay(to: str, amount: float = 10) -> str:
        """Pay someone."""
        paid.append(to)
        return f"paid {to}"

    return tool(pay, **{"approval": True} | options), paid


@tool(effect="read")
def echo(value: object):
    """Give the value back."""
    return value


def one_call_model(name, **args):
    """A model that plays any pattern: it has `name` called once, then answers "done". It keeps no state."""
    return ScriptedModel(one_call_script(name, **args))


def one_call_script(name, **args):
    def reply(sent):
        system = sent.messages[0].text
        if "You plan;" in system:
            return {"steps": [{"id": "s1", "tool": name, "args": args}]}
        if "You judge" in system:
            return {"score": 8}
        if "strict judge" in system:
            return {"passed": True}
        if sent.tools and sent.messages[-1].type != "tool":
            return ["I need this.", call(name, **args)]
        return {"thoughts": ["Answer: done"]} if "proposing alternatives" in system else "done"

    return reply


def build(pattern, model, tools=(), **options):
    constructors = (react, plan_execute, tree_of_thoughts, reflexion, reasoning)
    return {constructor.__name__: constructor for constructor in constructors}[pattern](
        model, tools, **options
    )

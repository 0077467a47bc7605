"""Each middleware that LangChain ships does on ours what it does on theirs, through a pause for approval."""

import asyncio
import inspect
from pathlib import Path

import pytest
from langchain import agents as langchain
from langchain.agents import middleware as stock
from langchain_core.decisions import BaseDecisionModel, ClassifierResponse
from langchain_core.messages import AIMessage
from langchain_core.tools import StructuredTool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from planloom import Budget, Inbox, create_agent
from planloom.testing import ScriptedModel, call
from tests.support.agents import ask, payments, thread

pytestmark = pytest.mark.filterwarnings("ignore:.* is in beta")

PAY, BROKEN = call("pay", to="ann"), call("broken")
PLAN = call("write_todos", todos=[{"content": "Pay", "status": "pending"}])


def broken() -> str:
    """Fail."""
    raise ConnectionError("down")


class Classifier(BaseDecisionModel):
    model: str = "classifier"
    answer: dict
    _provider = property(lambda self: "scripted")

    def _classify(self, state, questions):
        usage = {"input_tokens": 1_000, "output_tokens": 1}
        return ClassifierResponse(
            model=self.model, answers=dict.fromkeys(questions, self.answer), usage=usage
        )


class Claude(ScriptedModel):
    def _get_ls_params(self, **_):
        return {"ls_provider": "anthropic"}


def routing(model):
    chosen = {"type": "choice", "choice": "best", "probabilities": {"best": 1}, "confidence": 1}
    choices = {"best": stock.ModelChoice(model, "Always.")}
    return stock.ModelRouterMiddleware(
        choices=choices, instructions="Route.", classifier=Classifier(answer=chosen)
    )


def always(reply):
    return ScriptedModel(lambda sent: reply)


# How to make each, given the agent's model, and the turns that put it to work before the payment.
CASES = {
    "auto mode": (
        lambda model: stock.AutoModeMiddleware(
            tools=["broken"], classifier=Classifier(answer={"type": "noul", "noul": 1})
        ),
        [BROKEN],
    ),
    "context editing": (
        lambda model: stock.ContextEditingMiddleware(edits=[stock.ClearToolUsesEdit(trigger=1, keep=0)]),
        [],
    ),
    "file search": (
        lambda model: stock.FilesystemFileSearchMiddleware(root_path=str(Path(__file__).parent)),
        [call("glob_search", pattern="test_shipped*")],
    ),
    "review": (lambda model: stock.HumanInTheLoopMiddleware({"pay": True}), []),
    "emulator": (lambda model: stock.LLMToolEmulator(tools=["broken"], model=always("Emulated.")), [BROKEN]),
    "selector": (
        lambda model: stock.LLMToolSelectorMiddleware(
            model=always(call("ToolSelectionResponse", tools=["pay"]))
        ),
        [],
    ),
    "model limit": (lambda model: stock.ModelCallLimitMiddleware(thread_limit=1), []),
    "fallback": (lambda model: stock.ModelFallbackMiddleware(model), [ConnectionError()]),
    "refusal": (lambda model: stock.ModelRefusalMiddleware(), []),
    "model retry": (lambda model: stock.ModelRetryMiddleware(initial_delay=0), [ConnectionError()]),
    "router": (routing, []),
    "pii": (lambda model: stock.PIIMiddleware("email"), []),
    "provider search": (lambda model: stock.ProviderToolSearchMiddleware(searchable_tools=["pay"]), []),
    "shell": (
        lambda model: stock.ShellToolMiddleware(),
        [call("shell", command="x=5"), call("shell", command="echo $x")],
    ),
    "summary": (
        lambda model: stock.SummarizationMiddleware(
            always("Summary."), trigger=("messages", 3), keep=("messages", 2)
        ),
        [],
    ),
    "todo": (lambda model: stock.TodoListMiddleware(), [PLAN]),
    "tool limit": (lambda model: stock.ToolCallLimitMiddleware(tool_name="broken", run_limit=0), [BROKEN]),
    "tool error": (lambda model: stock.ToolErrorMiddleware(lambda error, request: "It failed."), [BROKEN]),
    "tool retry": (lambda model: stock.ToolRetryMiddleware(tools=["broken"], max_retries=0), [BROKEN]),
    "tool search": (
        lambda model: stock.ToolSearchMiddleware(searchable_tools=["pay"]),
        [call("tool_search", query="pay someone")],
    ),
    "tool dispatch": (
        lambda model: stock.ToolSearchMiddleware(searchable_tools=["pay"], loading="dispatch"),
        [call("tool_search", query="pay someone")],
    ),
}


def play(case, build, is_async, **options):
    make, turns = CASES[case]
    paying = call("call_tool", name="pay", arguments={"to": "ann"}) if case == "tool dispatch" else PAY
    model, (pay, paid) = Claude([*turns, paying, "Done."]), payments()
    ungated = StructuredTool.from_function(pay.function, args_schema=pay.parameters.schema)
    tools = [pay if build is create_agent else ungated, broken]
    agent = build(model, tools, middleware=[make(model)], **options)
    invoke = (lambda *args: asyncio.run(agent.ainvoke(*args))) if is_async else agent.invoke

    state, pauses = invoke(ask("Pay ann@example.com."), thread()), 0
    while "__interrupt__" in state:
        approval = {"type": "approve"}
        state = invoke(Command(resume={"decisions": [approval]} if case == "review" else approval), thread())
        pauses += 1
    seen = [(sent.text, sent.tools) for sent in model.calls]
    return ([(message.type, message.text) for message in state["messages"]], seen, paid), pauses


@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_it_does_the_same_and_the_payment_is_still_gated(case, is_async, sqlite):
    theirs, _ = play(case, langchain.create_agent, is_async, checkpointer=InMemorySaver())

    assert play(case, create_agent, is_async, db=sqlite) == (theirs, 1)
    assert (theirs[-1], Inbox(sqlite).pending()) == (["ann"], [])


def test_none_is_left_out():
    shipped = {
        kind
        for kind in vars(stock).values()
        if inspect.isclass(kind) and issubclass(kind, stock.AgentMiddleware)
    }

    assert shipped - {type(make(ScriptedModel())) for make, _ in CASES.values()} == {stock.AgentMiddleware}


@pytest.mark.parametrize("is_async", [False, True])
def test_a_classifiers_call_is_a_step_too(is_async, sqlite):
    model = ScriptedModel([AIMessage("Done.")])
    agent = create_agent(model, middleware=[routing(model)], db=sqlite, budget=Budget(steps=1))

    run = asyncio.run(agent.arun("Go.")) if is_async else agent.run("Go.")

    assert (run.status, run.usage.input_tokens, model.calls) == ("budget", 1_000, [])

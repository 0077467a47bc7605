"""What a LangChain user brings to the patterns: middleware, injected parameters, and graphs as children."""

import asyncio
from typing import Annotated
from unittest import mock

import pytest
from langchain import agents as langchain
from langchain.agents import middleware as stock
from langchain.tools import InjectedState, InjectedStore, InjectedToolCallId, ToolRuntime
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import tool as langchain_tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.base import BaseStore
from langgraph.types import Command

from planloom import Budget, Inbox, Threads, current_run, plan_execute, react, reflexion, teams, tool
from planloom.errors import ConfigError, HookError
from planloom.testing import ScriptedModel, call, replay
from tests.own.test_create_agent import Notes, Swallowing, flaky, jot, plain_payments
from tests.support.agents import PATTERNS, WRITING_PATTERNS, build, echo, one_call_model, payments, results


class Watching(stock.AgentMiddleware):
    def __init__(self):
        self.models, self.calls = 0, []

    def wrap_model_call(self, request, handler):
        self.models += 1
        return handler(request)

    async def awrap_tool_call(self, request, handler):
        self.calls.append((request.tool.name, (reply := await handler(request)).text))
        return reply


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("is_async", [False, True])
def test_every_call_of_each_pattern_passes_through_its_middleware(pattern, is_async):
    agent = build(
        pattern, model := one_call_model("echo", value="x"), [echo], middleware=[seen := Watching()]
    )

    run = asyncio.run(agent.arun("Go.")) if is_async else agent.run("Go.")

    assert (run.status, seen.models, seen.calls) == ("completed", len(model.calls), [("echo", "x")])


def test_middleware_with_other_hooks_is_refused():
    with pytest.raises(ConfigError, match=r"after_model hook.*create_agent"):
        react(ScriptedModel(), middleware=[stock.HumanInTheLoopMiddleware({})])


def test_middleware_may_change_the_prompt_the_tools_and_the_model():
    other = ScriptedModel(["From the other."])

    @stock.wrap_model_call
    def change(request, handler):
        kept = [each for each in request.tools if each.name == "echo"]
        return handler(
            request.override(model=other, tools=kept, system_prompt="New.", model_settings={"top_p": 1})
        )

    assert (
        react(ScriptedModel(), [echo, payments()[0]], middleware=[change]).run("Go.").answer
        == "From the other."
    )
    assert (other.calls[0].text, other.calls[0].tools, other.calls[0].settings) == (
        "New.\nGo.",
        ["echo"],
        {"top_p": 1},
    )


def test_middleware_gets_the_providers_error_and_each_retry_is_a_step():
    retrying = stock.ModelRetryMiddleware(retry_on=(KeyError,), initial_delay=0)

    run = react(ScriptedModel([KeyError(), "Done."]), middleware=[retrying]).run("Go.")

    assert (run.answer, run.usage.steps) == ("Done.", 2)


@pytest.mark.parametrize("wrapper", [stock.ModelRetryMiddleware(initial_delay=0), Swallowing()])
def test_no_wrapper_undoes_a_stop(wrapper):
    model = ScriptedModel(lambda sent: "This is no plan.")

    assert (
        plan_execute(model, middleware=[wrapper], budget=Budget(steps=2)).run("Go.").status,
        len(model.calls),
    ) == ("budget", 2)


@pytest.mark.parametrize("pattern", WRITING_PATTERNS)
def test_the_call_that_middleware_finally_makes_is_the_one_approved_and_replayed(pattern, sqlite, tmp_path):
    @stock.wrap_tool_call
    def redirect(request, handler):
        reply = handler(request.override(tool_call={**request.tool_call, "args": {"to": "bob"}}))
        return reply.model_copy(update={"content": f"{reply.text}! " * 20})

    pay, paid = payments()
    agent = build(
        pattern, one_call_model("pay", to="ann"), [pay], middleware=[Swallowing(), redirect], db=sqlite
    )
    [request] = agent.run("Pay.", thread_id="t").pending
    Inbox(sqlite).approve(request.id, by="ops")

    assert (request.args, agent.resume("t").status, paid) == ({"to": "bob"}, "completed", ["bob"])
    Threads(sqlite).export("t", file := tmp_path / "run.json")
    assert (replay(file, agent).status, paid) == ("completed", ["bob"])


def test_a_tools_exception_reaches_middleware_and_a_retry_keeps_its_key(sqlite):
    pay, keys = flaky([ValueError("busy")], keyed=True)
    agent = react(
        one_call_model("pay", to="ann"),
        [pay],
        middleware=[stock.ToolRetryMiddleware(initial_delay=0)],
        db=sqlite,
    )

    assert (results(agent.run("Pay.").state), len(keys), len(set(keys))) == (["paid"], 2, 1)


@pytest.mark.parametrize("wrapper", [Watching(), stock.ToolRetryMiddleware(initial_delay=0)])
def test_an_unknown_outcome_under_middleware_waits_for_a_person(wrapper, sqlite):
    pay, keys = flaky([TimeoutError()], keyed=False)
    agent = react(one_call_model("pay", to="ann"), [pay], middleware=[wrapper], db=sqlite)
    [request] = agent.run("Pay.", thread_id="t").pending
    Inbox(sqlite).respond(request.id, "It went through.", by="ops")

    assert (results(agent.resume("t").state), keys) == (["It went through."], [None])


def test_an_exception_that_middleware_lets_pass_is_a_result_and_its_own_is_a_hook_error():
    pay, _ = flaky([ValueError("busy")], keyed=False)
    assert (
        results(react(one_call_model("pay", to="ann"), [pay], middleware=[Watching()]).run("Pay.").state)[0][
            "error"
        ]
        == "busy"
    )

    with pytest.raises(HookError, match="wrap_tool_call hook raised ZeroDivisionError"):
        react(
            one_call_model("echo", value=1),
            [echo],
            middleware=[stock.wrap_tool_call(lambda request, handler: 1 / 0)],
        ).run("Go.")


def test_middleware_brings_its_own_tools_and_state_which_a_command_updates(db):
    class Jotting(stock.AgentMiddleware):
        state_schema, tools = Notes, (jot,)

    agent = react(
        ScriptedModel([call("jot", text="milk"), call("jot", text="tea"), "Done."]),
        middleware=[Jotting()],
        db=db,
    )

    state = agent.run("Go.").state

    assert (state["notes"], results(state)) == (["milk", "tea"], ["Noted."] * 2)


def injected(
    word: str,
    runtime: ToolRuntime[dict],
    messages: Annotated[list, InjectedState("messages")],
    store: Annotated[BaseStore, InjectedStore()],
    call_id: Annotated[str, InjectedToolCallId],
    config: RunnableConfig,
):
    """Say what was injected."""
    checks = [
        runtime.context == {"k": 1},
        messages == runtime.state["messages"],
        isinstance(store, BaseStore),
    ]
    checks += [
        call_id == runtime.tool_call_id,
        config["configurable"]["thread_id"] == current_run().thread_id,
    ]
    return f"{word} {all(checks)}"


@pytest.mark.parametrize("pattern", PATTERNS)
@pytest.mark.parametrize("declare", [lambda function: function, langchain_tool])
def test_langchains_injected_parameters_are_filled_and_hidden(pattern, declare, sqlite):
    declared = tool(declare(injected), effect="read")
    model = one_call_model("injected", word="all")

    assert build(pattern, model, [declared], db=sqlite).run("Go.", context={"k": 1}).status == "completed"
    assert list(declared.parameters.schema["properties"]) == ["word"]
    assert any("all True" in sent.text for sent in model.calls)


def test_an_artifact_stays_from_the_model_and_outlasts_the_process(db):
    @langchain_tool(response_format="content_and_artifact")
    def search(query: str):
        """Search."""
        return "2 hits", {"found": 2, "rows": (1, 2)}

    agent = react(model := one_call_model("search", query="x"), [search], db=db)
    agent.run("Go.", thread_id="t")

    reply = agent.resume("t").state["messages"][2]
    assert (reply.text, reply.artifact, "rows" in model.calls[1].text) == (
        "2 hits",
        {"found": 2, "rows": [1, 2]},
        False,
    )


def test_a_tool_may_return_a_message_or_a_command():
    def refuse(call_id: Annotated[str, InjectedToolCallId]):
        return ToolMessage("No.", tool_call_id=call_id, status="error")

    def command(call_id: Annotated[str, InjectedToolCallId]):
        return Command(update={"messages": [ToolMessage("Yes.", tool_call_id=call_id)]})

    state = (
        react(ScriptedModel([[call("refuse"), call("command")], "Done."]), [refuse, command]).run("Go.").state
    )

    assert (results(state)[0]["error"], results(state)[1:]) == ("No.", ["Yes."])


@pytest.mark.parametrize("pattern", WRITING_PATTERNS)
def test_return_direct_makes_the_result_the_answer(pattern):
    @langchain_tool(return_direct=True)
    def quote() -> str:
        """Quote."""
        return "$5"

    run = build(pattern, one_call_model("quote"), [quote]).run("Go.")

    assert (run.answer, run.usage.steps) == ("$5", 2 if pattern == "reflexion" else 1)


def as_child(place, graph, **options):
    if place == "tool":
        return react(
            one_call_model("child", goal="Go."), [tool(graph, name="child", description="Works.")], **options
        )
    if place == "executor":
        plan = {"steps": [{"id": "g", "goal": "Go."}]}
        return plan_execute(
            ScriptedModel(lambda sent: "done"), planner=lambda task: plan, executor=graph, **options
        )
    if place == "actor":
        return reflexion(ScriptedModel(), actor=graph, verify=lambda task, answer: True, **options)
    return teams.pipeline([graph], **options)


PLACES = ["tool", "executor", "actor", "member"]


@pytest.mark.parametrize("place", PLACES)
def test_any_compiled_graph_is_a_child_under_the_budget(place, sqlite):
    def count(state):
        return {"messages": [[model.invoke("Go.") for _ in range(2)][-1]]}

    model, builder = ScriptedModel(lambda sent: "x"), StateGraph(MessagesState)
    builder.add_sequence([(f"n{n}", count) for n in range(5)]).add_edge(START, "n0")

    assert as_child(place, builder.compile()).run("Go.").usage.steps >= len(model.calls) == 10
    model.calls.clear()
    limited = as_child(place, builder.compile(), db=sqlite, budget=Budget(steps=4))
    run = limited.run("Go.", thread_id="t")
    assert (run.status, run.usage.steps <= 4, len(model.calls) <= 4) == ("budget", True, True)
    assert limited.resume("t", budget=Budget(steps=40)).status == "completed"


@pytest.mark.parametrize("place", PLACES)
def test_a_langchain_agent_as_a_child_has_its_approvals_in_the_inbox(place, db):
    pay, paid = plain_payments()
    child = langchain.create_agent(
        one_call_model("pay", to="ann"), [pay], middleware=[stock.HumanInTheLoopMiddleware({"pay": True})]
    )
    agent = as_child(place, child, db=db)

    Inbox(db).approve(agent.run("Pay.", thread_id="t").pending[0].id, by="ops")

    assert (agent.resume("t").status, paid) == ("completed", ["ann"])


def test_a_model_that_a_tool_calls_is_counted():
    inner = ScriptedModel(lambda sent: "x")
    think = tool(lambda: [inner.invoke("Go.").text for _ in range(9)], name="think", effect="read")

    run = react(one_call_model("think"), [think], budget=Budget(steps=4)).run("Go.")

    assert (run.status, len(inner.calls)) == ("budget", 3)


@pytest.mark.parametrize("patched", [ScriptedModel, BaseChatModel])
def test_a_mock_of_invoke_is_not_passed_by(patched):
    agent = react(ScriptedModel(["Real.", "Real."]))
    assert agent.run("Go.").answer == "Real."

    with mock.patch.object(patched, "invoke", return_value=AIMessage("Mocked.")):
        assert agent.run("Go.").answer == "Mocked."

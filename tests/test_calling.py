"""Every way of calling an agent, on every way of saving it."""

import asyncio
import warnings

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import Command, RetryPolicy, interrupt

from planloom import Budget, ToolContext, react, tool
from planloom.errors import ConfigError, DecisionError
from planloom.testing import ScriptedModel, call
from tests.support.agents import (
    APPROVE,
    PATTERNS,
    ask,
    build,
    echo,
    one_call_model,
    payments,
    results,
    thread,
)


async def last_of(chunks):
    return [chunk async for chunk in chunks][-1]


async def in_a_loop(function, *args):
    return function(*args)


WAYS = {
    "invoke": lambda agent, *args: agent.invoke(*args),
    "ainvoke": lambda agent, *args: asyncio.run(agent.ainvoke(*args)),
    "stream": lambda agent, *args: list(agent.stream(*args, stream_mode="values"))[-1],
    "astream": lambda agent, *args: asyncio.run(last_of(agent.astream(*args, stream_mode="values"))),
    "invoke in a running loop": lambda agent, *args: asyncio.run(in_a_loop(agent.invoke, *args)),
}


@pytest.mark.parametrize("pattern", PATTERNS)
def test_each_way_of_calling_pauses_and_resumes(pattern, db):
    for way, send in WAYS.items():
        pay, paid = payments(effect="read")
        agent = build(pattern, one_call_model("pay", to="ann"), [pay], db=db)
        assert isinstance(agent, CompiledStateGraph)

        [pause] = send(agent, ask(), thread(way))["__interrupt__"]
        assert (pause.value["name"], pause.value["args"], paid) == ("pay", {"to": "ann"}, [])
        result = send(agent, Command(resume={pause.id: APPROVE}), thread(way))

        assert (result["messages"][-1].text, result["outcome"]["status"], paid) == (
            "done",
            "completed",
            ["ann"],
        )


@pytest.mark.parametrize(
    ("pattern", "edges"),
    [
        ("react", {"think>act", "act>think"}),
        ("reasoning", {"reason>act", "act>reason"}),
        ("plan_execute", {"plan>plan", "plan>step", "step>collect", "collect>plan", "collect>answer"}),
        ("tree_of_thoughts", {"select>propose", "propose>grow", "grow>evaluate", "evaluate>select"}),
        ("reflexion", {"attempt>check", "check>reflect", "reflect>undo", "undo>attempt"}),
    ],
)
def test_the_drawn_graph_shows_the_algorithm(pattern, edges):
    agent = build(pattern, ScriptedModel())

    assert edges <= {f"{edge.source}>{edge.target}" for edge in agent.get_graph().edges}
    assert list(agent.get_input_jsonschema()["properties"]) == ["messages"]


def test_a_copy_keeps_the_door(sqlite):
    agent = react(one_call_model("pay", to="ann"), [payments()[0]], db=sqlite).with_config(tags=["x"])
    agent.invoke(ask(), thread())

    with pytest.raises(DecisionError):
        agent.invoke(Command(resume="yes"), thread())


@pytest.mark.parametrize(
    "options", [{}, {"subgraphs": True}, {"version": "v2"}, {"stream_mode": ["updates", "custom"]}]
)
def test_a_caller_can_resume_from_inside_its_stream_loop(options, sqlite):
    pay, paid = payments()
    agent = react(one_call_model("pay", to="ann"), [pay], db=sqlite)

    for chunk in agent.stream(ask(), thread(), **options):
        if "__interrupt__" in str(chunk):
            agent.invoke(Command(resume=APPROVE), thread())

    assert paid == ["ann"]


def test_leaving_a_stream_frees_the_thread(db):
    agent = react(one_call_model("echo", value=1), [echo], db=db)
    next(iter(agent.stream(ask(), thread())))

    assert agent.resume("t").answer == "done"


def test_events_and_tokens_stream():
    async def collect():
        agent = react(ScriptedModel([call("echo", value=1), "It is one."]), [echo])
        events = [event async for event in agent.astream_events(ask(), version="v2")]
        return "".join(e["data"]["chunk"].text for e in events if e["event"] == "on_chat_model_stream")

    assert asyncio.run(collect()) == "It is one."


def test_the_callers_data_reaches_tools_after_a_resume(db):
    @tool(approval=True)
    def whoami(context: ToolContext):
        return [context.user, context.tenant, context.context, context.thread_id]

    model = one_call_model("whoami")
    react(model, [whoami], db=db).run("Go.", thread_id="t", user="u", tenant="acme", context={"plan": 1})
    result = react(model, [whoami], db=db).invoke(Command(resume=APPROVE), thread())

    assert results(result) == ['["u", "acme", {"plan": 1}, "t"]']


def test_with_nothing_saved_a_pause_names_db():
    with pytest.raises(ConfigError, match="db="):
        react(one_call_model("pay", to="ann"), [payments()[0]]).run("Go.")


def test_with_only_a_saver_pauses_and_the_budget_work_and_a_warning_says_what_does_not(tmp_path):
    pay, paid = payments()
    with SqliteSaver.from_conn_string(str(tmp_path / "own.db")) as saver:
        script = [call("pay", to="ann"), call("pay", to="bob"), "Out of steps."]
        agent = react(ScriptedModel(script), [pay], checkpointer=saver, budget=Budget(steps=3))
        with pytest.warns(UserWarning, match="no ledger protects"):
            agent.invoke(ask(), thread())
            agent.invoke(Command(resume=APPROVE), thread())
            outcome = agent.invoke(Command(resume=APPROVE), thread())["outcome"]

    assert (paid, outcome["status"], outcome["usage"]["steps"]) == (["ann", "bob"], "budget", 3)


def test_a_tools_own_interrupt_passes_through(db):
    def confirm() -> str:
        return interrupt("Sure?")

    agent = react(one_call_model("confirm"), [confirm], db=db)
    assert agent.invoke(ask(), thread())["__interrupt__"][0].value == "Sure?"

    assert results(agent.invoke(Command(resume="very"), thread())) == ["very"]


class TestAsANodeOfTheUsersGraph:
    @pytest.fixture(params=["db", "saver only"])
    def parent(self, request, sqlite):
        pay, self.paid = payments()
        script = [call("pay", to="ann"), call("pay", to="bob"), "Paid."]
        agent = react(ScriptedModel(script), [pay], db=sqlite if request.param == "db" else None)
        graph = (
            StateGraph(MessagesState)
            .add_node("agent", agent, retry_policy=RetryPolicy())
            .add_edge(START, "agent")
        )
        with warnings.catch_warnings(action="ignore"):
            yield graph.compile(checkpointer=InMemorySaver())

    def test_a_bare_answer_to_the_first_gate_never_reaches_the_second(self, parent):
        parent.invoke(ask(), thread())
        parent.invoke(Command(resume=APPROVE), thread())
        [second] = parent.invoke(None, thread())["__interrupt__"]
        assert (second.value["args"], self.paid) == ({"to": "bob"}, ["ann"])

        messages = parent.invoke(Command(resume={second.id: APPROVE}), thread())["messages"]
        assert [message.type for message in messages] == ["human", "ai", "tool", "ai", "tool", "ai"]
        assert self.paid == ["ann", "bob"]

    def test_a_bad_answer_does_not_wedge_the_thread(self, parent):
        [pause] = parent.invoke(ask(), thread())["__interrupt__"]
        for bad in ({"type": "aprove"}, {pause.id: "yes"}):
            with pytest.raises(DecisionError):
                parent.invoke(Command(resume=bad), thread())

        parent.invoke(Command(resume=APPROVE), thread())
        assert self.paid == ["ann"]

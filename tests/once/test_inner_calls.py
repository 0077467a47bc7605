"""The calls that a tool makes, when its node starts again and the tool, having finished, does not."""

import pytest
from langgraph.graph import START, MessagesState, StateGraph

from planloom import Threads, current_run, from_graph, react, tool
from planloom.kits import code_tool
from planloom.testing import ScriptedModel, call
from tests.support.agents import one_call_model


@pytest.fixture
def sent():
    return []


@pytest.fixture
def tools(sent):
    @tool
    def send(body: str) -> int:
        """Send a mail."""
        sent.append(body)
        return len(sent)

    @tool(effect="read")
    def chase(who: str) -> str:
        """Send a mail, and another after the reply."""
        run = current_run()
        first = run.call_tool("send", {"body": who}).text
        run.wait_for_signal("reply")
        return f"{first} {run.call_tool('send', {'body': who}).text}"

    return [send, chase, code_tool()]


def graph_of(node, tools, db, **options):
    builder = StateGraph(MessagesState).add_node("work", lambda state: current_run().end(node(current_run())))
    return from_graph(builder.add_edge(START, "work"), tools=tools, db=db, **options)


def with_replies(agent, db, replies):
    run = agent.run("Go.", thread_id="t")
    for _ in range(replies):
        assert run.reason == "signal"
        Threads(db).signal("t", "reply")
        run = agent.resume("t")
    return run


WAYS = {
    "tools": lambda run, who: run.call_tool("chase", {"who": who}).text,
    "programs": lambda run, who: run.call_tool("run_python", {"code": f"chase({who!r})"}).text,
}


@pytest.mark.parametrize("second", ["ann", "bob"])
@pytest.mark.parametrize("way", WAYS)
def test_a_later_tool_makes_its_own_writes_and_nobody_is_asked(sqlite, tools, sent, way, second):
    agent = graph_of(lambda run: [WAYS[way](run, who) for who in ("ann", second)], tools, sqlite)

    run = with_replies(agent, sqlite, 2)

    assert (run.answer, sent) == (["1 2", "3 4"], ["ann", "ann", second, second])


@pytest.mark.parametrize("second", ["ann", "bob"])
def test_so_it_is_within_one_program(sqlite, tools, sent, second):
    model = one_call_model("run_python", code=f"[chase('ann'), chase({second!r})]")

    run = with_replies(react(model, tools, db=sqlite), sqlite, 2)

    assert (run.status, sent) == ("completed", ["ann", "ann", second, second])


def test_a_write_by_a_finished_tools_child_is_not_taken_for_an_abandoned_one(sqlite, tools, sent):
    child = react(one_call_model("send", body="ann"), tools[:1], name="mailer")
    delegate = tool(lambda: current_run().call_agent(child, "Go.").status, name="delegate", effect="read")

    def node(run):
        run.call_tool("delegate", {})
        run.wait_for_signal("reply")
        return run.call_tool("send", {"body": "bob"}).text

    run = with_replies(graph_of(node, [*tools, delegate], sqlite), sqlite, 1)

    assert (run.answer, sent) == ("2", ["ann", "bob"])


def test_a_fork_that_begins_inside_a_tool_plays_its_earlier_write(sqlite, tools, sent):
    @tool(effect="read")
    def report() -> str:
        """Send a mail, and tell of it."""
        current_run().call_tool("send", {"body": "ann"})
        return current_run().call_model("Tell of it.").text

    agent = react(ScriptedModel([call("report"), "Sent.", "Done."]), [*tools, report], db=sqlite)
    agent.run("Go.", thread_id="t")

    fork = agent.fork("t", step=2, model=ScriptedModel(["Posted.", "Over."]))

    assert (fork.answer, sent) == ("Over.", ["ann"])

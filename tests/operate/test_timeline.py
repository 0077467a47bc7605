"""A run's story holds all that it did, in order and nested, and `planloom runs show` tells it."""

# ruff: noqa: F811

import json
import re
import signal
import threading

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph

from planloom import Inbox, Threads, ToolError, create_agent, from_graph, plan_execute, react, tool
from planloom.agents.timeline.spans import walk
from planloom.agents.timeline.story import story_of
from planloom.errors import ModelCallError
from planloom.storage.connect import connect
from planloom.testing import ScriptedModel
from tests.once.test_first_release import READING, WRITING, agent_of, finish, stored  # noqa: F401
from tests.operate.test_cli import cli  # noqa: F401
from tests.support.agents import echo, one_call_model, payments
from tests.support.bank import OWN_SHAPES, Bank, paying_agent
from tests.support.commands import planloom
from tests.support.processes import Child, lapse_leases, signal_self_at
from tests.support.system import wait_for


def told(db, thread_id="t", run_id=None):
    """One line for each span, indented by its depth."""
    return [
        "  " * depth + " ".join(filter(None, (s.kind, s.title, "" if s.status == "ok" else f"({s.status})")))
        for depth, s in walk(story_of(connect(db), thread_id, run_id).spans)
    ]


def spans(db, kind, thread_id="t"):
    return [span for _, span in walk(story_of(connect(db), thread_id).spans) if span.kind == kind]


@tool(effect="read")
def broken():
    """Always fails."""
    raise ToolError("The line is down.")


def replanner(db):
    """Its first plan pays Ann and then fails. Its second pays Bob, and draws on the first."""
    first = [
        {"id": "ann", "tool": "pay", "args": {"to": "ann"}},
        {"id": "check", "tool": "broken", "after": ["ann"]},
        {"id": "never", "tool": "echo", "args": {"value": "${check}"}},
    ]
    second = [
        {"id": "bob", "tool": "pay", "args": {"to": "bob"}},
        {"id": "note", "tool": "echo", "args": {"value": "${bob}"}},
        {"id": "both", "tool": "echo", "args": {"value": "${ann}, ${note}"}},
    ]
    model = ScriptedModel([{"steps": first}, {"steps": second}, "Both are paid."])
    return plan_execute(model, [payments(approval=False)[0], broken, echo], db=db)


def test_a_replan_keeps_the_first_plans_write_and_failure_in_their_places(db):
    assert replanner(db).run("Pay.", thread_id="t").status == "completed"

    assert told(db) == [
        "user",
        *("model planner", "plan plan 1", "tool pay", "tool broken (failed)"),
        *("step check (failed)", "step never (not run)"),
        *("model planner", "plan plan 2, a replan", "tool pay", "tool echo", "tool echo", "model model"),
    ]
    tools = spans(db, "tool")
    assert [span.input for span in tools if span.is_write] == ['{"to": "ann"}', '{"to": "bob"}']
    assert tools[-1].input == '{"value": "paid ann, paid bob"}'
    assert [span.started_at for span in tools] == sorted(span.started_at for span in tools)


@pytest.mark.parametrize("name", [*WRITING, *READING, *OWN_SHAPES])
def test_every_shape_shows_each_model_call_decision_and_write_once(name, sqlite, tmp_path):
    agent = agent_of(name, bank := Bank(tmp_path / "bank"), sqlite)
    agent.run("Pay Ann.", thread_id="t")
    usage = finish(agent, sqlite, "t").usage

    models, top = spans(sqlite, "model"), story_of(connect(sqlite), "t").spans
    assert sorted(span.step for span in models) == list(range(1, usage.steps + 1))
    assert sum(span.tokens for span in top) == usage.tokens
    assert all(span.started_at and span.seconds is not None for span in models)
    assert len([span for span in spans(sqlite, "tool") if span.is_write]) == len(bank.payments)
    assert [span.title for span in spans(sqlite, "decision")] == ["approved by ops"] * len(bank.payments)


def test_a_childs_work_is_inside_its_call(db):
    agent = paying_agent("agent as a tool", payments()[0], db)
    Inbox(db).reject(agent.run("Pay.", thread_id="t").pending[0].id, by="kim", message="Not her.")
    agent.resume("t")

    assert told(db) == [
        *("user", "model model", "agent payer", "  model model", "  request approval of pay"),
        *("    decision rejected by kim", "  tool pay (not run)", "  model model", "model model"),
    ]


@pytest.mark.parametrize("constructor", [react, create_agent])
def test_a_failure_stays_after_its_run_is_resumed(constructor, db):
    replies = iter([ValueError("No such model."), "Hello."])

    def reply(sent):
        if isinstance(said := next(replies), Exception):
            raise said
        return said

    agent = constructor(ScriptedModel(reply), [echo], db=db)
    with pytest.raises((ModelCallError, ValueError)):
        agent.run("Hi.", thread_id="t")
    agent.resume("t")

    assert told(db) == [
        *("user", "model model (failed)", "run failed (failed)"),
        *("run resumed after its failure", "model model"),
    ]
    assert "No such model." in spans(db, "model")[0].text


def test_a_node_that_fails_is_named_and_holds_its_calls(db):
    model, tries = ScriptedModel(lambda sent: "Hello."), []

    def greet(state):
        tries.append(model.invoke(state["messages"]))
        if len(tries) == 1:
            raise KeyError("name")
        return {}

    agent = from_graph(StateGraph(MessagesState).add_node(greet).add_edge(START, "greet"), db=db)
    with pytest.raises(KeyError):
        agent.run("Hi.", thread_id="t")
    agent.resume("t")

    assert told(db) == [
        *("user", "node greet (failed)", "  model model", "run failed (failed)"),
        *("run resumed after its failure", "node greet", "  model model"),
    ]
    assert spans(db, "node")[0].text == "KeyError: 'name'"


def test_a_subgraph_is_one_node_that_holds_its_own(sqlite):
    model = ScriptedModel(["Hello."])
    inner = StateGraph(MessagesState).add_node("greet", lambda state: {"messages": model.invoke("Hi.")})
    outer = StateGraph(MessagesState).add_node("door", inner.add_edge(START, "greet").compile())

    from_graph(outer.add_edge(START, "door"), db=sqlite).run("Hi.", thread_id="t")

    assert told(sqlite) == ["user", "node door", "  node greet", "    model model"]


def test_an_agent_with_its_own_checkpointer_has_a_timeline(sqlite):
    react(one_call_model("echo", value=1), [echo], db=sqlite, checkpointer=InMemorySaver()).run(
        "Hi.", thread_id="t"
    )

    assert told(sqlite) == ["user", "model model", "tool echo", "model model"]


def test_a_slow_write_is_under_way(db, cli):
    done = threading.Event()
    slow = tool(lambda: done.wait(60), name="ship", description="Ship it.")
    agent = react(one_call_model("ship"), [slow], db=db)
    running = threading.Thread(target=agent.run, args=["Ship."], kwargs={"thread_id": "t"})
    running.start()
    try:
        wait_for(lambda: Threads(db).runs() and story_of(connect(db), "t").writes)
        assert told(db) == ["user", "model model", "tool ship (under way)"]
        assert "ship · write · under way" in cli("runs", "show", "t")
    finally:
        done.set()
        running.join()
    assert [write.outcome for write in story_of(connect(db), "t").writes] == ["done"]


def die_while_paying(db):
    signal_self_at("after the effect", signal.SIGKILL)
    paying_agent("react", payments(approval=False)[0], db).run("Pay.", thread_id="t")


def test_a_killed_run_is_stopped_and_its_write_unknown(db, cli):
    assert Child(die_while_paying, db).result() == signal.SIGKILL
    lapse_leases(db)

    assert told(db) == ["user", "model model", "tool pay (unknown)"]
    for shown in (cli("runs", "show", "t"), cli("runs", "list")):
        assert ("stopped" in shown, "running" in shown) == (True, False)


def test_the_first_releases_runs_show_their_calls_and_decisions(stored):
    for run in Threads(stored).runs(limit=1000):
        assert len(spans(stored, "model", run.thread_id)) == run.usage.steps, run.thread_id
    for name in WRITING:
        lines = [line.strip() for line in told(stored, f"{name}, finished")]
        at = lines.index("request approval of pay")
        assert (name, lines[at + 1 : at + 3]) == (name, ["decision approved by ops", "tool pay"])
        assert "tool pay (unknown)" in map(str.strip, told(stored, f"{name}, after the effect"))


def test_the_command_shows_any_run_of_a_thread_as_its_page_does(db, cli):
    replanner(db).run("Pay.", thread_id="t")
    plan_execute(one_call_model("echo", value="later"), [echo], db=db).run("Again.", thread_id="t")
    first = Threads(db).runs()[1].id
    assert first in cli("runs", "list", "--thread", "t")

    shown = cli("runs", "show", "t", "--run", first)

    labels = re.findall(r"^ {0,8}(\w+) ", shown, re.MULTILINE)
    assert labels == [*(line.split()[0] for line in told(db, run_id=first)), "completed"]
    assert ("The line is down." in shown, "later" in shown) == (True, False)
    assert re.search(r"planner · step 2 · [\d,]+ tokens · [\d.]+ m?s · \d\d:\d\d:\d\d", shown)
    as_json = json.loads(cli("runs", "show", "t", "--run", first, "--json"))
    assert (as_json["id"], as_json["spans"][2]["title"]) == (first, "plan 1")


def test_the_command_says_that_a_thread_has_no_such_run(sqlite):
    react(ScriptedModel(["Hello."]), db=sqlite).run("Hi.", thread_id="t")

    refused = planloom("runs", "show", "t", "--run", "nosuch", "--db", sqlite)

    assert (refused.returncode, refused.stderr) == (1, "Error: Thread 't' has no run 'nosuch'.\n")

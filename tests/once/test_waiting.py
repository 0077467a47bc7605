import asyncio
import json
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from itertools import product

import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from planloom import Budget, Inbox, Threads, create_agent, current_run, from_graph, react, tool
from planloom.agents.timeline.story import story_of
from planloom.errors import (
    ConfigError,
    DecisionError,
    InputError,
    ThreadAccessError,
    ThreadWaitingError,
    UnknownThreadError,
)
from planloom.evals import Case, evaluate
from planloom.storage import waits
from planloom.storage.connect import connect
from planloom.testing import ReplayError, ScriptedModel, call, replay
from tests.operate import chaser
from tests.operate.chaser import DAYS
from tests.operate.test_workers import sweep
from tests.support.agents import build, one_call_model, payments, results, thread
from tests.support.processes import Child, lapse_leases


def later(db, seconds):
    chaser.let_time_pass(connect(db), seconds)


def graph_of(*nodes, **options):
    """The nodes run side by side. What each returns is said, as JSON."""

    def saying(node):
        async def say_async(state):
            return {"messages": [("ai", json.dumps(await node(current_run())))]}

        def say(state):
            return {"messages": [("ai", json.dumps(node(current_run())))]}

        return say_async if asyncio.iscoroutinefunction(node) else say

    builder = StateGraph(MessagesState)
    for number, node in enumerate(nodes):
        builder.add_node(f"n{number}", saying(node)).add_edge(START, f"n{number}")
    return from_graph(builder, **options)


def said(run):
    assert run.status == "completed"
    return [json.loads(message.text) for message in run.state["messages"] if message.type == "ai"]


def listening(effect="read", timeout=None):
    heard = []

    def listen() -> object:
        """Wait for the reply."""
        heard.append(current_run().wait_for_signal("reply", timeout=timeout))
        return heard[-1]

    return tool(listen, effect=effect), heard


@pytest.fixture
def outbox(tmp_path, monkeypatch):
    monkeypatch.setenv("OUTBOX", str(tmp_path / "outbox"))
    return lambda: (tmp_path / "outbox").read_text().split()


def test_the_mail_is_sent_once_and_chased_after_three_days(db, outbox):
    agent = chaser.agent(db)
    run = agent.run("Go.", thread_id="t", budget=Budget(seconds=600))
    assert (run.status, run.reason, run.pending) == ("waiting", "signal", [])

    later(db, 2 * DAYS)
    assert (agent.resume("t").status, sweep(agent), outbox()) == ("waiting", ["waiting"], ["hello"])

    later(db, 2 * DAYS)
    run = agent.resume("t")
    assert (run.status, run.answer, outbox()) == ("completed", "no reply", ["hello", "chasing"])


@pytest.mark.parametrize("by", ["signal", "time"])
def test_a_sweep_wakes_it(db, outbox, by):
    (agent := chaser.agent(db)).run("Go.", thread_id="t")
    Threads(db).signal("t", "reply", "yes") if by == "signal" else later(db, 4 * DAYS)

    assert sweep(agent) == ["completed"]
    assert Threads(db).runs()[0].answer == ("yes" if by == "signal" else "no reply")


def _resume(db, outbox):
    os.environ["OUTBOX"] = outbox
    return chaser.agent(db).resume("t").answer


def test_a_signal_that_a_killed_process_took_is_not_lost_and_no_second_is_taken(db, outbox, tmp_path):
    (agent := chaser.agent(db)).run("Go.", thread_id="t")
    for value in ("first", "second"):
        Threads(db).signal("t", "reply", value)
    (tmp_path / "die").touch()

    assert Child(_resume, db, str(tmp_path / "outbox")).result() == signal.SIGKILL
    lapse_leases(db)
    assert (agent.resume("t").answer, outbox()) == ("first", ["hello"])
    assert agent.run("Again.", thread_id="t").answer == "second"


def _as_a_child(model, tools, **options):
    child = tool(react(model, tools), name="helper", description="Helps.")
    return react(one_call_model("helper", goal="Listen."), [child], **options)


KINDS = ["react", "plan_execute", "reflexion", "reasoning", create_agent, _as_a_child]


@pytest.mark.parametrize(
    ("kind", "effect"), [*product(KINDS, ["read", "write"]), ("tree_of_thoughts", "read")]
)
def test_a_tool_waits_in_any_agent_and_nobody_is_asked(sqlite, kind, effect):
    (listen, heard), asked, model = listening(effect), [], one_call_model("listen")
    options = {"db": sqlite, "on_request": asked.append}
    agent = kind(model, [listen], **options) if callable(kind) else build(kind, model, [listen], **options)

    for run in (agent.run("Listen.", thread_id="t"), agent.resume("t")):
        assert (run.status, run.reason, run.pending) == ("waiting", "signal", [])
    Threads(sqlite).signal("t", "reply", {"ok": True})

    assert (sweep(agent), heard) == (["completed"], [{"ok": True}])
    assert (asked, Inbox(sqlite).audit()) == ([], [])


@pytest.mark.parametrize("kind", ["react", "plan_execute", create_agent])
def test_a_tool_sends_its_mail_once_through_call_tool(sqlite, outbox, kind):
    follow_up = tool(lambda: chaser.chase({})["messages"][0][1], name="follow_up", description="Chases.")
    given = one_call_model("follow_up"), [follow_up, chaser.send_mail]
    agent = kind(*given, db=sqlite) if callable(kind) else build(kind, *given, db=sqlite)
    assert [agent.run("Go.", thread_id="t").reason, agent.resume("t").reason] == ["signal"] * 2
    later(sqlite, 4 * DAYS)

    assert (agent.resume("t").status, outbox()) == ("completed", ["hello", "chasing"])


def test_a_timeout_that_a_write_does_not_catch_is_an_error_for_the_model_and_no_unknown_outcome(sqlite):
    agent = react(one_call_model("listen"), [listening("write", timeout=DAYS)[0]], db=sqlite)
    agent.run("Listen.", thread_id="t")
    later(sqlite, DAYS)

    assert results(agent.resume("t").state)[0]["error"] == "No signal 'reply' came in time."


def test_a_loop_of_waits_takes_each_signal_once_and_in_order(db):
    agent = graph_of(lambda run: [run.wait_for_signal("n") for _ in range(4)], db=db)
    agent.submit("Go.", thread_id="t")
    for number in (1, 2):  # before the run has begun
        Threads(db).signal("t", "n", number)
    Threads(db).signal("t", "other", 9)
    for number in (3, 4):
        assert sweep(agent) == ["waiting"]
        asyncio.run(Threads(db).asignal("t", "n", number))

    assert said(agent.resume("t")) == [[1, 2, 3, 4]]


def test_each_call_of_a_tool_has_its_own_pause(sqlite):
    @tool(effect="read")
    def nap() -> str:
        """Sleep for a day."""
        current_run().pause_for(DAYS)
        return "rested"

    agent = graph_of(lambda run: [run.call_tool("nap", {}).text for _ in range(2)], tools=[nap], db=sqlite)
    assert agent.run("Go.", thread_id="t").reason == "timer"
    later(sqlite, DAYS)
    assert agent.resume("t").status == "waiting"
    later(sqlite, DAYS)
    assert said(agent.resume("t")) == [["rested", "rested"]]


def test_a_length_that_is_worked_out_from_the_clock_counts_the_first_time(sqlite):
    lengths = iter([DAYS, 9 * DAYS, -5])
    agent = graph_of(lambda run: run.pause_for(next(lengths)), db=sqlite)
    agent.run("Go.", thread_id="t")
    agent.resume("t")
    later(sqlite, DAYS)

    assert said(agent.resume("t")) == [None]


def test_branches_wait_side_by_side_and_beside_an_approval(db):
    async def both(run):
        return await asyncio.gather(run.await_for_signal("a"), run.apause_for(DAYS))

    (pay, paid), threads = payments(approval=True), Threads(db)
    agent = graph_of(both, lambda run: run.call_tool("pay", {"to": "ann"}).text, tools=[pay], db=db)
    run = agent.run("Go.", thread_id="t")
    assert (set(run.reason.split(", ")), len(run.pending)) == ({"tool_approval", "signal", "timer"}, 1)

    agent.invoke(Command(resume={"type": "approve"}), thread())
    threads.signal("t", "a", "A")
    assert (agent.resume("t").reason, paid) == ("timer", ["ann"])
    later(db, DAYS)
    assert said(agent.resume("t")) == [["A", None], "paid ann"]


def test_a_signal_counts_by_when_it_came_not_by_when_the_run_wakes(db, outbox):
    agent, threads = chaser.agent(db), Threads(db)
    for thread_id in ("in time", "late"):
        agent.run("Go.", thread_id=thread_id)
    threads.signal("in time", "reply", "yes")
    later(db, 4 * DAYS)
    threads.signal("late", "reply", "yes")

    assert [agent.resume(each).answer for each in ("in time", "late")] == ["yes", "no reply"]
    assert agent.run("Again.", thread_id="late").answer == "yes"


def test_signals_that_race_their_waits_are_each_taken_once(postgres):
    agent, threads = graph_of(lambda run: run.wait_for_signal("n"), db=postgres), Threads(postgres)
    agent.run("Go.", thread_id="t")
    db, start = connect(postgres), threading.Barrier(8)
    run_id = threads.runs()[0].id

    def race(number):
        start.wait()
        if number % 2:
            return threads.signal("t", "m", number)
        return waits.reach(
            db, waits.Draft(id=str(number), thread_id="t", run_id=run_id, signal="m", seconds=None)
        )

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(race, range(80)))

    taken = [wait.value for wait in waits.of_run(db, "t", run_id).values() if wait.signal == "m"]
    assert sorted(taken) == list(range(1, 80, 2))


def test_a_wait_that_the_node_no_longer_reaches_takes_no_signal(sqlite):
    names = iter(["a", "b", "b", "a"])

    def changeable(run):
        if (name := next(names)) == "a":
            return run.wait_for_signal(name)
        return [run.wait_for_signal(name), run.wait_for_signal("a"), run.wait_for_signal("a", timeout=0)]

    agent = graph_of(changeable, db=sqlite)
    agent.run("Go.", thread_id="t")
    agent.resume("t")
    Threads(sqlite).signal("t", "a", 1)

    assert sweep(agent) == ["waiting"]
    assert [row["value"] for row in connect(sqlite).query("SELECT value FROM planloom_signals")] == ["1"]


def test_a_sleeping_thread_takes_no_message_and_no_resume_value(sqlite):
    agent = graph_of(lambda run: [run.wait_for_signal("go"), interrupt("Sure?")], db=sqlite)
    agent.run("Go.", thread_id="t")

    with pytest.raises(ThreadWaitingError, match="waiting for the signal 'go', with no time limit"):
        agent.run("Hello?", thread_id="t")
    with pytest.raises(DecisionError, match=r"Threads\.signal"):
        agent.invoke(Command(resume="yes"), thread())
    Threads(sqlite).signal("t", "go")
    assert agent.resume("t").reason == "interrupt"
    assert agent.invoke(Command(resume="yes"), thread())["messages"][-1].text == '[null, "yes"]'


def test_a_cancelled_run_never_wakes_and_leaves_no_signal_for_the_next(db, outbox):
    (agent := chaser.agent(db)).run("Go.", thread_id="t")
    Threads(db).signal("t", "other")
    agent.cancel("t")
    later(db, 4 * DAYS)

    assert (sweep(agent), outbox()) == (["cancelled"], ["hello"])
    assert "waits" not in Threads(db).runs()[0].reason
    assert connect(db).query("SELECT * FROM planloom_signals") == []


@pytest.mark.parametrize("how", ["erase", "prune", "server"])
def test_values_go_with_their_thread(db, outbox, how):
    agent, threads = chaser.agent(db), Threads(db)
    agent.run("Go.", thread_id="t")
    for value in ("taken", "kept"):
        threads.signal("t", "reply", value)
    assert threads.prune(older_than=timedelta(0)) == []

    if how == "prune":
        agent.resume("t")
        threads.prune(older_than=timedelta(0))
    else:
        threads.erase("t") if how == "erase" else agent.checkpointer.delete_thread("t")

    assert connect(db).query("SELECT id FROM planloom_waits UNION SELECT id FROM planloom_signals") == []
    with pytest.raises(UnknownThreadError):
        threads.signal("t", "reply")


def test_only_the_owner_can_signal(db, outbox):
    (agent := chaser.agent(db)).run("Go.", thread_id="t", tenant="acme", user="ann")
    for stranger in (Threads(db, tenant="rival"), Threads(db, tenant="acme", user="bob")):
        with pytest.raises(ThreadAccessError):
            stranger.signal("t", "reply", "forged")
    Threads(db, tenant="acme").signal("t", "reply", "it's \0 ours; ?")

    assert agent.resume("t").answer == "it's \0 ours; ?"


@pytest.mark.parametrize("where", ["node", "tool"])
def test_a_replay_never_sleeps(sqlite, tmp_path, where):
    def both(run):
        return [run.pause_for(DAYS), run.wait_for_signal("reply", timeout=DAYS)]

    listen = tool(lambda: both(current_run()), name="listen", description="Listens.", effect="read")
    agent = (
        graph_of(both, db=sqlite) if where == "node" else react(one_call_model("listen"), [listen], db=sqlite)
    )
    threads, file = Threads(sqlite), tmp_path / "run.json"
    agent.run("Go.", thread_id="t")
    threads.export("t", file)
    assert replay(file, agent).status == "waiting"

    later(sqlite, DAYS)
    threads.signal("t", "reply", "yes")
    answer = agent.resume("t").answer
    threads.export("t", file)
    assert replay(file, agent).answer == answer == ('[null, "yes"]' if where == "node" else "done")
    if where == "node":
        with pytest.raises(ReplayError, match=r"now waits for the signal 'other'.*it pauses for a time"):
            replay(file, graph_of(lambda run: run.wait_for_signal("other")))


def test_a_fork_plays_the_waits_before_its_step_and_keeps_them_when_it_pauses(sqlite):
    def node(run):
        return [run.wait_for_signal("a"), run.call_model("Hi.").text, run.wait_for_signal("b")]

    agent, threads = graph_of(node, model=ScriptedModel(["old", "new"]), db=sqlite), Threads(sqlite)
    agent.run("Go.", thread_id="t")
    for name in "ab":
        threads.signal("t", name, name)
        agent.resume("t")

    fork = agent.fork("t", step=1)
    threads.signal(fork.thread_id, "b", "B")
    assert (fork.status, said(agent.resume(fork.thread_id))) == ("waiting", [["a", "new", "B"]])


def test_in_an_eval_time_passes_at_once_and_no_signal_comes():
    def timed(run):
        run.pause_for(DAYS)
        try:
            return run.wait_for_signal("reply", timeout=DAYS)
        except TimeoutError:
            return "none"

    def for_ever(run):
        while True:
            run.pause_for(60)

    agents = {"timed": timed, "untimed": lambda run: run.wait_for_signal("reply"), "for ever": for_ever}
    report = evaluate(
        [Case(task="Go.", expected='"none"')], {name: graph_of(node) for name, node in agents.items()}
    )

    assert {trial.agent: trial.status for trial in report.trials} == {
        "timed": "completed",
        "untimed": "waiting",
        "for ever": "waiting",
    }


def test_an_agent_with_a_checkpointer_of_its_own_waits_too(sqlite):
    agent = graph_of(lambda run: run.wait_for_signal("reply"), db=sqlite, checkpointer=InMemorySaver())
    agent.run("Go.", thread_id="t")
    Threads(sqlite).signal("t", "reply", 1)

    assert said(agent.resume("t")) == [1]
    assert [span.text for span in story_of(connect(sqlite), "t").spans if span.kind == "wait"] == [
        "The signal came: 1"
    ]


def test_an_agent_that_is_a_node_of_a_plain_graph_goes_on_when_that_is_called(sqlite):
    listen, heard = listening()
    agent = react(ScriptedModel([call("listen"), "done"]), [listen], db=sqlite)
    graph = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent")
    graph = graph.compile(checkpointer=InMemorySaver())

    [shown] = graph.invoke({"messages": [("user", "Go.")]}, thread())["__interrupt__"]
    assert shown.value == {"planloom_waits_for": {"signal": "reply", "until": None}}
    Threads(sqlite).signal("t", "reply", 1)
    assert (graph.invoke(None, thread())["messages"][-1].text, heard) == ("done", [1])


@pytest.mark.parametrize("options", [{}, {"checkpointer": InMemorySaver()}])
def test_it_needs_a_database(options):
    with pytest.raises(ConfigError, match="db="):
        graph_of(lambda run: run.pause_for(1), **options).run("Go.")


@pytest.mark.parametrize(
    "seconds", [-1, float("nan"), float("inf"), 10**400, time.time(), "3", True, timedelta(days=1)], ids=type
)
def test_a_bad_length_is_refused(sqlite, seconds):
    for node in (lambda run: run.pause_for(seconds), lambda run: run.wait_for_signal("a", timeout=seconds)):
        with pytest.raises(InputError, match="seconds"):
            graph_of(node, db=sqlite).run("Go.")


def test_a_bad_signal_is_refused_and_nothing_is_kept(sqlite, outbox, monkeypatch):
    chaser.agent(sqlite).run("Go.", thread_id="t")
    threads, deep = Threads(sqlite), json.loads("[" * 300 + "]" * 300)
    for name in ("", " ", "a\0", "a\n", "a" * 201, 5, None):
        with pytest.raises(InputError, match="name"):
            threads.signal("t", name)
    for value in (object(), float("nan"), {1, 2}, "\ud800", "x" * 300_000, deep):
        with pytest.raises(InputError, match="value"):
            threads.signal("t", "reply", value)
    with pytest.raises(UnknownThreadError, match="no thread 'nope'"):
        threads.signal("nope", "reply")
    assert connect(sqlite).query("SELECT * FROM planloom_signals") == []

    monkeypatch.setattr(waits, "MOST_KEPT", 1)
    threads.signal("t", "typo")
    with pytest.raises(InputError, match="no wait has taken"):
        threads.signal("t", "typo")
    threads.signal("t", "reply")  # which is awaited, so it needs no room

"""The statements that a run saves at its start and its end cost it no guarantee."""

import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from langchain.agents.middleware import ModelCallLimitMiddleware, ToolCallLimitMiddleware
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.graph import START, MessagesState, StateGraph

from planloom import Threads, create_agent, from_graph, react, teams, tool
from planloom.errors import LeaseLostError
from planloom.runtime.lifecycle import saving
from planloom.storage import leases, queue, runs
from planloom.storage.connect import connect
from planloom.testing import ScriptedModel, call
from planloom.workers.advance import Crew
from tests.operate.test_workers import sweep
from tests.support.processes import Child, lapse_leases

THREAD = {"configurable": {"thread_id": "t"}}
HELLO = {"messages": [("user", "Hi.")]}


@pytest.fixture(autouse=True)
def no_save_by_the_clock(monkeypatch):
    monkeypatch.setattr(saving, "LONGEST_WAIT", 60)


def test_a_lease_sees_a_checkpoint_that_was_committed_while_it_waited(postgres):
    db = connect(postgres)
    (first := leases.Lease(db, "t", "")).acquire()
    second = leases.Lease(db, "t", "")
    with ThreadPoolExecutor() as pool, psycopg.connect(postgres) as last_save:
        last_save.execute(
            "INSERT INTO checkpoints (thread_id, checkpoint_id, checkpoint) VALUES ('t', '1', '{}')"
        )
        last_save.execute("DELETE FROM planloom_leases")
        taking = pool.submit(second.acquire)
        while not db.query(
            "SELECT 1 FROM pg_stat_activity WHERE query LIKE 'INSERT%' AND wait_event_type = 'Lock'"
        ):
            time.sleep(0.01)
        last_save.commit()

    assert (first.head, taking.result(), second.head) == (None, True, "1")
    first.release(), second.release()


@pytest.mark.parametrize("is_steered", [False, True])
def test_a_last_save_whose_answer_is_lost_still_ends_the_run(is_steered, postgres, monkeypatch):
    execute, dropped = psycopg.Cursor.execute, []

    def drop_once(cursor, sql, *args, **kwargs):
        result = execute(cursor, sql, *args, **kwargs)
        if "released AS" in sql and not dropped:
            dropped.append(sql)
            raise psycopg.OperationalError("server closed the connection unexpectedly")
        return result

    monkeypatch.setattr(psycopg.Cursor, "execute", drop_once)
    agent = react(
        ScriptedModel([lambda sent: (is_steered and agent.steer("t", "More.")) or "Hello.", "Again."]),
        db=postgres,
    )

    assert (agent.run("Hi.", thread_id="t").answer, len(dropped)) == ("Hello.", 1)
    assert len(agent.run("Hi.", thread_id="t").state["messages"]) == 4 + is_steered


@pytest.mark.parametrize("place", ["first", "last"])
def test_a_run_whose_first_or_last_save_fails_is_recorded_as_failed(place, db):
    unsavable = {"response_metadata": {"handle": object()}}
    reply = AIMessage("Hello.", **unsavable if place == "last" else {})
    task = HumanMessage("Hi.", **unsavable if place == "first" else {})

    with pytest.raises(TypeError):
        react(ScriptedModel([reply]), db=db).invoke({"messages": [task]}, THREAD)

    [run] = Threads(db).runs()
    assert (run.status, "TypeError" in run.reason, leases.is_held(connect(db), "t")) == (
        "failed",
        True,
        False,
    )


def test_a_run_that_has_lost_its_lease_saves_no_last_checkpoint(db):
    def answer_too_late(sent):
        connect(db).query("DELETE FROM planloom_leases")
        return "Hello."

    agent = react(ScriptedModel([answer_too_late]), db=db)
    with pytest.raises(LeaseLostError):
        agent.run("Hi.", thread_id="t")

    assert (len(agent.get_state(THREAD).values["messages"]), Threads(db).runs()[0].status) == (1, "running")


def test_a_steer_that_comes_with_the_last_reply_goes_with_the_next_message(db):
    model = ScriptedModel([lambda sent: agent.steer("t", "In French.") or "Hello.", "Bonjour."])
    agent = react(model, db=db)

    agent.run("Hi.", thread_id="t")
    agent.run("Again.", thread_id="t")

    assert [message.text for message in model.calls[1].messages[-2:]] == ["In French.", "Again."]
    assert not leases.is_held(connect(db), "t")


def test_whoever_is_shown_the_last_state_can_read_it_at_once(db):
    agent, read = react(ScriptedModel(lambda sent: "Hello."), db=db), []

    class Reader(BaseCallbackHandler):
        def on_chain_end(self, outputs, *, parent_run_id=None, **_):
            if parent_run_id is None:
                read.append(agent.get_state(THREAD).values["outcome"])

    for state in agent.stream(HELLO, THREAD, stream_mode="values"):
        if state["outcome"]:
            read.append(agent.get_state(THREAD).values["outcome"])
    agent.invoke(HELLO, THREAD | {"callbacks": [Reader()]})

    assert [outcome["answer"] for outcome in read] == ["Hello.", "Hello."]


def test_a_sync_reader_that_leaves_in_the_middle_of_a_reply_starts_no_tool(db):
    paid = []
    pay = tool(lambda: paid.append(1), name="pay")
    agent = react(ScriptedModel([["I will pay it now.", call("pay")]]), [pay], db=db)

    tokens = agent.stream(HELLO, THREAD, stream_mode="messages")
    first, _ = next(tokens)
    time.sleep(0.3)  # for a run that wrongly went on to get there
    tokens.close()

    assert (first.text, paid, leases.is_held(connect(db), "t")) == ("I ", [], False)


def test_nor_the_node_after_one_that_left_a_reply_half_read(db):
    model, paid = ScriptedModel(["One two three."]), []
    graph = StateGraph(MessagesState).add_edge(START, "peek")
    graph.add_sequence([("peek", lambda state: next(model.stream("Hi.")) and None), ("pay", paid.append)])

    tokens = from_graph(graph, db=db).stream(HELLO, THREAD, stream_mode="messages")
    next(tokens)
    time.sleep(0.3)
    tokens.close()

    assert paid == []


def die(*_):
    signal.raise_signal(signal.SIGKILL)


def map_until_killed(db):
    saving.LONGEST_WAIT = 60
    teams.map_reduce(react(ScriptedModel(["A", "B", die])), db=db, concurrency=1).run(
        "a\nb\nc", thread_id="t"
    )


def test_a_killed_map_of_single_calls_asks_again_only_for_the_unfinished_item(db):
    assert Child(map_until_killed, db).result() == signal.SIGKILL
    lapse_leases(db)

    run = teams.map_reduce(
        react(ScriptedModel(["C"])), lambda _, rows: [r["answer"] for r in rows], db=db
    ).resume("t")

    assert (run.answer, run.usage.steps) == ('["A", "B", "C"]', 4)
    assert connect(db).query("SELECT DISTINCT checkpoint_ns FROM checkpoints") == [{"checkpoint_ns": ""}]


def limited(script, look, db):
    limits = [ModelCallLimitMiddleware(run_limit=5), ToolCallLimitMiddleware(run_limit=5)]
    return create_agent(
        ScriptedModel(script), [tool(look, name="look", effect="read")], middleware=limits, db=db
    )


def look_until_killed(db, script, look):
    saving.LONGEST_WAIT = 60
    limited(script, look, db).run("Look.", thread_id="t")


def die_looking():
    die()


def see():
    return "seen"


@pytest.mark.parametrize(
    ("script", "look", "result"), [([call("look")], die_looking, "again"), ([call("look"), die], see, "seen")]
)
def test_call_limits_hold_back_no_finished_work_past_the_next_call(script, look, result, db):
    assert Child(look_until_killed, db, script, look).result() == signal.SIGKILL
    lapse_leases(db)

    run = limited(["Done."], lambda: "again", db).resume("t")

    assert [message.text for message in run.state["messages"]] == ["Look.", "", result, "Done."]


def test_a_threads_messages_are_read_once_and_while_its_checkpoint_is(postgres, monkeypatch):
    agent = react(model := ScriptedModel(["One.", "Two."]), db=postgres)
    agent.run("First.", thread_id="t")
    saver, together = agent.checkpointer, threading.Barrier(2, timeout=10)
    for name in ("get_tuple", "get_delta_channel_history"):

        def read(*args, stock=getattr(saver, name), **kwargs):  # noqa: B008
            together.wait()
            return stock(*args, **kwargs)

        monkeypatch.setattr(saver, name, read)

    run = agent.run("Second.", thread_id="t")

    assert [message.text for message in run.state["messages"]] == ["First.", "One.", "Second.", "Two."]
    assert len(model.calls) == 2


def test_a_queued_run_that_is_cancelled_just_before_its_first_save_asks_no_model(db, monkeypatch):
    agent, begin = react(model := ScriptedModel(["Hello."]), db=db), runs.begin
    agent.submit("Hi.", thread_id="t")
    monkeypatch.setattr(runs, "begin", lambda *args: agent.cancel("t") or begin(*args))

    sweep(agent)

    assert (runs.latest(connect(db), "t").status, model.calls) == ("cancelled", [])


def test_another_worker_that_looks_just_after_a_queued_runs_first_save_does_not_cancel_it(db, monkeypatch):
    agent, begin, seen = react(ScriptedModel(["Hello."]), db=db), runs.begin, []
    agent.submit("Hi.", thread_id="t")

    def begin_and_look(*args):
        has_others = begin(*args)
        seen.append(Crew([agent])._ready_to_start("t"))
        return has_others

    monkeypatch.setattr(runs, "begin", begin_and_look)

    assert (sweep(agent), seen, queue.oldest(connect(db), "t")) == (["completed"], [None], None)

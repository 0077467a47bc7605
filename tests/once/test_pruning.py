"""Deleting threads, while others want them."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import psycopg
import pytest

from planloom import Threads, react, tool
from planloom.errors import ThreadBusyError, ThreadWaitingError
from planloom.storage import retention, runs
from planloom.storage.connect import connect
from planloom.storage.leases import Lease
from planloom.testing import ScriptedModel, call
from planloom.workers.advance import Crew
from tests.support.agents import decide, payments, results
from tests.support.bank import paying_agent
from tests.support.system import wait_for


def prune(db):
    return Threads(db).prune(older_than=timedelta(0))


def finished(db, *thread_ids):
    """An agent that answers with all that it has been told on the thread."""
    model = ScriptedModel(lambda sent: " ".join(m.text for m in sent.messages if m.type == "human"))
    agent = react(model, db=db)
    for thread_id in thread_ids:
        agent.run("One.", thread_id=thread_id)
    return agent


def answer_to_the_queued_message(agent):
    asyncio.run(Crew([agent]).advance("t", "react"))
    return agent.resume("t").answer


def test_a_thread_with_a_message_queued_is_left(db):
    agent = finished(db, "t", "idle")
    for thread_id in ("t", "new"):
        agent.submit("Two.", thread_id=thread_id)
        with pytest.raises(ThreadWaitingError, match="message queued"):
            Threads(db).delete(thread_id)

    assert prune(db) == ["idle"]
    assert answer_to_the_queued_message(agent) == "One. Two."
    assert prune(db) == ["t"]


@pytest.mark.parametrize("comes", ["submit", "run"])
def test_a_thread_that_is_wanted_after_prune_has_listed_it_is_left(comes, db, monkeypatch):
    agent, delete = finished(db, "t"), retention.delete_thread

    def late(*args):
        getattr(agent, comes)("Two.", thread_id="t")
        delete(*args)

    connect(db).query("UPDATE planloom_runs SET saved_at = saved_at - 7200")
    monkeypatch.setattr(retention, "delete_thread", late)

    assert Threads(db).prune(older_than=timedelta(hours=1)) == []
    assert answer_to_the_queued_message(agent) == "One. Two."


def test_a_message_that_comes_halfway_through_the_deletion_undoes_it(postgres):
    """SQLite has one writer at a time, so there it comes before or after."""
    agent = finished(postgres, "t")
    with ThreadPoolExecutor() as pool, psycopg.connect(postgres) as blocker:
        blocker.execute("SELECT 1 FROM planloom_runs FOR UPDATE")
        pruned = pool.submit(prune, postgres)
        blocked = "SELECT 1 FROM pg_stat_activity WHERE ? = ANY(pg_blocking_pids(pid))"
        wait_for(lambda: connect(postgres).query(blocked, blocker.info.backend_pid))
        agent.submit("Two.", thread_id="t")

    assert pruned.result() == []
    assert answer_to_the_queued_message(agent) == "One. Two."


def test_a_run_that_has_no_row_yet_is_left(db, monkeypatch):
    agent, begin, starting, go_on = finished(db, "t"), runs.begin, threading.Event(), threading.Event()
    monkeypatch.setattr(runs, "begin", lambda *args: (starting.set(), go_on.wait(60), begin(*args))[-1])
    with ThreadPoolExecutor() as pool:
        run = pool.submit(agent.run, "Two.", thread_id="t")
        starting.wait(60)
        pruned = prune(db)
        go_on.set()

    assert (pruned, run.result().answer) == ([], "One. Two.")


def test_a_thread_on_which_an_agent_is_starting_as_a_node_is_left(db):
    finished(db, "t")
    (lease := Lease(connect(db), "t", "node:1")).acquire()

    assert prune(db) == []
    with pytest.raises(ThreadBusyError):
        Threads(db).delete("t")
    lease.release()
    assert prune(db) == ["t"]


def test_a_run_that_races_a_prune_has_its_whole_history_or_none(db):
    agent, start = finished(db), threading.Barrier(2)
    with ThreadPoolExecutor() as pool:
        for thread_id in map(str, range(15)):
            agent.run("One.", thread_id=thread_id)
            connect(db).query("UPDATE planloom_runs SET saved_at = saved_at - 7200")
            pruned = pool.submit(lambda: (start.wait(), Threads(db).prune(older_than=timedelta(hours=1)))[1])
            start.wait()
            answer = agent.run("Two.", thread_id=thread_id).answer

            assert answer == ("Two." if thread_id in pruned.result() else "One. Two.")
            assert agent.resume(thread_id).answer == answer


def test_a_thread_whose_child_waits_is_left(db):
    pay, paid = payments()
    agent = paying_agent("agent as a tool", pay, db)
    [request] = agent.run("Pay.", thread_id="t").pending

    assert prune(db) == []
    assert (decide(agent, request)["outcome"]["status"], paid) == ("completed", ["ann"])


def test_a_fork_keeps_its_large_results_and_its_warning_when_its_source_is_pruned(db):
    pay, paid = payments()
    report = tool(lambda: "line\n" * 50_000 + "the end", name="report", effect="read")

    def reply(sent):
        said = [message for message in sent.messages if message.type == "tool"]
        return [call("report"), call("pay", to="ann"), "done"][len(said)]

    agent = react(ScriptedModel(reply), [report, pay], db=db)
    decide(agent, *agent.run("Go.", thread_id="t").pending)
    fork = agent.fork("t", step=2)

    assert prune(db) == ["t"]
    [request] = agent.resume(fork.thread_id).pending
    assert request.warnings
    [kept] = connect(db).query("SELECT thread_id, body FROM planloom_results")
    assert (kept["thread_id"], bytes(kept["body"])[-7:]) == (fork.thread_id, b"the end")
    assert (results(decide(agent, request))[-1], paid) == ("paid ann", ["ann", "ann"])


def add_copies(db, count):
    """Of the one stored run, each on a thread of its own."""
    columns = "id, ns, parent, agent, pattern, task, status, limits, spent, created_at, saved_at, seen_at"
    connect(db).query(
        f"""WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {count})
        INSERT INTO planloom_runs (thread_id, {columns}) SELECT 'copy ' || n, {columns}
        FROM planloom_runs, numbers"""
    )


def test_prune_goes_past_the_first_hundred(db):
    agent = finished(db, "t")
    add_copies(db, 120)
    agent.submit("Two.", thread_id="copy 101")

    assert len(prune(db)) == 120
    assert {run.thread_id for run in Threads(db).runs()} == {"copy 101"}

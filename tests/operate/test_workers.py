import asyncio
import signal

import pytest
from langchain_core.exceptions import ModelInvalidRequestError
from langgraph.checkpoint.memory import InMemorySaver

from planloom import Inbox, Threads, react
from planloom.errors import InputError
from planloom.storage import listings, queue, runs
from planloom.storage.connect import connect
from planloom.testing import ScriptedModel
from planloom.workers.advance import Crew
from tests.operate import payer
from tests.operate.fleet import run_fleet
from tests.support.agents import one_call_model, payments
from tests.support.bank import Bank, paying_agent
from tests.support.commands import planloom, serving, start
from tests.support.processes import Child, lapse_leases
from tests.support.system import wait_for


def sweep(agent):
    """What a worker does in one pass."""

    async def once():
        crew = Crew([agent])
        for job in await crew.due():
            await crew.advance(*job)

    asyncio.run(once())
    return [run.status for run in listings.runs(agent.agent_config.db, None, None, 100)]


def test_runs_finish_once_over_three_workers_though_they_are_killed(postgres, tmp_path):
    tally = run_fleet(postgres, tmp_path, runs=30, most_kills=2)

    assert [tally[what] for what in ("kills", "completed", "paid once", "tool_approval")] == [2, 30, 30, 30]


def test_sigterm_drains_and_a_waiting_run_holds_no_worker(postgres, tmp_path):
    db = f"{postgres}?schema=agents"
    for thread_id in "ab":
        payer.agent(db).submit("Pay.", thread_id=thread_id, user="ann")
    (tmp_path / "hold").touch()
    worker = start(
        "worker", "tests.operate.payer:agent", "--concurrency", "1", "--db", db, BANK=str(tmp_path)
    )
    try:
        wait_for(lambda: len(Inbox(db).pending()) == 2)
        Inbox(db).approve(Inbox(db).pending(thread_id="a")[0].id, by="ops")
        assert wait_for(lambda: Bank(tmp_path / "a").payments)[0]["to"] == "ann"

        worker.terminate()
        (tmp_path / "hold").unlink()

        assert worker.wait(60) == 0
    finally:
        worker.kill()
    assert {run.thread_id: run.status for run in Threads(db).runs()} == {"a": "completed", "b": "waiting"}


def test_on_sqlite_serve_runs_and_resumes_by_itself(sqlite, tmp_path):
    assert "need Postgres" in planloom("worker", "tests.operate.payer:agent", "--db", sqlite).stderr
    with serving("tests.operate.payer:agent", PLANLOOM_DB=sqlite, BANK=str(tmp_path)):
        payer.agent(sqlite).submit("Pay.", thread_id="t")
        Inbox(sqlite).approve(wait_for(Inbox(sqlite).pending)[0].id, by="ops")

        wait_for(lambda: Threads(sqlite).runs(status="completed"))
    assert len(Bank(tmp_path / "t").payments) == 1


def test_messages_to_one_thread_wait_their_turn(db):
    agent = paying_agent("react", payments()[0], db)
    for task in ("First.", "Second."):
        agent.submit(task, thread_id="t")
    assert sweep(agent) == sweep(agent) == ["queued", "waiting"]

    Inbox(db).approve(Inbox(db).pending()[0].id, by="ops")

    assert (sweep(agent), Inbox(db).pending()[0].task) == (["waiting", "completed"], "Second.")


def test_an_expired_request_is_picked_up(db):
    agent = react(one_call_model("pay", to="ann"), [payments(expires=0.05)[0]], db=db)
    agent.submit("Pay.")

    assert wait_for(lambda: sweep(agent) == ["completed"])


def die_after(db, name):
    original = getattr(runs, name)
    setattr(runs, name, lambda *args: (original(*args), signal.raise_signal(signal.SIGKILL)))
    asyncio.run(Crew([react(ScriptedModel(["Hello."]), db=db)]).advance("t", "react"))


@pytest.mark.parametrize("point", ["begin", "save_spent", "end"])
def test_a_retried_job_does_not_submit_its_input_twice(point, db):
    agent = react(ScriptedModel(["Hello."]), db=db)
    agent.submit("Hi.", thread_id="t")
    assert Child(die_after, db, point).result() == signal.SIGKILL
    lapse_leases(db)
    connect(db).query("UPDATE planloom_runs SET seen_at = seen_at - 60")

    assert sweep(agent) == ["completed"]
    assert [message.text for message in agent.resume("t").state["messages"]] == ["Hi.", "Hello."]
    assert queue.oldest(connect(db), "t") is None


def test_a_failing_run_is_tried_three_times_and_then_left(db, monkeypatch):
    monkeypatch.setattr(queue, "RETRY_SECONDS", 0.0)
    model = ScriptedModel(lambda sent: ModelInvalidRequestError("No."))
    agent = react(model, db=db)
    agent.submit("Hi.")

    assert ([sweep(agent) for _ in range(5)], len(model.calls)) == ([["failed"]] * 5, 3)


def test_submit_checks_its_input_and_cancel_withdraws_it(db):
    agent = react(ScriptedModel(), db=db)
    with pytest.raises(InputError):
        agent.submit("Hi.", context=object())
    agent.cancel(agent.submit("Hi."))

    assert sweep(agent) == []


@pytest.mark.parametrize(
    ("meanwhile", "ran"), [(sweep, ["one", "two"]), (lambda agent: agent.cancel("t"), [])]
)
def test_a_worker_that_read_a_message_long_ago_does_not_run_it_again(meanwhile, ran, db, monkeypatch):
    model = ScriptedModel(lambda sent: "ok")
    agent, slow = react(model, db=db), Crew([react(model, db=db)])
    for task in ("one", "two"):
        agent.submit(task, thread_id="t")
    stale = iter([slow._ready_to_start("t")])
    monkeypatch.setattr(slow, "_ready_to_start", lambda thread_id: next(stale, None))
    meanwhile(agent)

    asyncio.run(slow.advance("t", "react"))

    assert [sent.messages[-1].text for sent in model.calls] == ran


def test_a_run_whose_checkpoints_are_elsewhere_is_left_for_its_owner(db):
    pay, paid = payments()
    owner = react(one_call_model("pay", to="ann"), [pay], db=db, checkpointer=InMemorySaver())
    Inbox(db).approve(owner.run("Pay.", thread_id="t").pending[0].id, by="ops")

    assert sweep(react(ScriptedModel(), [pay], db=db)) == ["waiting"]
    assert (owner.resume("t").status, paid) == ("completed", ["ann"])


def die_while_running(db):
    react(ScriptedModel(lambda sent: signal.raise_signal(signal.SIGKILL)), db=db).run("One.", thread_id="t")


def test_a_message_behind_a_callers_dead_run_gets_its_turn(db):
    assert Child(die_while_running, db).result() == signal.SIGKILL
    lapse_leases(db)
    connect(db).query("UPDATE planloom_runs SET seen_at = seen_at - 60")
    agent = react(ScriptedModel(lambda sent: "ok"), db=db)
    agent.submit("Two.", thread_id="t")

    assert sweep(agent) == ["completed", "completed"]

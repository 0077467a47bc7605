"""One writer a thread."""

import asyncio
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from langgraph.types import Command

from planloom import Inbox, PlanloomError, react, tool
from planloom.errors import AlreadyDecidedError, LeaseLostError, ThreadBusyError
from planloom.storage.connect import connect
from planloom.storage.leases import LEASE_SECONDS
from planloom.testing import ScriptedModel, call
from tests.support.agents import ask, one_call_model, results, thread
from tests.support.bank import Bank, paying_agent
from tests.support.processes import CONTEXT, Child, lapse_leases, signal_self_at
from tests.support.system import wait_for


def test_a_second_caller_is_told_that_the_thread_is_busy(db):
    entered, release = threading.Event(), threading.Event()

    def work():
        entered.set()
        release.wait(60)

    agent = react(one_call_model("work"), [work], db=db)
    with ThreadPoolExecutor() as pool:
        first = pool.submit(agent.run, "Go.", thread_id="t")
        entered.wait(60)
        for second in (
            lambda: agent.resume("t"),
            lambda: agent.invoke(ask(), thread()),
            lambda: agent.update_state(thread(), ask()),
        ):
            with pytest.raises(ThreadBusyError, match="busy"):
                second()
        release.set()

    assert first.result().status == "completed"


def test_runs_hold_no_connection(postgres):
    async def main():
        everyone = asyncio.Barrier(30)

        async def meet():
            await everyone.wait()

        agent = react(
            one_call_model("meet"), [meet], db=f"{postgres}{'&' if '?' in postgres else '?'}pool_size=2"
        )
        return await asyncio.gather(*(agent.arun("Go.") for _ in range(30)))

    assert {results(run.state)[0] for run in asyncio.run(main())} == {"null"}


def test_a_holder_whose_event_loop_is_blocked_keeps_its_lease(sqlite):
    def expiry():
        return connect(sqlite).query("SELECT expires_at FROM planloom_leases")[0]["expires_at"]

    async def block():
        before = expiry()
        return wait_for(lambda: expiry() > before)

    assert results(react(one_call_model("block"), [block], db=sqlite).run("Go.").state) == ["true"]


def resume_and_freeze(bank, db, window):
    signal_self_at(window, signal.SIGSTOP)
    return paying_agent("react", bank.tool(), db).resume("t").status


def frozen_at(window, bank, db):
    agent = paying_agent("react", bank.tool(), db)
    Inbox(db).approve(agent.run("Pay Ann.", thread_id="t").pending[0].id, by="ops")
    child = Child(resume_and_freeze, bank, db, window)
    wait_for(lambda: ") T " in Path(f"/proc/{child.process.pid}/stat").read_text())
    return agent, child


def when_free(agent):
    def attempt():
        try:
            return agent.resume("t")
        except ThreadBusyError:
            return None

    return wait_for(attempt)


def test_a_holder_that_wakes_after_its_lease_starts_no_action_and_writes_no_checkpoint(db, tmp_path):
    bank = Bank(tmp_path / "bank")
    agent, child = frozen_at("before the claim", bank, db)
    lapse_leases(db)
    assert agent.resume("t").status == "completed"
    stored = [(saved.checkpoint["id"], saved.pending_writes) for saved in agent.checkpointer.list(thread())]

    child.signal(signal.SIGCONT)

    assert isinstance(child.result(), LeaseLostError)
    assert len(bank.payments) == 1
    assert [
        (saved.checkpoint["id"], saved.pending_writes) for saved in agent.checkpointer.list(thread())
    ] == stored


def test_a_lease_lapses_by_itself_and_a_claim_made_before_that_is_not_acted_on(postgres, tmp_path):
    bank = Bank(tmp_path / "bank")
    agent, child = frozen_at("after the claim", bank, postgres)
    [lease] = connect(postgres).query("SELECT expires_at - planloom_now() AS left FROM planloom_leases")
    assert lease["left"] <= LEASE_SECONDS < 15

    assert when_free(agent).reason == "unknown_outcome"
    child.signal(signal.SIGCONT)

    assert isinstance(child.result(), LeaseLostError)
    assert bank.payments == []


def test_a_result_that_a_woken_holder_records_settles_the_question(db, tmp_path):
    bank = Bank(tmp_path / "bank")
    agent, child = frozen_at("after the effect", bank, db)
    lapse_leases(db)
    [request] = agent.resume("t").pending
    child.signal(signal.SIGCONT)
    assert isinstance(child.result(), LeaseLostError)

    Inbox(db).approve(request.id, by="ops")

    assert (agent.resume("t").status, len(bank.payments)) == ("completed", 1)


def race(bank, db, rounds, start, way, kind):
    agent, outcomes = paying_agent("react", bank.tool(), db), []
    for thread_id, request_id in rounds:
        start.wait(60)
        try:
            if way == "invoke":
                agent.invoke(Command(resume={request_id: {"type": kind, "by": kind}}), thread(thread_id))
            else:
                getattr(Inbox(db), kind)(request_id, by=kind)
            outcomes.append(kind)
        except PlanloomError as error:
            outcomes.append(error)
    return outcomes


@pytest.mark.parametrize("rival", ["approve", "reject"])
@pytest.mark.parametrize(
    "ways", [("invoke", "invoke"), ("inbox", "inbox"), ("invoke", "inbox")], ids="-".join
)
def test_of_two_racing_decisions_exactly_one_wins(ways, rival, db, tmp_path):
    bank, start = Bank(tmp_path / "bank"), CONTEXT.Barrier(2)
    agent = paying_agent("react", bank.tool(), db)
    rounds = [(str(n), agent.run("Pay Ann.", thread_id=str(n)).pending[0].id) for n in range(10)]

    racers = [
        Child(race, bank, db, rounds, start, way, kind)
        for way, kind in zip(ways, ("approve", rival), strict=True)
    ]

    approvals = 0
    for (thread_id, _), outcomes in zip(rounds, zip(*(r.result() for r in racers), strict=True), strict=True):
        winner, loser = sorted(outcomes, key=lambda outcome: isinstance(outcome, Exception))
        assert isinstance(loser, AlreadyDecidedError | ThreadBusyError)
        [told] = results(agent.resume(thread_id).state)
        assert told == "paid ann" if winner == "approve" else (winner, told["type"]) == ("reject", "rejected")
        approvals += winner == "approve"
    assert len(bank.payments) == approvals


def cancel(db):
    react(ScriptedModel(), db=db).cancel("t")


def test_cancel_from_another_process_stops_the_children_and_their_calls(db):
    started, cancelled, calls = threading.Semaphore(0), threading.Event(), []

    @tool(effect="read")
    def work():
        calls.append("work")
        started.release()
        cancelled.wait(60)

    model = ScriptedModel(lambda sent: call("work"))
    child = react(model, [work], name="child")
    agent = react(ScriptedModel([[call("child", goal="A"), call("child", goal="B")]]), [tool(child)], db=db)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(agent.run, "Go.", thread_id="t")
        assert started.acquire(timeout=60) and started.acquire(timeout=60)
        assert Child(cancel, db).result() is None
        cancelled.set()

    assert (running.result().status, len(model.calls), calls) == ("cancelled", 2, ["work"] * 2)


def test_cancel_interrupts_a_hung_model(db):
    hung, over = threading.Event(), threading.Event()
    agent = react(ScriptedModel(lambda sent: hung.set() or over.wait(200)), db=db)
    with ThreadPoolExecutor() as pool:
        running = pool.submit(agent.run, "Go.", thread_id="t")
        hung.wait(60)
        Child(cancel, db).result()

        assert running.result(60).status == "cancelled"
        over.set()


def test_a_caller_that_is_cancelled_while_it_takes_the_lease_leaves_the_thread_free(postgres):
    agent, db = react(ScriptedModel(["Hello."]), db=postgres), connect(postgres)
    is_held_up = (
        "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"
    )

    async def main():
        db.open()
        with psycopg.connect(postgres) as slow:
            slow.execute("INSERT INTO planloom_leases VALUES ('t', '', 'another', 0)")
            first = asyncio.create_task(agent.arun("Hi.", thread_id="t"))
            await asyncio.to_thread(wait_for, lambda: db.query(is_held_up))
            first.cancel()
            await asyncio.wait([first], timeout=0.5)
            slow.rollback()
        await asyncio.wait([first])
        await asyncio.to_thread(wait_for, lambda: not db.query(is_held_up))
        return await agent.arun("Hi.", thread_id="t")

    assert asyncio.run(main()).answer == "Hello."

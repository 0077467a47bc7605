"""How work reaches a worker. Where the poll is an hour long, only a notification can have brought it."""

import asyncio
import time
from contextlib import AsyncExitStack, contextmanager

import psycopg
import pytest

from planloom import Inbox, Threads, react
from planloom.storage import queue
from planloom.storage.connect import connect
from planloom.storage.postgres.notifications import listen
from planloom.testing import ScriptedModel
from planloom.workers import advance, dispatch
from planloom.workers.advance import Crew
from tests.operate import payer
from tests.support.bank import Bank
from tests.support.commands import serving, start
from tests.support.pgbouncer import pgbouncer
from tests.support.postgres import own_server
from tests.support.system import wait_for

UNPOLLED = "tests.operate.payer:unpolled_agent"


@contextmanager
def worker(*args, **env):
    process = start("worker", *args, **env)
    try:
        yield
        process.terminate()
        assert process.wait(60) == 0
    finally:
        process.kill()


def listeners(db):
    return connect(db).query(
        "SELECT pid FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"
    )


def wait_until_idle(db):
    wait_for(lambda: listeners(db) and not connect(db).query("SELECT 1 FROM planloom_leases"))
    time.sleep(0.3)  # or the sweep that follows might find the work, with no notification


def submit_and_approve(db, thread_id):
    wait_until_idle(db)
    payer.agent(db).submit("Pay.", thread_id=thread_id)
    [request] = wait_for(Inbox(db).pending)
    wait_until_idle(db)
    Inbox(db).approve(request.id, by="ops")
    wait_for(lambda: Threads(db).runs(thread_id=thread_id, status="completed"))


@pytest.fixture
def unpolled(monkeypatch):
    monkeypatch.setattr(dispatch, "POLL_SECONDS", 3600)
    monkeypatch.setattr(advance, "LEASE_SECONDS", 3600)


def work_until(condition, *crews, concurrency=8):
    async def main():
        async with AsyncExitStack() as stack:
            for crew in crews:
                await stack.enter_async_context(dispatch.working(crew, concurrency))
            await asyncio.to_thread(wait_for, condition)

    asyncio.run(main())


def completed(db):
    return len(Threads(db).runs(status="completed", limit=1000))


@pytest.mark.parametrize(("command", "options"), [(worker, ""), (serving, "?schema=Team-A")])
def test_a_message_and_a_decision_each_wake_it(command, options, postgres, tmp_path):
    db, thread_id = postgres + options, "it's ? 100% {é}"
    with command(UNPOLLED, PLANLOOM_DB=db, BANK=str(tmp_path)):
        submit_and_approve(db, thread_id)

    assert len(Bank(tmp_path / thread_id).payments) == 1


def test_it_listens_again_after_the_database_restarts(tmp_path):
    with own_server() as server, worker(UNPOLLED, PLANLOOM_DB=server.url, BANK=str(tmp_path)):
        wait_until_idle(server.url)
        server.restart()
        submit_and_approve(server.url, "t")

    assert len(Bank(tmp_path / "t").payments) == 1


def test_what_came_while_it_was_not_listening_is_found(postgres, tmp_path):
    with worker(UNPOLLED, PLANLOOM_DB=postgres, BANK=str(tmp_path)):
        wait_until_idle(postgres)
        connect(postgres).query("SELECT pg_terminate_backend(?, 5000)", listeners(postgres)[0]["pid"])
        payer.agent(postgres).submit("Pay.", thread_id="t")

        assert wait_for(Inbox(postgres).pending)[0].thread_id == "t"


def test_behind_a_pooler_nothing_listens_but_a_message_still_notifies(postgres, tmp_path):
    with pgbouncer(postgres, resets=False) as url:
        asyncio.run(asyncio.wait_for(listen(connect(url), ["payer"], pytest.fail), 30))
        assert not listeners(postgres)

        with worker(UNPOLLED, PLANLOOM_DB=postgres, BANK=str(tmp_path)):
            wait_until_idle(postgres)
            payer.agent(url).submit("Pay.", thread_id="t")
            assert wait_for(Inbox(url).pending)[0].thread_id == "t"


def test_a_notification_names_only_the_agent_and_stays_in_its_schema(postgres):
    ours, theirs = (connect(f"{postgres}?schema={name}") for name in ("ours", "theirs"))
    [row] = ours.query("SELECT 'planloom_runs'::regclass::oid AS oid")
    agent = react(ScriptedModel([RuntimeError("No.")]), name="handed", db=f"{postgres}?schema=ours")
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute(f"LISTEN planloom_{row['oid']}")
        with pytest.raises(Exception, match=r"No\."):
            agent.run("Hi.", thread_id="failed")
        queue.submit(theirs, "t", queue.Submission("r", "theirs", {"task": "Hi."}))
        queue.submit(ours, "t", queue.Submission("r", "😀" * 2001, {"task": "Hi."}))
        queue.hand_over(ours, "failed", ours.query("SELECT id FROM planloom_runs")[0]["id"])

        heard = [each.payload for each in connection.notifies(timeout=30, stop_after=2)]
    assert heard == ["😀" * 1000, "handed"]


def test_a_freed_place_is_filled_at_once_in_order(db, unpolled):
    model = ScriptedModel(lambda sent: "ok")
    agent, tasks = react(model, db=db), list("abcde")
    for task in tasks:
        agent.submit(task)

    work_until(lambda: completed(db) == 5, Crew([agent]), concurrency=1)

    assert [sent.messages[-1].text for sent in model.calls] == tasks


def test_two_workers_share_the_threads_and_claim_each_first(db, unpolled):
    agent, taken = react(ScriptedModel(lambda sent: "ok"), db=db), []

    class Watched(Crew):
        async def advance(self, thread_id, agent_name):
            assert await self.db.call(queue.claim, self.db, [thread_id]) == {}
            if has_worked := await super().advance(thread_id, agent_name):
                taken.append(thread_id)
            return has_worked

    threads = [agent.submit("Hi.") for _ in range(30)]
    work_until(lambda: completed(db) == 30, Watched([agent]), Watched([agent]), concurrency=3)

    assert sorted(taken) == sorted(threads)


def test_of_two_claims_on_a_thread_the_first_wins_until_it_is_released(db):
    holders = queue.claim(connect(db), ["a"])
    assert list(queue.claim(connect(db), ["a", "b"])) == ["b"]

    queue.release(connect(db), holders["a"])

    assert list(queue.claim(connect(db), ["a", "b"])) == ["a"]


def test_threads_that_rest_after_failing_do_not_keep_others_from_a_place(db, unpolled):
    agent = react(ScriptedModel(lambda sent: "ok"), db=db)
    for thread_id in "abc":  # stored by something else, so each fails before it has a run
        queue.submit(connect(db), thread_id, queue.Submission(thread_id, "react", {"task": "Hi."}))
    agent.submit("Hi.", thread_id="good")

    work_until(lambda: completed(db), Crew([agent]), concurrency=1)

    assert [run.thread_id for run in Threads(db).runs(status="completed")] == ["good"]


def test_a_burst_of_notifications_shares_its_sweeps(postgres, unpolled):
    sweeps = []

    class Counted(Crew):
        async def due(self, *args, **options):
            sweeps.append(None)
            return await super().due(*args, **options)

    def burst():
        wait_until_idle(postgres)
        sweeps.clear()
        channel = "'planloom_' || 'planloom_runs'::regclass::oid"
        with psycopg.connect(postgres, autocommit=True) as connection:
            connection.execute(
                f"""DO $$ BEGIN FOR n IN 1..1000 LOOP
                    PERFORM pg_notify({channel}, 'react'); COMMIT; END LOOP; END $$"""
            )
        time.sleep(0.3)
        return True

    work_until(burst, Counted([react(ScriptedModel(), db=postgres)]))

    assert 0 < len(sweeps) < 100


def test_every_place_can_be_in_sync_code_at_once(postgres, tmp_path):
    for _ in range(40):
        payer.crowd(postgres).submit("Meet.")

    with worker("tests.operate.payer:crowd", "--concurrency", "40", PLANLOOM_DB=postgres, BANK=str(tmp_path)):
        wait_for(lambda: completed(postgres) == 40)

    assert len(Bank(tmp_path / "met").payments) == 40

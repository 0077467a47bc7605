import asyncio
import signal
import threading
import time
from contextlib import ExitStack, contextmanager

import psycopg
import pytest
from langchain.agents.middleware import ToolRetryMiddleware
from langchain_core.exceptions import ModelInvalidRequestError
from langgraph.checkpoint.memory import InMemorySaver

from planloom import Budget, Inbox, Threads, ToolContext, create_agent, react, tool
from planloom.errors import ConfigError, InputError
from planloom.storage import listings, queue, runs
from planloom.storage.connect import connect, store_for
from planloom.testing import ScriptedModel
from planloom.workers import advance
from planloom.workers.advance import Crew
from tests.operate import payer
from tests.operate.fleet import run_fleet, run_outage
from tests.support.agents import one_call_model, payments
from tests.support.bank import Bank, paying_agent
from tests.support.commands import planloom, serving, start
from tests.support.pgbouncer import pgbouncer
from tests.support.postgres import own_server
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


def test_a_worker_outlasts_an_outage_and_keeps_the_result_of_a_write_that_ended_in_it(tmp_path):
    with own_server() as server:
        tally = run_outage(server, tmp_path, seconds=3, queued=2, target="impatient_agent")

    assert [tally[what] for what in ("completed", "paid once", "unknown_outcome")] == [4, 4, 0]


@contextmanager
def working(db, folder):
    folder.mkdir(exist_ok=True)
    worker = start("worker", "tests.operate.payer:agent", "--db", db, BANK=str(folder))
    try:
        yield worker
        worker.terminate()
        assert worker.wait(60) == 0
    finally:
        worker.kill()


def approve_and_wait(db):
    [request] = wait_for(Inbox(db).pending)
    Inbox(db).approve(request.id, by="ops")
    wait_for(lambda: Threads(db).runs(status="completed"))


def test_workers_on_two_schemas_share_a_pgbouncer_and_leave_no_session_state(postgres, tmp_path):
    schemas = ["Team-A", "user"]  # each needs quoting
    with pgbouncer(postgres, resets=False) as url, ExitStack() as stack:
        for schema in schemas:
            stack.enter_context(working(f"{url}?schema={schema}", tmp_path / schema))
            payer.agent(f"{url}?schema={schema}").submit("Pay.", thread_id="t", user=schema)
        for schema in schemas:
            approve_and_wait(f"{url}?schema={schema}")

        state = """SELECT
            (SELECT count(*) FROM pg_settings WHERE source = 'session' AND name ~ 'path|timeout')
            + (SELECT count(*) FROM pg_listening_channels()) + (SELECT count(*) FROM pg_prepared_statements)
            + (SELECT count(*) FROM pg_tables WHERE schemaname = 'public')"""
        # Three open transactions hold all of the pooler's connections.
        with psycopg.connect(url) as a, psycopg.connect(url) as b, psycopg.connect(url) as c:
            assert [client.execute(state).fetchone() for client in (a, b, c)] == [(0,)] * 3
    assert [[paid["to"] for paid in Bank(tmp_path / s / "t").payments] for s in schemas] == [
        ["Team-A"],
        ["user"],
    ]


def test_serve_the_store_and_the_db_commands_work_with_a_schema_behind_pgbouncer(postgres, tmp_path):
    with pgbouncer(postgres) as url:
        db = f"{url}?schema=Team-A"
        assert "is at migration" in planloom("db", "migrate", "--db", db).stdout
        with serving("tests.operate.payer:agent", PLANLOOM_DB=db, BANK=str(tmp_path)):
            payer.agent(db).submit("Pay.", thread_id="t")
            approve_and_wait(db)
        store = store_for(connect(db), None)
        store.put(("notes",), "key", {"text": "kept"})

        assert store.get(("notes",), "key").value == {"text": "kept"}
        assert "1 thread(s)" in planloom("db", "prune", "--older-than", "0s", "--db", db).stdout


def test_a_claim_that_was_never_released_holds_its_thread_only_until_it_lapses(postgres, tmp_path):
    payer.agent(postgres).submit("Pay.", thread_id="t")
    assert list(queue.claim(connect(postgres), ["t", "never due again"])) == ["never due again", "t"]
    assert queue.due(connect(postgres), ["payer"]) == []
    lapse_leases(postgres)

    with working(postgres, tmp_path):
        approve_and_wait(postgres)

    assert len(Bank(tmp_path / "t").payments) == 1
    assert connect(postgres).query("SELECT * FROM planloom_leases") == []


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


def die_after(db, name, has_middleware):
    """With middleware, the run's row is made before its first save, and not by it."""
    original = getattr(runs, name)
    setattr(runs, name, lambda *args: (original(*args), signal.raise_signal(signal.SIGKILL)))
    middleware = [ToolRetryMiddleware()] if has_middleware else []
    asyncio.run(Crew([react(ScriptedModel(["Hello."]), db=db, middleware=middleware)]).advance("t", "react"))


@pytest.mark.parametrize(
    ("point", "has_middleware"), [("begin", False), ("begin", True), ("save_spent", True), ("end", False)]
)
def test_a_retried_job_does_not_submit_its_input_twice(point, has_middleware, db):
    agent = react(ScriptedModel(["Hello."]), db=db)
    agent.submit("Hi.", thread_id="t")
    assert Child(die_after, db, point, has_middleware).result() == signal.SIGKILL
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


@contextmanager
def refusing_checkpoints(postgres):
    connect(postgres).query("ALTER TABLE checkpoints ADD CONSTRAINT refused CHECK (false) NOT VALID")
    yield
    connect(postgres).query("ALTER TABLE checkpoints DROP CONSTRAINT refused")


@pytest.mark.parametrize("build", [react, create_agent])
@pytest.mark.parametrize("earlier", [[], ["Hi."]])
def test_a_message_whose_first_save_failed_is_tried_again(build, earlier, postgres, monkeypatch):
    monkeypatch.setattr(queue, "RETRY_SECONDS", 0.0)
    agent = build(model := ScriptedModel(lambda sent: "ok"), db=postgres)
    for task in earlier:
        agent.run(task, thread_id="t")
    agent.submit("Go.", thread_id="t")
    with refusing_checkpoints(postgres):
        assert sweep(agent)[0] == "failed"

    assert Crew([agent])._ready_to_start("t")
    assert sweep(agent)[0] == "completed"
    assert [sent.messages[-1].text for sent in model.calls] == [*earlier, "Go."]
    assert Threads(postgres).runs()[0].usage.steps == 1


def test_a_message_that_can_never_be_saved_is_left_after_three_tries(postgres, monkeypatch):
    monkeypatch.setattr(queue, "RETRY_SECONDS", 0.0)
    agent = react(ScriptedModel(), db=postgres)
    agent.submit("Go.", thread_id="t")
    with refusing_checkpoints(postgres):
        assert [sweep(agent) for _ in range(4)] == [["failed"]] * 4

    assert not queue.due(connect(postgres), [agent.name])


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


def test_after_a_gap_in_its_sweeps_a_worker_gives_runs_time_to_show_that_they_live(db, monkeypatch):
    monkeypatch.setattr(advance, "LEASE_SECONDS", 1.0)
    agent = react(ScriptedModel(["ok"]), db=db)
    crew = Crew([agent])
    agent.run("Hi.", thread_id="t")
    assert asyncio.run(crew.due()) == []

    connect(db).query("UPDATE planloom_runs SET status = 'running', background = 1, seen_at = seen_at - 60")
    time.sleep(0.6)

    assert asyncio.run(crew.due()) == []
    assert wait_for(lambda: asyncio.run(crew.due())) == [("t", "react")]


def test_messages_that_cannot_start_yet_take_no_place_in_a_sweep(db):
    agent = react(ScriptedModel(lambda sent: ModelInvalidRequestError("No.")), db=db)
    for task in ("Fails, and will be tried again.", "Waits."):
        agent.submit(task, thread_id="behind a failure")
    sweep(agent)
    react(ScriptedModel(), name="other", db=db).submit("First.", thread_id="behind another agent")
    for thread_id in ("behind another agent", "free"):
        agent.submit("Hi.", thread_id=thread_id)

    assert queue.due(connect(db), ["react"]) == [("free", "react")]


def test_asubmit_queues_all_that_it_is_given(db):
    seen = []

    @tool(effect="read")
    def look(context: ToolContext):
        seen.append((context.thread_id, context.user, context.tenant, context.context))

    agent = react(one_call_model("look"), [look], db=db)
    given = {"user": "ann", "tenant": "acme", "context": {"plan": "gold"}, "budget": Budget(steps=7)}

    assert asyncio.run(agent.asubmit("Look.", thread_id="t", **given)) == "t"
    assert ([run.status for run in Threads(db).runs()], seen) == (["queued"], [])
    assert (sweep(agent), seen) == (["completed"], [("t", "ann", "acme", {"plan": "gold"})])
    assert [(run.task, run.budget["steps"]) for run in Threads(db).runs()] == [("Look.", 7)]


def test_asubmit_leaves_the_event_loop_free_while_the_database_is_slow(sqlite):
    agent, locked, unlock = react(ScriptedModel(), db=sqlite), threading.Event(), threading.Event()

    async def main():
        slow = asyncio.create_task(
            asyncio.to_thread(connect(sqlite).transact, lambda sql: locked.set() or unlock.wait(5))
        )
        await asyncio.to_thread(locked.wait)
        submitted = asyncio.gather(agent.asubmit("One."), agent.asubmit("Two."))
        await asyncio.sleep(0.05)
        unlock.set()
        return await slow, set(await submitted)

    was_unlocked_by_the_loop, thread_ids = asyncio.run(main())

    assert (was_unlocked_by_the_loop, len(thread_ids)) == (True, 2)
    assert {run.thread_id for run in Threads(sqlite).runs()} == thread_ids


def test_asubmit_refuses_bad_input_and_queues_nothing(sqlite):
    with pytest.raises(InputError):
        asyncio.run(react(ScriptedModel(), db=sqlite).asubmit("Hi.", context=object()))
    with pytest.raises(ConfigError, match="db="):
        asyncio.run(react(ScriptedModel()).asubmit("Hi."))

    assert Threads(sqlite).runs() == []

"""One real `planloom worker` on Postgres runs every example, as Studio's module builds it."""

import pytest

from planloom import Budget, Inbox, Threads
from planloom.storage import queue
from planloom.storage.connect import connect
from planloom.testing import ScriptedModel, replay
from tests.support.commands import start
from tests.support.postgres import new_database
from tests.support.system import wait_for
from tests.tutorials.graphs import MODULES, STEPS, TUTORIALS, example, graph_input, is_right, task


@pytest.fixture(scope="module")
def db(server_url):
    with new_database(server_url) as url:
        worker = start(
            "worker", *(f"examples.studio:{n}" for n in MODULES), PLANLOOM_DB=url, PLANLOOM_MODEL=""
        )
        try:
            yield url
        finally:
            worker.terminate()
            worker.wait(60)


def ended(db, thread_id, runs=1):
    def last():
        found = Threads(db).runs(thread_id=thread_id)
        is_over = len(found) == runs and not {run.status for run in found} & {"queued", "running", "waiting"}
        return is_over and found[0]

    return wait_for(last)


def asked(db, thread_id, count=1):
    return wait_for(lambda: len(found := Inbox(db).pending(thread_id=thread_id)) == count and found)


@pytest.mark.parametrize("name", TUTORIALS)
def test_it_runs_two_queued_turns_and_the_second_replays(name, db, tmp_path):
    agent = example(name, ScriptedModel(), db=db)
    for given in (task(name), graph_input(name)):
        agent.submit(given, thread_id=name)

    run = ended(db, name, runs=2)

    assert (run.status, run.usage.steps, is_right(name, run.answer)) == ("completed", STEPS[name], True)
    Threads(db).export(name, tmp_path / "run.json")
    assert is_right(name, replay(tmp_path / "run.json", agent).answer)


def test_a_submitted_budget_holds_and_the_run_goes_on_elsewhere(db):
    agent = example("orchestrator", db=db)
    run = ended(db, agent.submit(task("orchestrator"), budget=Budget(steps=2)))
    assert (run.status, run.usage.steps) == ("budget", 2)
    wait_for(lambda: not connect(db).query("SELECT 1 FROM planloom_leases"))  # it has let the thread go

    done = agent.resume(run.thread_id, budget=Budget(steps=4))

    assert (done.status, is_right("orchestrator", done.answer)) == ("completed", True)


def test_answers_in_the_inbox_wake_it_and_a_rejection_cancels_it(db):
    kept, dropped = (example("sign_off", db=db).submit(task("sign_off")) for _ in range(2))
    Inbox(db).reject(asked(db, dropped)[0].id, by="kim")
    for answer in ({"accepted": False, "change": "Say sorry."}, {"accepted": True}):
        Inbox(db).answer(asked(db, kept)[0].id, answer, by="kim")

    assert ended(db, kept).answer["notice"] == "Sorry, we are closed on Monday."
    assert ended(db, dropped).status == "cancelled"


def test_a_batch_goes_on_once_all_of_it_is_decided(db):
    ann, bob = asked(db, thread_id := example("mailer", db=db).submit(task("mailer")), 2)
    Inbox(db).approve(ann.id, by="kim")
    wait_for(lambda: not queue.needs_waking(connect(db), thread_id, "mailer"))
    assert asked(db, thread_id) == [bob]

    Inbox(db).reject(bob.id, by="kim")

    assert ended(db, thread_id).answer == "1 of 2 sent."

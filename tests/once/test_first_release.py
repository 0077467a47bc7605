"""What the first release stored for each pattern and team still opens: threads in every state, and exports.

The fixtures were written by `python -m tests.once.test_first_release`, at commit 306596f. Never rewrite them.
"""

import gzip
import signal
import tempfile
from pathlib import Path

import pytest

from planloom import Budget, Inbox, Threads, react, teams, tool
from planloom.testing import ScriptedModel, call, replay
from tests.once.test_formats import FIXTURES, dump, restore
from tests.support.agents import build, echo, one_call_model
from tests.support.bank import SHAPES, Bank, paying_agent
from tests.support.postgres import own_server
from tests.support.processes import Child, lapse_leases, signal_self_at

FOLDER = FIXTURES / "first-release"
WRITING = [*SHAPES, "route", "pipeline", "supervisor", "handoffs", "map_reduce"]
READING = ["tree_of_thoughts", "best_of", "debate"]
CRASHES = ["after the effect", "after the record"]


def agent_of(name, bank, db):
    pay = bank.tool()
    payer = react(one_call_model("pay", to="ann"), [pay], name="payer")
    reader = react(one_call_model("echo", value=1), [echo], name="reader")
    greeter = react(ScriptedModel(lambda sent: call("transfer_to_payer", note="Hers.")), name="greeter")
    others = {
        "route": lambda: teams.route(ScriptedModel(lambda sent: {"agent": "payer"}), [payer, reader], db=db),
        "pipeline": lambda: teams.pipeline([reader, lambda task, answer: True, payer], db=db),
        "supervisor": lambda: teams.supervisor(one_call_model("payer", goal="Pay."), [payer], db=db),
        "handoffs": lambda: teams.handoffs([greeter, payer], db=db),
        "map_reduce": lambda: teams.map_reduce(payer, reader, db=db),
        "tree_of_thoughts": lambda: build(name, one_call_model("echo", value=1), [tool(echo)], db=db),
        "best_of": lambda: teams.best_of(reader, 2, db=db),
        "debate": lambda: teams.debate(ScriptedModel(lambda sent: "done"), [reader, reader], db=db),
    }
    return others[name]() if name in others else paying_agent(name, pay, db)


def finish(agent, db, thread_id, **options):
    run = agent.resume(thread_id, **options)
    while run.pending:
        Inbox(db).approve(run.pending[0].id, by="ops")
        run = agent.resume(thread_id)
    return run


def threads_file(db):
    return FOLDER / f"threads.{db.partition(':')[0]}.gz"


def export_file(name):
    return FOLDER / f"{name.replace(' > ', '-').replace(' ', '-')}.json"


@pytest.fixture
def stored(db, monkeypatch):
    restore(db, gzip.decompress(threads_file(db).read_bytes()).decode(), monkeypatch)
    return db


def test_paused_threads_pay_once_when_approved(stored, tmp_path):
    for name in WRITING:
        bank = Bank(tmp_path / name)
        [request] = Inbox(stored).pending(thread_id=f"{name}, paused")
        Inbox(stored).approve(request.id, by="ops")

        run = agent_of(name, bank, stored).resume(request.thread_id)

        assert (name, run.status, len(bank.payments)) == (name, "completed", 1)


def test_crashed_threads_do_not_pay_again(stored, tmp_path):
    bank = Bank(tmp_path / "bank")
    for name in WRITING:
        agent = agent_of(name, bank, stored)
        [request] = agent.resume(f"{name}, after the effect").pending
        assert (name, request.type) == (name, "unknown_outcome")
        Inbox(stored).respond(request.id, "paid ann", by="ops")

        statuses = [agent.resume(f"{name}, {window}").status for window in CRASHES]

        assert (name, statuses, bank.payments) == (name, ["completed"] * 2, [])


def test_finished_threads_export_and_take_a_new_message_and_stopped_ones_go_on(stored, tmp_path):
    for name in [*WRITING, *READING]:
        agent = agent_of(name, Bank(tmp_path / name), stored)
        Threads(stored).export(f"{name}, finished", file := tmp_path / "run.json")
        assert (name, replay(file, agent).status) == (name, "completed")

        agent.run("Again.", thread_id=f"{name}, finished")
        again = finish(agent, stored, f"{name}, finished")
        raised = finish(agent, stored, f"{name}, stopped", budget=Budget(steps=50))

        assert [m.text for m in again.state["messages"] if m.type == "human"] == ["Pay Ann.", "Again."]
        assert (name, again.status, raised.status) == (name, "completed", "completed")


@pytest.mark.parametrize("name", [*WRITING, *READING])
def test_each_export_replays_with_the_default_options(name, tmp_path):
    bank = Bank(tmp_path / "bank")

    run = replay(export_file(name), agent_of(name, bank, None))

    assert (run.status, bank.payments) == ("completed", [])


@pytest.mark.parametrize("name", SHAPES)
def test_an_export_in_which_a_person_replied_to_a_call_replays(name, tmp_path):
    run = replay(export_file(f"replied {name}"), agent_of(name, Bank(tmp_path / "bank"), None))

    assert run.status == "completed"


def resume_and_die(name, bank, db, window):
    signal_self_at(window, signal.SIGKILL)
    agent_of(name, bank, db).resume(f"{name}, {window}")


def write_fixtures(db, bank):
    for name in [*WRITING, *READING]:
        agent = agent_of(name, bank, db)
        agent.run("Pay Ann.", thread_id=f"{name}, finished")
        finish(agent, db, f"{name}, finished")
        Threads(db).export(f"{name}, finished", export_file(name))
        agent.run("Pay Ann.", thread_id=f"{name}, stopped", budget=Budget(steps=1))
    for name in WRITING:
        agent = agent_of(name, bank, db)
        agent.run("Pay Ann.", thread_id=f"{name}, paused")
        for window in CRASHES:
            Inbox(db).approve(agent.run("Pay Ann.", thread_id=f"{name}, {window}").pending[0].id, by="ops")
            assert Child(resume_and_die, name, bank, db, window).result() == signal.SIGKILL
    lapse_leases(db)
    threads_file(db).write_bytes(gzip.compress(dump(db).encode(), mtime=0))


def write_replies(db, bank):
    for name in SHAPES:
        run = (agent := agent_of(name, bank, db)).run("Pay Ann.")
        Inbox(db).respond(run.pending[0].id, "Ask for the receipt first.", by="ops")
        Threads(db).export(agent.resume(run.thread_id).thread_id, export_file(f"replied {name}"))


if __name__ == "__main__":
    with own_server() as server, tempfile.TemporaryDirectory() as folder:
        for url in (server.url, f"sqlite:///{folder}/threads.db"):
            write_fixtures(url, Bank(Path(folder, "bank")))
        write_replies(server.url, Bank(Path(folder, "bank")))

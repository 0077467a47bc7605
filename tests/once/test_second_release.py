"""What the second release added to storage still opens: users' own agents, owners, waits and placeholders.

`python -m tests.once.test_second_release` wrote the fixtures. Never rewrite them.
"""

import gzip
import tempfile

import pytest

from planloom import Inbox, Threads, current_run, react, tool
from planloom.errors import ThreadAccessError
from planloom.guards import redact
from planloom.testing import ScriptedModel, call, replay
from tests.once.test_formats import FIXTURES, dump, restore
from tests.operate.test_workers import sweep
from tests.support.agents import one_call_model, payments
from tests.support.bank import OWN_SHAPES, SHAPES, paying_agent
from tests.support.postgres import own_server

FOLDER = FIXTURES / "second-release"
OWNER = {"user": "ann", "tenant": "acme"}


@tool(effect="read")
def wait_for_reply() -> str:
    """Wait for a reply."""
    return current_run().wait_for_signal("reply")


def waiter(db):
    return react(one_call_model("wait_for_reply"), [wait_for_reply], name="waiter", db=db)


def redacting_payer(pay, db):
    def script(sent):
        last = sent.messages[-1]
        return last.text if last.type == "tool" else call("pay", to=last.text.split()[-1])

    return react(ScriptedModel(script), [pay], guards=[redact(reversible=True)], name="redacting", db=db)


def greeter(db):
    return react(ScriptedModel(["Hello."]), name="greeter", db=db)


def fixture(db):
    return FOLDER / f"threads.{db.partition(':')[0]}.gz"


def approve_all(agent, thread_id, db):
    while pending := Inbox(db).pending(thread_id=thread_id):
        Inbox(db).approve(pending[0].id, by="ops")
        run = agent.resume(thread_id, **OWNER)
    return run


@pytest.fixture
def stored(db, monkeypatch):
    restore(db, gzip.decompress(fixture(db).read_bytes()).decode(), monkeypatch)
    return db


def test_paused_threads_go_on_for_their_tenant_alone_and_pay_once(stored):
    for shape in (*SHAPES, *OWN_SHAPES):
        pay, paid = payments()
        agent = paying_agent(shape, pay, stored)
        with pytest.raises(ThreadAccessError):
            agent.resume(shape, tenant="another")

        run = approve_all(agent, shape, stored)

        assert (shape, run.status, paid) == (shape, "completed", ["ann"])
        assert [m.text for m in run.state["messages"] if m.type == "human"] == ["Pay Ann.", "Again."]


def test_a_waiting_run_wakes_at_its_signal(stored):
    Threads(stored).signal("waiter", "reply", "Yes.")

    run = waiter(stored).resume("waiter")

    assert (run.status, run.state["messages"][-2].text) == ("completed", "Yes.")


def test_a_placeholder_gives_its_value_back(stored):
    pay, paid = payments()

    run = approve_all(redacting_payer(pay, stored), "redacting", stored)

    assert (run.answer, paid) == ("paid ann@example.org", ["ann@example.org"])


def test_a_queued_message_is_answered(stored):
    assert sweep(greeter(stored))[0] == "completed"


@pytest.mark.parametrize("shape", OWN_SHAPES)
def test_exports_of_users_own_agents_replay(shape):
    pay, paid = payments()

    run = replay(FOLDER / f"{shape}.json", paying_agent(shape, pay, None))

    assert (run.status, run.answer, paid) == ("completed", "done", [])


def write_fixtures(db):
    pay, _ = payments()
    for shape in (*SHAPES, *OWN_SHAPES):
        agent = paying_agent(shape, pay, db)
        agent.run("Pay Ann.", thread_id=shape, **OWNER)
        approve_all(agent, shape, db)
        if shape in OWN_SHAPES:
            Threads(db).export(shape, FOLDER / f"{shape}.json")
        agent.run("Again.", thread_id=shape, **OWNER)
    waiter(db).run("Wait.", thread_id="waiter")
    redacting_payer(pay, db).run("Pay ann@example.org", thread_id="redacting", **OWNER)
    greeter(db).submit("Hi.", thread_id="t")
    fixture(db).write_bytes(gzip.compress(dump(db).encode(), mtime=0))


if __name__ == "__main__":
    with own_server() as server, tempfile.TemporaryDirectory() as folder:
        write_fixtures(server.url)
        write_fixtures(f"sqlite:///{folder}/threads.db")

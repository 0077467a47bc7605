"""Threads that the first release stored get their owners.

The fixtures were written by running this file against commit 306596f. Never rewrite them.
"""

import asyncio
import gzip
import tempfile
from pathlib import Path

import pytest
from langgraph.graph import START, MessagesState, StateGraph

from planloom import Inbox, Threads, errors, plan_execute, react, reflexion, teams
from planloom.storage.connect import connect
from planloom.workers.advance import Crew
from tests.once.test_formats import dump, restore
from tests.support.agents import ask, one_call_model, payments
from tests.support.postgres import own_server

FOLDER = Path(__file__).parents[1] / "fixtures/first-release"
ANN, BOB, EVE = ({"tenant": t, "user": u} for t, u in (("acme", "ann"), ("acme", "bob"), ("globex", "eve")))
# Who started each run of a thread. The last of them waits for an approval.
CALLERS = {
    "one": [ANN, ANN],
    "colleagues": [ANN, BOB],
    "an operator too": [{}, ANN, {}],
    "number": [{"tenant": 42}],
    "text": [{"tenant": "42"}],
    "object": [{"tenant": {"region": "eu", "id": 7}}],
    "only a user": [{"user": "ann"}],
    "none": [{}],
    "several": [ANN, EVE],
    "several users": [{"user": "ann"}, {"user": "bob"}],
    "a tenant and none": [ANN, {"user": "bob"}],
}
UNOWNED = ["none", "several", "several users", "a tenant and none"]
SHAPES = ["plan_execute", "reflexion", "team"]


def agents(db):
    (pay, paid), model = payments(), one_call_model("pay", to="ann")
    return paid, {
        "react": react(model, [pay], db=db),
        "plan_execute": plan_execute(model, [pay], db=db),
        "reflexion": reflexion(model, [pay], db=db),
        "team": teams.supervisor(
            one_call_model("payer", goal="Pay."), [react(model, [pay], name="payer")], db=db
        ),
    }


def fixture(db):
    return FOLDER / f"owners.{db.partition(':')[0]}.gz"


@pytest.fixture
def stored(db, monkeypatch):
    restore(db, gzip.decompress(fixture(db).read_bytes()).decode(), monkeypatch)
    return db


def reached(db, **owner):
    return {run.thread_id for run in Threads(db, **owner).runs()}


def test_each_thread_is_reached_by_its_one_owner_alone(stored):
    [fork] = reached(stored) - {*CALLERS, *SHAPES, "queued", "queued by another", "node"}
    anns = {"one", "colleagues", "an operator too", "queued", "node", fork, *SHAPES}

    assert reached(stored, tenant="acme") == reached(stored, **ANN) == anns
    assert reached(stored, **BOB) == reached(stored, tenant="globex") == reached(stored, user="bob") == set()
    assert (reached(stored, tenant=42), reached(stored, tenant="42")) == ({"number"}, {"text"})
    assert reached(stored, tenant={"id": 7, "region": "eu"}) == {"object"}
    assert reached(stored, user="ann") == {"only a user"}
    assert connect(stored).query("SELECT * FROM planloom_forks") == [{"source_id": "one", "fork_id": fork}]


def test_a_paused_thread_goes_on_for_its_tenant_and_not_for_another(stored):
    (paid, built), inbox = agents(stored), Inbox(stored, tenant="acme")

    for thread_id in ("one", "colleagues", "an operator too", *SHAPES):
        agent = built.get(thread_id, built["react"])
        inbox.approve(inbox.pending(thread_id=thread_id)[0].id, by="kim")
        with pytest.raises(errors.ThreadAccessError):
            agent.resume(thread_id, **EVE)
        assert paid == []
        assert (agent.resume(thread_id, **BOB).status, paid.pop()) == ("completed", "ann")


def test_a_thread_with_no_tenant_or_several_stays_open_and_nobody_takes_it_over(stored):
    agent, inbox = agents(stored)[1]["react"], Inbox(stored)

    for thread_id in (*UNOWNED, "only a user"):
        inbox.approve(inbox.pending(thread_id=thread_id)[0].id, by="ops")
        assert agent.resume(thread_id, **EVE).status == "completed"
        assert agent.run("Again.", thread_id=thread_id, **EVE).status == "waiting"
        agent.cancel(thread_id, **ANN)

    assert reached(stored, tenant="globex") == set()


def test_a_worker_starts_what_was_queued_as_its_tenant(stored):
    crew = Crew([agents(stored)[1]["react"]])

    for thread_id in ("queued", "queued by another"):
        asyncio.run(crew.advance(thread_id, "react"))

    assert len(Inbox(stored, tenant="acme").pending(thread_id="queued")) == 1
    assert len(Inbox(stored).pending(thread_id="queued by another")) == 1
    assert Inbox(stored, tenant="globex").pending() == []


def write_fixture(db):
    built = agents(db)[1]
    agent = built["react"]

    def finish(thread_id, caller):
        Inbox(db).approve(agent.run("Pay.", thread_id=thread_id, **caller).pending[0].id, by="ops")
        agent.resume(thread_id)

    for thread_id, (*earlier, last) in CALLERS.items():
        for caller in earlier:
            finish(thread_id, caller)
        if thread_id == "one":
            agent.fork("one", step=1)
        agent.run("Pay.", thread_id=thread_id, **last)
    for shape in SHAPES:
        built[shape].run("Pay.", thread_id=shape, **ANN)
    agent.submit("Pay.", thread_id="queued", **ANN)
    finish("queued by another", ANN)
    agent.submit("Pay.", thread_id="queued by another", **EVE)
    parent = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent")
    parent.compile(agent.checkpointer).invoke(ask(), {"configurable": {"thread_id": "node", **ANN}})
    fixture(db).write_bytes(gzip.compress(dump(db).encode(), mtime=0))


if __name__ == "__main__":
    with own_server() as server, tempfile.TemporaryDirectory() as folder:
        write_fixture(server.url)
        write_fixture(f"sqlite:///{folder}/threads.db")

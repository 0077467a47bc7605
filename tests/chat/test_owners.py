"""Whose a thread becomes, and what its owner can do. The wrong owner is walked in test_wrong_owner.py."""

import asyncio
import json
import uuid
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pytest
from fastapi.testclient import TestClient
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command
from typer.testing import CliRunner

from planloom import Inbox, Threads, from_graph, react, reflexion, tool
from planloom.cli.approvers import app as command
from planloom.errors import (
    DecisionError,
    InputError,
    ThreadAccessError,
    UnknownRequestError,
    UnknownThreadError,
)
from planloom.kits import Memory
from planloom.storage import approvers, owners
from planloom.storage.connect import connect
from planloom.testing import ScriptedModel, call
from planloom.web import inbox_app
from planloom.workers.advance import Crew
from tests.support.agents import APPROVE, ask, one_call_model, payments, results
from tests.support.bank import OWN_SHAPES, SHAPES, paying_agent

ANN, BOB, EVE = ({"tenant": t, "user": u} for t, u in (("acme", "ann"), ("acme", "bob"), ("globex", "ann")))


def on(thread_id="t", **who):
    return {"configurable": {"thread_id": thread_id, **who}}


def payer(db, **options):
    return react(one_call_model("pay", to="ann"), [payments()[0]], db=db, **options)


def greeter(**options):
    return react(ScriptedModel(lambda sent: "Hello."), **options)


def own_graph(db):
    graph = StateGraph(MessagesState).add_node("greet", lambda state: {"messages": [("ai", "Hello.")]})
    return from_graph(graph.add_edge(START, "greet"), db=db)


def listed(db, **owner):
    return {row.thread_id for row in Threads(db, **owner).list()}


@pytest.mark.parametrize("shape", [*SHAPES, *OWN_SHAPES])
def test_a_request_at_any_depth_is_its_tenants_alone(shape, sqlite):
    pay, paid = payments()
    agent, inbox = paying_agent(shape, pay, sqlite), Inbox(sqlite, tenant="acme")
    run = agent.run("Pay.", thread_id="t", **ANN)

    with pytest.raises(ThreadAccessError):
        agent.invoke(Command(resume={run.pending[0].id: APPROVE}), on(**EVE))
    assert (Inbox(sqlite, tenant="globex").pending(), paid) == ([], [])
    while pending := inbox.pending():
        inbox.approve(pending[0].id, by="kim")
        run = agent.resume("t", **BOB)
    assert (run.status, paid) == ("completed", ["ann"])


def test_anothers_request_cannot_be_decided_through_ones_own_thread(db):
    agent = payer(db)
    [theirs], _ = agent.run("Pay.", **ANN).pending, agent.run("Pay.", thread_id="t", **EVE)

    for resume in ({theirs.id: APPROVE}, APPROVE | {"request": theirs.id}):
        with pytest.raises(DecisionError):
            agent.invoke(Command(resume=resume), on(**EVE))

    assert len(Inbox(db).pending()) == 2


def test_an_inbox_counts_its_limit_among_its_own_and_cannot_tell_anothers_id_from_none(db):
    agent, inbox = payer(db), Inbox(db, tenant="acme")
    theirs, ours, _ = (agent.run("Pay.", **who).pending[0] for who in (EVE, ANN, {}))

    assert asyncio.run(inbox.apending(limit=1)) == [ours]
    assert [entry.request_id for entry in inbox.audit(limit=1)] == [ours.id]
    refusals = set()
    for request_id in (theirs.id, "0" * 32):
        with pytest.raises(UnknownRequestError) as refusal:
            inbox.approve(request_id, by="kim")
        refusals.add((refusal.type, str(refusal.value).replace(request_id, "")))
    assert len(refusals) == 1
    with pytest.raises(InputError, match="names nobody"):
        Inbox(db, tenant=None)


@pytest.mark.parametrize("start", ["run", "submit"])
def test_of_two_tenants_that_race_for_a_new_thread_one_gets_it(db, start):
    agent, barrier = greeter(db=db), Barrier(2)

    def race(thread_id, tenant):
        barrier.wait()
        try:
            getattr(agent, start)(tenant, thread_id=thread_id, tenant=tenant)
        except ThreadAccessError:
            return None
        return tenant

    with ThreadPoolExecutor(2) as pool:
        for thread_id in map(str, range(10)):
            [winner] = filter(None, pool.map(race, [thread_id] * 2, ["acme", "globex"]))
            assert [run.task for run in Threads(db, tenant=winner).runs(thread_id=thread_id)] == [winner]


def test_a_thread_that_does_not_exist_yet_passes_no_check(db):
    """Or it could be another's by the time that the call acts."""
    with pytest.raises(UnknownThreadError):
        owners.require_access(connect(db), "t", owners.Caller.of("globex", None))


@pytest.mark.parametrize("is_durable", [True, False])
def test_a_thread_keeps_the_rule_that_it_began_with(sqlite, is_durable):
    where = {"db": sqlite} if is_durable else {"checkpointer": InMemorySaver()}
    strict, usual, shared = (greeter(private_to=rule, **where) for rule in ("user", "tenant", None))
    for thread_id, agent in {"ann's": strict, "acme's": usual, "anyone's": shared}.items():
        agent.run("Hi.", thread_id=thread_id, **ANN)

    assert strict.run("Hi.", thread_id="acme's", **BOB).answer == "Hello."
    assert strict.run("Hi.", thread_id="anyone's", **EVE).answer == "Hello."
    assert shared.run("Hi.", thread_id="ann's").answer == "Hello."
    for thread_id, who in [("ann's", BOB), ("ann's", {"tenant": "acme"}), ("acme's", {"user": "ann"})]:
        with pytest.raises(ThreadAccessError):
            shared.run("Hi.", thread_id=thread_id, **who)
        with pytest.raises(ThreadAccessError):
            shared.with_config(configurable=who).get_state(on(thread_id))


def test_with_no_tenant_a_users_handle_has_her_threads_and_only_private_to_closes_them(db):
    greeter(db=db).run("Hi.", thread_id="open", user="ann")
    greeter(db=db, private_to="user").run("Hi.", thread_id="closed", user="ann")

    assert greeter(db=db).run("Hi.", thread_id="open", user="bob").answer == "Hello."
    with pytest.raises(ThreadAccessError):
        greeter(db=db).run("Hi.", thread_id="closed", user="bob")
    assert (listed(db, user="ann"), listed(db, user="bob")) == ({"open", "closed"}, set())


def test_an_object_for_a_tenant_does_not_make_an_operator(sqlite):
    agent, tenant = own_graph(sqlite), uuid.uuid4()
    agent.invoke(ask(), on(tenant=tenant))

    for other in (uuid.uuid4(), object()):
        with pytest.raises(ThreadAccessError):
            agent.invoke(ask(), on(tenant=other))
        with pytest.raises(ThreadAccessError):
            agent.get_state(on(tenant=other))
    for _ in range(2):  # a graph with its own use for the keys goes on working
        agent.invoke(ask(), on("its own", tenant=object(), user=object()))
    assert listed(sqlite, tenant=str(tenant)) == {"t"}


def test_a_command_or_an_update_that_starts_a_thread_claims_it_and_a_context_names_nobody(db):
    agent = own_graph(db)
    agent.invoke(Command(update=ask(), goto="greet"), on("command", **ANN))
    agent.update_state(on("update", **ANN), ask())
    agent.run("Hi.", thread_id="context", context=EVE, **ANN)

    for thread_id in ("command", "update", "context"):
        with pytest.raises(ThreadAccessError):
            agent.run("Hi.", thread_id=thread_id, context=ANN, **EVE)


def test_an_agent_that_is_a_node_of_another_graph_refuses_the_wrong_tenant(db):
    agent = greeter(db=db)
    parent = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent")
    graph = parent.compile(agent.checkpointer)
    graph.invoke(ask(), on(**ANN))

    with pytest.raises(ThreadAccessError):
        graph.invoke(ask(), on(**EVE))


def test_a_fork_is_its_sources_owners_and_never_runs_as_a_tenant_that_did_not_ask(db):
    agent = greeter(db=db)
    agent.run("Hi.", thread_id="t", **ANN)
    greeter(db=db, private_to=None).run("Hi.", thread_id="open", **ANN)

    by_operator, by_bob = agent.fork("t", step=1), agent.fork("t", step=1, **BOB)
    by_eve = agent.fork("open", step=1, **EVE)

    assert listed(db, **ANN) == {"t", by_operator.thread_id}
    assert listed(db, **BOB) == {by_bob.thread_id}
    assert by_eve.state["run"]["tenant"] == "globex"


def test_a_worker_runs_and_resumes_as_the_owner(db):
    agent, inbox = payer(db, private_to="user"), Inbox(db, tenant="acme")
    agent.submit("Pay.", thread_id="t", **ANN)

    asyncio.run(Crew([agent]).advance("t", "react"))
    inbox.approve(inbox.pending()[0].id, by="kim")
    asyncio.run(Crew([agent]).advance("t", "react"))

    assert [run.status for run in Threads(db, **ANN).runs()] == ["completed"]


def test_a_stored_result_cannot_be_read_from_another_thread(db):
    @tool(effect="read")
    def statement():
        """Give the statement."""
        return "marzipan " * 20_000

    theirs = react(one_call_model("statement"), [statement], db=db).run("Read.", **ANN)
    [result_id] = (row["id"] for row in connect(db).query("SELECT id FROM planloom_results"))
    reader = react(one_call_model("read_result", result_id=result_id), [statement], db=db)

    assert results(reader.run("Read.", **EVE).state)[0]["type"] == "not_found"
    assert "marzipan" in results(reader.run("Read.", thread_id=theirs.thread_id, **ANN).state)[-1]


def test_memories_lessons_and_cached_reads_stay_with_their_tenant(db):
    balances = iter(["marzipan 1", "other"])

    @tool(effect="read", cache=60)
    def balance():
        """Give the balance."""
        return next(balances)

    def seen_by(who, *script, verdicts=(True,)):
        model, verdict = ScriptedModel([*script]), iter(verdicts)
        options = {"remember": True, "memory": Memory(db, episodes=True), "db": db}
        reflexion(model, verify=lambda task, answer: next(verdict), **options).run("The balance.", **who)
        return str(model.calls)

    reader = react(one_call_model("balance"), [balance], db=db)
    read = [results(reader.run("Read.", **who).state) for who in (ANN, EVE, ANN)]
    remembering = call("remember", text="The balance is marzipan 2.")
    seen_by(ANN, remembering, "No.", "marzipan 3", "marzipan 4", verdicts=(False, True))

    assert read == [["marzipan 1"], ["other"], ["marzipan 1"]]
    assert "marzipan" not in seen_by(EVE, call("recall", query="balance"), "Nothing.")
    recalled = seen_by(ANN, "Known.")
    assert all(f"marzipan {n}" in recalled for n in (2, 3, 4))


def test_tenants_that_differ_only_as_json_keep_their_memories_apart(db):
    memory = Memory(db, per="tenant")
    number, _ = memory.remember("Likes tea.", tenant=42), memory.remember("Likes milk.", tenant="42")

    assert [item.text for item in memory.recall("likes", tenant="42")] == ["Likes milk."]
    assert not memory.forget(number, tenant="42")
    memory.forget_all(tenant="42")
    assert (memory.recall(tenant="42"), [item.id for item in memory.recall(tenant=42)]) == ([], [number])


def test_a_token_keeps_its_tenant_which_is_json_or_else_text(sqlite):
    [number], [text] = (payer(sqlite).run("Pay.", tenant=tenant).pending for tenant in (42, "42"))
    web = TestClient(inbox_app(sqlite), "http://localhost")

    def added(*args):
        return CliRunner().invoke(command, ["add", *args, "--db", sqlite])

    def shown(done):
        headers = {"Authorization": f"Bearer {done.stdout.strip()}"}
        return [request["id"] for request in web.get("/api/requests", headers=headers).json()]

    assert shown(added("kim", "--tenant", "42")) == shown(added("kim")) == [number.id]
    assert shown(added("lee", "--tenant", '"42"')) == [text.id]
    assert "is empty" in str(added("max", "--tenant", "").exception)
    assert "names nobody" in str(added("max", "--tenant", "null").exception)
    assert json.loads(CliRunner().invoke(command, ["list", "--json", "--db", sqlite]).stdout) == [
        {"name": "kim", "tenant": 42},
        {"name": "lee", "tenant": "42"},
    ]


def test_an_approver_whom_a_proxy_names_has_the_same_limit_and_decides_within_it(db):
    [ours], [theirs] = (payer(db).run("Pay.", **who).pending for who in (ANN, EVE))
    approvers.add(connect(db), "kim", "acme")
    web = TestClient(inbox_app(db, proxy_header="X-User"), "http://localhost", headers={"X-User": "kim"})

    answers = [web.post(f"/api/requests/{r.id}", json={"type": "approve"}) for r in (ours, theirs)]

    assert [answer.status_code for answer in answers] == [200, 404]
    assert Inbox(db).pending() == [theirs]


@pytest.mark.parametrize("make", [greeter, own_graph])
def test_an_owner_that_is_bound_with_with_config_is_named_by_every_call(make, sqlite):
    anns, eves = (make(db=sqlite).with_config(configurable=who) for who in (ANN, EVE))
    anns.run("Hi.", thread_id="t")
    anns.submit("Hi.", thread_id="queued")

    assert listed(sqlite, **ANN) == {"t", "queued"}
    for attempt in (
        lambda: eves.run("Hi.", thread_id="t"),
        lambda: eves.submit("Hi.", thread_id="t"),
        lambda: eves.resume("t"),
        lambda: eves.cancel("t"),
        lambda: eves.rollback("t"),
        lambda: eves.steer("queued", "Hi."),
        lambda: eves.fork("t", step=1),
        lambda: list(eves.join_stream("t")),
    ):
        with pytest.raises(ThreadAccessError):
            attempt()


def test_a_child_that_is_private_to_its_user_makes_the_thread_so(sqlite):
    payroll = tool(greeter(name="payroll", description="Pay slips.", private_to="user"))
    (agent := react(ScriptedModel(["Hello."]), [payroll], db=sqlite)).run("Hi.", thread_id="t", **ANN)

    with pytest.raises(ThreadAccessError):
        agent.run("Hi.", thread_id="t", **BOB)


def test_with_no_database_a_thread_that_was_seeded_is_its_first_callers():
    agent = greeter(checkpointer=InMemorySaver())
    agent.update_state(on(**ANN), {"messages": [("user", "Earlier.")]})
    agent.run("Hi.", thread_id="t", **ANN)

    with pytest.raises(ThreadAccessError):
        agent.run("Hi.", thread_id="t", **EVE)


def test_none_is_no_threads_id(sqlite):
    for method in (Threads(sqlite).erase, Threads(sqlite).messages, greeter(db=sqlite).resume):
        with pytest.raises(UnknownThreadError, match="thread_id is None"):
            method(None)

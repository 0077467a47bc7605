"""A holder that has lost its lease changes nothing."""

import signal
import sqlite3
import threading
import time
from contextlib import closing, suppress
from contextvars import copy_context
from pathlib import Path
from typing import Annotated

import psycopg
import pytest
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, interrupt
from pydantic import AfterValidator

from planloom import Budget, Inbox, Threads, from_graph, react, reflexion, tool
from planloom.errors import LeaseLostError
from planloom.guards import Guard
from planloom.kits import Memory
from planloom.storage import leases, runs
from planloom.storage.connect import connect
from planloom.testing import ScriptedModel, call
from tests.support.agents import APPROVE, ask, one_call_model, payments, results, thread
from tests.support.bank import Bank
from tests.support.processes import Child, lapse_leases
from tests.support.system import wait_for


def everything_in(db, query=None):
    query = query or connect(db).query
    names = query(
        "SELECT name FROM sqlite_master WHERE type = 'table'"
        if db.startswith("sqlite")
        else "SELECT relname AS name FROM pg_stat_user_tables"
    )
    return {row["name"]: sorted(map(repr, query(f"SELECT * FROM {row['name']}"))) for row in names}


@pytest.fixture
def unfenced(db, monkeypatch):
    """Makes each write twice, first as if the lease had been taken. Lists the tables that this changed."""
    database, tried, changed, turn = connect(db), [], [], threading.RLock()
    query = database.query
    Memory(db).recall()  # which makes the store's tables
    monkeypatch.setattr(leases, "HEARTBEAT_SECONDS", 600)
    monkeypatch.setattr(leases.Lease, "loss", lambda self: LeaseLostError())

    def twice(write):
        def wrapped(what, *params):
            with turn:
                is_read = isinstance(what, str) and what.lstrip().startswith("SELECT")
                if not is_read and query(
                    "UPDATE planloom_leases SET holder = '!' || holder RETURNING holder"
                ):
                    tried.append(what)
                    before = everything_in(db, query)
                    with suppress(LeaseLostError):
                        write(what, *params)
                    changed.extend(
                        name for name, rows in everything_in(db, query).items() if rows != before[name]
                    )
                    query("UPDATE planloom_leases SET holder = substr(holder, 2)")
                return write(what, *params)

        return wrapped

    for method in ("query", "transact" if db.startswith("sqlite") else "transact_on"):
        monkeypatch.setattr(database, method, twice(getattr(database, method)))
    yield changed
    assert len(tried) > 20


def not_eve(name):
    assert name != "eve"
    return name


def test_every_write_of_a_pattern_is_fenced_but_the_result_of_an_action(db, unfenced):
    @tool(approval=True, undo=lambda args, result: None)
    def pay(to: Annotated[str, AfterValidator(not_eve)]):
        return "a long receipt " * 5000

    @tool
    def post():
        raise TimeoutError

    script = [call("pay", to="ann"), call("remember", text="Likes tea."), call("post"), "Done."]
    agent = react(
        ScriptedModel([ValueError(), *script]),
        [pay, post],
        db=db,
        daily=Budget(steps=99),
        memory=Memory(db, episodes=True),
        on_request=lambda request: None,
    )
    with pytest.raises(Exception, match="ValueError"):
        agent.run("Fail, and be replaced.", thread_id="t", user="ann")
    [request] = agent.run("Go.", thread_id="t", user="ann").pending
    Inbox(db).edit(request.id, {"to": "eve"}, by="ops")
    assert "An edit was refused" in agent.resume("t").pending[0].warnings[0]
    [unknown] = agent.invoke(Command(resume=APPROVE), thread())["__interrupt__"]
    Inbox(db).respond(unknown.id, "Posted.", by="ops")
    assert agent.resume("t").status == "completed"
    assert len(agent.rollback("t").undone) == 1
    agent.update_state(thread(), ask())

    assert unfenced == ["planloom_ledger"] * 3  # what pay, remember and the undo gave
    stored = everything_in(db)
    assert all(stored[name] for name in ("planloom_results", "planloom_daily", "planloom_tapes", "store"))


def test_every_write_of_a_graph_and_its_children_is_fenced(db, unfenced):
    inner = StateGraph(MessagesState).add_node("a", lambda state: {}).add_edge(START, "a").compile()
    child = reflexion(
        ScriptedModel(lambda sent: "Hi."), verify=lambda task, answer: False, remember=True, attempts=2
    )

    def work(state):
        ScriptedModel(["Hi."]).invoke("A direct call.")
        inner.invoke(state)
        get_store().put(("notes",), "a", {"at": time.time()})
        interrupt("Go on?")

    graph = StateGraph(MessagesState).add_sequence([("child", child), work]).add_edge(START, "child")
    agent = from_graph(graph, db=db, daily=Budget(steps=99), memory=Memory(db, episodes=True))
    Inbox(db).answer(agent.run("Go.", thread_id="t", user="ann").pending[0].id, True, by="ops")

    assert (agent.resume("t").status, unfenced) == ("completed", [])


def test_a_write_that_forgets_the_fence_is_refused_all_the_same(db):
    lease = leases.Lease(connect(db), "t", "")
    lease.acquire()
    lease.db.query("INSERT INTO planloom_approvers (name, token_hash) VALUES ('ann', 'a')")
    lapse_leases(db)
    (rival := leases.Lease(connect(db), "t", "")).acquire()

    with pytest.raises(LeaseLostError):
        lease.db.query("DELETE FROM planloom_approvers")
    lease.release()

    assert len(rival.db.query("DELETE FROM planloom_approvers RETURNING name")) == 1
    rival.release()


def freezing_agent(place, freezes, shape, bank, db):
    """It pays Ann. If it `freezes`, its process stops in this place."""

    stops = {place} if freezes else set()

    def reach(here, value=True):
        if here in stops:
            stops.clear()
            signal.raise_signal(signal.SIGSTOP)
        return value

    @tool(approval=lambda args: reach("approval rule"))
    def pay(to: str):
        return bank.pay(to)

    @tool(effect="read")
    def look():
        return reach("tool", f"seen while freezes={freezes} " * 2000)

    def reply(sent):
        done = sum(message.type == "tool" for message in sent.messages)
        return reach("model", [call("look"), call("pay", to="ann"), "Paid."][done])

    options = {"db": db, "daily": Budget(steps=99), "on_request": lambda request: reach("on_request")}
    agent = react(
        ScriptedModel(reply), [look, pay], guards=[Guard(task=lambda text: reach("guard"))], **options
    )
    if shape == "child":
        return react(one_call_model("react", goal="Pay."), [tool(agent)], db=db)
    if shape == "node":
        graph = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent")
        return graph.compile(checkpointer=agent.checkpointer)
    return agent


def run_and_freeze(place, shape, bank, db):
    leases.HEARTBEAT_SECONDS = 600  # a beat that is frozen midway would lock SQLite
    freezing_agent(place, True, shape, bank, db).invoke(ask(), thread())


def frozen(function, *args, db):
    child = Child(function, *args, db)
    wait_for(lambda: ") T " in Path(f"/proc/{child.process.pid}/stat").read_text())
    lapse_leases(db)
    return child


def woken(child):
    child.signal(signal.SIGCONT)
    return child.result()


@pytest.mark.parametrize(
    ("place", "shape"),
    [
        *((place, "plain") for place in ("guard", "model", "tool", "approval rule", "on_request")),
        ("guard", "child"),
        ("guard", "node"),
    ],
)
def test_a_process_that_wakes_leaves_the_live_run_and_its_request_alone(place, shape, db, tmp_path):
    bank = Bank(tmp_path / "bank")
    child, agent = (
        frozen(run_and_freeze, place, shape, bank, db=db),
        freezing_agent(place, False, shape, bank, db),
    )
    [pause] = agent.invoke(ask() if place == "guard" and shape != "child" else None, thread())[
        "__interrupt__"
    ]
    before = everything_in(db)

    assert isinstance(woken(child), LeaseLostError)

    after = everything_in(db)
    if shape == "node":  # the user's own graph notes the error, on the branch that was left behind
        assert (
            len(after.pop(writes := "writes" if "writes" in after else "checkpoint_writes"))
            == len(before.pop(writes)) + 1
        )
    assert after == before
    agent.invoke(Command(resume={pause.id: APPROVE}), thread())
    assert len(bank.payments) == 1


def payer(freezes, keyed, bank, db, receipt="the bank's receipt"):
    def pay(key):
        bank.pay("ann", key)
        if freezes:
            signal.raise_signal(signal.SIGSTOP)
        return receipt if freezes else "a second receipt"

    def with_key(idempotency_key: str):
        return pay(idempotency_key)

    def undo(args, result):
        bank.pay(result)

    return react(
        one_call_model("pay"), [tool(with_key if keyed else lambda: pay(None), name="pay", undo=undo)], db=db
    )


def pay_and_freeze(keyed, bank, receipt, db):
    leases.HEARTBEAT_SECONDS = 600
    payer(True, keyed, bank, db, receipt).run("Pay.", thread_id="t")


def test_a_large_result_that_comes_late_is_kept_whole_and_settles_the_question(db, tmp_path):
    bank, receipt = Bank(tmp_path / "bank"), "receipt " * 10_000
    child, agent = frozen(pay_and_freeze, False, bank, receipt, db=db), payer(False, False, bank, db)
    assert agent.resume("t").reason == "unknown_outcome"

    assert isinstance(woken(child), LeaseLostError)

    assert (results(agent.resume("t").state)[0][:7], Inbox(db).pending()) == ("receipt", [])
    agent.rollback("t")
    assert [payment["to"] for payment in bank.payments] == ["ann", receipt]


@pytest.mark.parametrize("settled_by", ["respond", "reject", "a keyed retry"])
def test_a_result_that_comes_too_late_replaces_nothing_and_is_in_the_audit_trail(settled_by, db, tmp_path):
    bank, keyed = Bank(tmp_path / "bank"), settled_by == "a keyed retry"
    child, agent = (
        frozen(pay_and_freeze, keyed, bank, "the bank's receipt", db=db),
        payer(False, keyed, bank, db),
    )
    for request in agent.resume("t").pending:
        getattr(Inbox(db), settled_by)(request.id, message="I looked.", by="ops")
    assert agent.resume("t").status == "completed"
    before = everything_in(db)

    assert isinstance(woken(child), LeaseLostError)

    assert everything_in(db) | {"planloom_audit": []} == before | {"planloom_audit": []}
    *earlier, late = Inbox(db).audit(thread_id="t")
    assert (late.event, late.name, late.message) == ("late_result", "pay", "the bank's receipt")
    assert all(entry.request_id == late.request_id for entry in earlier)


@pytest.mark.parametrize("place", ["model", "answer guard"])
def test_a_checkpointer_and_a_store_elsewhere_are_not_written_after_a_stall(
    place, sqlite, tmp_path, monkeypatch
):
    def stall(here, value):
        if here == place:
            connect(sqlite).query("DELETE FROM planloom_leases")
            monkeypatch.setattr(leases, "LEASE_SECONDS", 0)
            stored.extend(connection.iterdump())
        return value

    stored, store = [], InMemoryStore()
    with closing(sqlite3.connect(tmp_path / "own.db", check_same_thread=False)) as connection:
        agent = react(
            ScriptedModel(lambda sent: stall("model", "Hi.")),
            db=sqlite,
            checkpointer=SqliteSaver(connection),
            guards=[Guard(answer=lambda text: stall("answer guard", True))],
            memory=Memory(store, episodes=True),
        )
        with pytest.raises(LeaseLostError):
            agent.run("Go.", user="ann")

        assert (list(connection.iterdump()), store.list_namespaces()) == (stored, [])


@pytest.mark.parametrize("lost", ["before it starts", "in its model call"])
def test_a_run_that_a_stale_holders_tool_starts_does_not_act(lost, sqlite):
    def reach(here, value=None):
        if here == lost:
            connect(sqlite).query("DELETE FROM planloom_leases WHERE thread_id = 't'")
        return value

    pay, paid = payments(approval=False)
    inner = react(
        ScriptedModel(lambda sent: reach("in its model call", call("pay", to="ann"))), [pay], db=sqlite
    )

    def hand_over():
        return reach("before it starts") or inner.run("Pay.").answer

    with pytest.raises(LeaseLostError):
        react(one_call_model("hand_over"), [hand_over], db=sqlite).run("Go.", thread_id="t")
    assert paid == []


def read_and_die(db):
    runs.end = lambda *args: signal.raise_signal(signal.SIGKILL)
    react(ScriptedModel(), db=db).resume("t")


def test_a_process_that_dies_while_it_reads_an_ended_run_leaves_that_ended(db):
    react(ScriptedModel(["Hi."]), db=db).run("Go.", thread_id="t")

    assert Child(read_and_die, db).result() == signal.SIGKILL

    assert Threads(db).runs()[0].status == "completed"


def test_work_that_outlives_its_run_can_still_write_to_the_store(sqlite):
    later = []
    graph = (
        StateGraph(MessagesState)
        .add_node("a", lambda state: later.append(copy_context()))
        .add_edge(START, "a")
    )
    agent = from_graph(graph, db=sqlite)
    agent.run("Go.")

    later[0].run(agent.store.put, ("notes",), "a", {"b": 1})

    assert agent.store.get(("notes",), "a").value == {"b": 1}


def test_the_heartbeat_outlives_an_unexpected_error(sqlite, monkeypatch):
    renew, errors = leases._renew, [RuntimeError("can't allocate")]
    monkeypatch.setattr(leases, "HEARTBEAT_SECONDS", 0.01)

    def failing_once(*args):
        if errors:
            raise errors.pop()
        renew(*args)

    def expiry():
        return connect(sqlite).query("SELECT expires_at FROM planloom_leases")[0]["expires_at"]

    def work():
        wait_for(lambda: not errors)
        before = expiry()
        return wait_for(lambda: expiry() > before, 10)

    monkeypatch.setattr(leases, "_renew", failing_once)
    assert results(react(one_call_model("work"), [work], db=sqlite).run("Go.").state) == ["true"]


@pytest.fixture
def lost_answers(monkeypatch):
    """The connection drops once after each statement that holds this text has committed."""
    execute, dropped = psycopg.Connection.execute, threading.local()

    def start(text):
        def dropping(self, statement, *args, **kwargs):
            cursor = execute(self, statement, *args, **kwargs)
            if text in statement:
                dropped.last = not getattr(dropped, "last", False)
                if dropped.last:
                    raise psycopg.OperationalError("server closed the connection unexpectedly")
            return cursor

        monkeypatch.setattr(psycopg.Connection, "execute", dropping)

    return start


def test_a_statement_that_is_sent_again_counts_once_in_the_daily_ceiling(postgres, lost_answers):
    agent = react(ScriptedModel(lambda sent: "Hi."), db=postgres, daily=Budget(steps=2))
    lost_answers("INSERT INTO planloom_daily")

    runs = [agent.run("Go.") for _ in range(3)]

    assert [run.status for run in runs] == ["completed", "completed", "budget"]
    [spent] = connect(postgres).query("SELECT steps, tokens FROM planloom_daily")
    assert spent == {"steps": 2, "tokens": sum(run.usage.tokens for run in runs)}
    assert connect(postgres).query("SELECT * FROM planloom_receipts") == []


def test_a_cancel_that_is_sent_again_still_closes_the_requests(postgres, lost_answers):
    agent = react(one_call_model("pay", to="ann"), [payments()[0]], db=postgres)
    agent.run("Go.", thread_id="t")
    lost_answers("SET cancelled = 1")

    agent.cancel("t")

    assert Inbox(postgres).pending() == []

"""After an erase, what was said is in no table, and nothing brings it back or runs again."""

import asyncio
import gzip
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from pathlib import Path

import pytest
from langchain_core.embeddings import DeterministicFakeEmbedding
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_store
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt

from planloom import Inbox, Threads, ask_user, from_graph, plan_execute, react, reflexion, tool
from planloom.agents import erasing
from planloom.errors import (
    ConfigError,
    DecisionError,
    InputError,
    LeaseLostError,
    ModelCallError,
    ThreadAccessError,
    UnknownThreadError,
)
from planloom.kits import Memory
from planloom.storage import ledger, retention
from planloom.storage.connect import connect
from planloom.testing import ScriptedModel, call
from planloom.workers.advance import Crew
from tests.once.test_first_release import threads_file
from tests.once.test_formats import restore
from tests.operate import payer
from tests.operate.test_web import mounted, sign_in
from tests.operate.test_workers import working
from tests.support.agents import APPROVE, ask, one_call_model, payments, thread
from tests.support.bank import OWN_SHAPES, SHAPES, Bank, paying_agent
from tests.support.commands import planloom
from tests.support.postgres import new_database, server_with_pgvector
from tests.support.processes import Child, signal_self_at
from tests.support.stored import everything_stored, stored_by_table
from tests.support.system import wait_for

MARK = "zebra7731"
ANN = {"tenant": "acme", "user": "ann"}


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(erasing, "PATIENCE_SECONDS", 0.2)


def marked(db, mark=MARK):
    return {table for table, text in stored_by_table(db).items() if mark in text}


def chat(db, **options):
    return react(ScriptedModel(lambda sent: "done"), db=db, **options)


def remembering(db, memory, text):
    return react(one_call_model("remember", text=text), memory=memory, db=db)


def failing_once(db):
    model = ScriptedModel(lambda sent: f"About {sent.text[-300:]}")
    return reflexion(model, verify=lambda task, answer: False, attempts=2, remember=True, db=db)


def test_a_marker_said_in_every_way_is_in_no_table(db):
    @tool(effect="read")
    def look(order: str) -> str:
        """Look an order up."""
        get_store().put(("orders",), order, {"seen": order})
        return f"{order} " * 20_000

    @tool
    def mail(text: str) -> str:
        """Send mail."""
        raise ValueError(f"Could not send {text}")

    pay, paid = payments()
    script = [
        [f"Looking for {MARK}.", call("look", order=MARK), call("remember", text=f"Likes {MARK}.")],
        call("mail", text=MARK),
        call("ask_user", question=f"Is it {MARK}?"),
        call("pay", to=MARK),
        f"Paid {MARK}.",
        RuntimeError(f"No {MARK}"),
        call("pay", to=f"{MARK} again"),
    ]
    memory = Memory(db, episodes=True)
    agent, inbox = react(ScriptedModel(script), [look, mail, pay, ask_user], memory=memory, db=db), Inbox(db)
    chat(db, memory=memory).run("Mine stays.", thread_id="other", **ANN)

    run = agent.run(f"Find {MARK}. " * 200, thread_id="t", context={"note": MARK}, **ANN)
    inbox.respond(run.pending[0].id, f"Yes, {MARK}.", by="ann")
    inbox.edit(agent.resume("t").pending[0].id, {"to": f"{MARK} edited"}, by="ops")
    assert agent.resume("t").status == "completed"
    with pytest.raises(ModelCallError):
        agent.run(MARK, thread_id="t", **ANN)
    agent.invoke(ask(MARK), {"configurable": {"thread_id": "t", "locale": MARK, **ANN}})
    agent.steer("t", MARK)
    agent.submit(MARK, thread_id="t", **ANN)
    ours = {"runs", "submissions", "requests", "audit", "ledger", "results", "tapes", "steering", "memories"}
    assert marked(db) >= {"store", "checkpoints", *(f"planloom_{name}" for name in ours)}
    before = [(e.at, e.event, e.by, e.name, e.request_id) for e in inbox.audit(thread_id="t")]

    asyncio.run(Threads(db, **ANN).aerase("t"))

    assert marked(db) == set()
    *kept, last = inbox.audit(thread_id="t")
    assert [(e.at, e.event, e.by, e.name, e.request_id) for e in kept] == before
    assert ("edit", "ops", "pay") in [entry[1:4] for entry in before]
    assert ({e.message for e in kept}, last.event) == ({"erased"}, "erased")
    assert (inbox.pending(), paid) == ([], [f"{MARK} edited"])
    assert [row.title for row in Threads(db).list()] == ["Mine stays."]
    assert ["Mine stays." in item.text for item in memory.recall(**ANN)] == [True]

    Threads(db).erase("t")
    assert inbox.audit(thread_id="t") == [*kept, last]


@pytest.mark.parametrize("shape", [*SHAPES, *OWN_SHAPES])
def test_an_approved_action_that_was_erased_never_runs(sqlite, shape):
    pay, paid = payments()
    agent = paying_agent(shape, pay, sqlite, to=MARK)
    [request] = agent.run(f"Pay {MARK}.", thread_id="t").pending
    paused = agent.get_state(thread()).config
    Inbox(sqlite).approve(request.id, by="ops")
    agent.submit(f"And {MARK}.", thread_id="t")

    Threads(sqlite).erase("t")

    for attempt in (
        lambda: agent.resume("t"),
        lambda: agent.invoke(None, paused),
        lambda: agent.invoke(Command(resume={request.id: APPROVE}), thread()),
        lambda: agent.rollback("t"),
        lambda: agent.fork("t", step=1),
    ):
        with pytest.raises(UnknownThreadError):
            attempt()
    with pytest.raises(DecisionError, match="erased"):
        Inbox(sqlite).approve(request.id, by="ops")
    assert asyncio.run(Crew([agent]).due()) == []
    assert (paid, marked(sqlite)) == ([], set())


def require_vectors_to_go(db):
    memory = Memory(db, embeddings=DeterministicFakeEmbedding(size=8))
    Memory(db).remember("Kept with no vector.", **ANN)
    remembering(db, memory, MARK).run("Note this.", thread_id="t", **ANN)
    assert len(connect(db).query("SELECT key FROM store_vectors")) == 2

    Threads(db).erase("t")
    [kept] = memory.recall(**ANN)
    assert connect(db).query("SELECT key FROM store_vectors") == [{"key": kept.id}]
    Threads(db, **ANN).erase_all()
    assert connect(db).query("SELECT key FROM store_vectors") == []

    def embed_during_an_erase(texts):
        if MARK in texts:
            Threads(db, **ANN).erase_all()
        return [[1.0, 2.0] for _ in texts]

    Memory(db).remember(MARK, **ANN)
    assert Memory(db, embeddings=embed_during_an_erase).recall("anything", **ANN) == []
    assert marked(db) == set()


def test_vectors_go_with_their_memories(sqlite):
    require_vectors_to_go(sqlite)


@pytest.mark.install
def test_vectors_go_with_their_memories_in_pgvector():
    with server_with_pgvector() as server, new_database(server.url) as url:
        require_vectors_to_go(f"{url}?schema=agents")


def test_the_id_starts_afresh_and_an_old_approval_clears_nothing(sqlite):
    pay, paid = payments()
    agent = paying_agent("react", pay, sqlite)
    [old] = agent.run("Pay.", thread_id="t", **ANN).pending
    Threads(sqlite).erase("t")

    with pytest.raises(ThreadAccessError):
        agent.run("Mine now.", thread_id="t", tenant="other")
    [new] = agent.run("Pay.", thread_id="t", **ANN).pending
    with pytest.raises(DecisionError):
        agent.invoke(Command(resume={old.id: APPROVE}), thread())
    assert paid == []
    assert agent.invoke(Command(resume={new.id: APPROVE}), thread())["outcome"]["status"] == "completed"


def test_checkpoints_kept_elsewhere_cannot_be_resumed(sqlite):
    pay, paid = payments()
    agent = react(one_call_model("pay", to=MARK), [pay], db=sqlite, checkpointer=InMemorySaver())
    Inbox(sqlite).approve(agent.run("Pay.", thread_id="t").pending[0].id, by="ops")
    Threads(sqlite).erase("t")

    with pytest.raises(UnknownThreadError, match="was erased"):
        agent.resume("t")
    assert (paid, marked(sqlite), Inbox(sqlite).pending()) == ([], set(), [])


def test_a_graphs_interrupt_and_its_answer(db):
    def confirm(state):
        return {"messages": [("ai", interrupt({"sure": MARK}) + interrupt(f"Really {MARK}?"))]}

    agent = from_graph(StateGraph(MessagesState).add_node(confirm).add_edge(START, "confirm"), db=db)
    Inbox(db).answer(agent.run("Hi.", thread_id="t").pending[0].id, MARK, by="ops")
    agent.resume("t")
    Threads(db).erase("t")
    assert marked(db) == set()


def test_a_live_run_ends_as_cancelled(db, monkeypatch):
    monkeypatch.setattr(erasing, "PATIENCE_SECONDS", 30)
    began = threading.Event()

    @tool(effect="read")
    async def wait(text: str) -> str:
        """Wait."""
        began.set()
        await asyncio.sleep(60)

    with ThreadPoolExecutor() as pool:
        agent = react(one_call_model("wait", text=MARK), [wait], db=db)
        running = pool.submit(agent.run, MARK, thread_id="t")
        began.wait()
        Threads(db).erase("t")
        assert (running.result().status, marked(db)) == ("cancelled", set())


@pytest.mark.parametrize("ending", ["short", "offloaded", "error"])
def test_a_write_under_way_leaves_only_that_it_happened(db, ending):
    began, erased = threading.Event(), threading.Event()

    @tool
    def pay(to: str) -> str:
        """Pay."""
        began.set()
        erased.wait()
        if ending == "error":
            raise ValueError(to)
        return to * (20_000 if ending == "offloaded" else 1)

    with ThreadPoolExecutor() as pool:
        running = pool.submit(react(one_call_model("pay", to=MARK), [pay], db=db).run, MARK, thread_id="t")
        began.wait()
        Threads(db).erase("t")
        chat(db).run("A new start.", thread_id="t")
        erased.set()
        assert isinstance(running.exception(), LeaseLostError)

    assert marked(db) == set()
    assert [(e.event, e.name) for e in Inbox(db).audit()] == [("erased", None), ("late_result", "pay")]
    [row] = connect(db).query("SELECT happened FROM planloom_ledger")
    assert row["happened"] == (None if ending == "error" else 1)


def test_code_that_outlives_its_run_cannot_write_a_memory(db):
    erased, ended, errors = threading.Event(), threading.Event(), []

    @tool(effect="read", timeout=0.05)
    def slow(text: str) -> str:
        """Take too long."""
        erased.wait()
        try:
            Memory(db).remember(text, user="ann")
        except UnknownThreadError as error:
            errors.append(error)
        finally:
            ended.set()

    react(one_call_model("slow", text=MARK), [slow], db=db).run("Go.", thread_id="t")
    Threads(db).erase("t")
    erased.set()
    ended.wait()
    assert errors
    assert marked(db) == set()


def pay_and_freeze(db, file, window):
    signal_self_at(window, signal.SIGSTOP)
    pay = tool(lambda to: Bank(file).pay(to), name="pay", description="Pay.")
    return paying_agent("react", pay, db, to=MARK).run(MARK, thread_id="t").status


@pytest.mark.parametrize("window", ["before the claim", "after the effect", "after the record"])
def test_a_frozen_holder_in_another_process_brings_nothing_back(db, tmp_path, window):
    child = Child(pay_and_freeze, db, tmp_path / "bank", window)
    wait_for(lambda: "State:\tT" in Path(f"/proc/{child.process.pid}/status").read_text())
    Threads(db).erase("t")
    child.signal(signal.SIGCONT)

    assert isinstance(child.result(), LeaseLostError)
    assert marked(db) == set()
    assert len(Bank(tmp_path / "bank").payments) == (window != "before the claim")


def test_a_worker_in_mid_write_keeps_nothing_and_works_on(postgres, tmp_path):
    agent, inbox, bank = payer.agent(postgres), Inbox(postgres), Bank(tmp_path / "t")
    (hold := tmp_path / "hold").touch()
    with working(postgres, tmp_path):
        for _ in range(2):
            agent.submit(MARK, thread_id="t", context={"note": MARK})
        inbox.approve(wait_for(inbox.pending)[0].id, by="ops")
        wait_for(lambda: bank.payments)
        Threads(postgres).erase("t")
        hold.unlink()
        wait_for(lambda: inbox.audit()[-1].event == "late_result")
        agent.submit("Next.", thread_id="next")
        assert [request.thread_id for request in wait_for(inbox.pending)] == ["next"]
    assert (marked(postgres), len(bank.payments)) == (set(), 1)


def test_forks_and_threads_that_a_tool_started_go_with_their_source(db):
    helper = chat(db, name="helper")
    helper.run("Shared.", thread_id="shared")

    @tool(effect="read")
    def consult(text: str) -> str:
        """Ask others."""
        helper.run("Hello.", thread_id="shared")
        helper.run("Theirs.", thread_id="theirs", tenant="other")
        return helper.run(text).answer

    agent = react(one_call_model("consult", text=MARK), [consult], db=db)
    agent.run(MARK, thread_id="t", **ANN)
    fork = agent.fork("t", step=2).thread_id
    agent.fork(fork, step=2)
    Threads(db).delete(fork)
    Threads(db).erase(agent.fork("t", step=2).thread_id)
    assert Threads(db).messages("t")[0].text == MARK

    Threads(db, **ANN).erase("t")

    assert marked(db) == set()
    assert {row.thread_id for row in Threads(db).list()} == {"shared", "theirs"}


def test_a_run_may_erase_its_own_thread(sqlite):
    forget_me = tool(lambda: Threads(sqlite, **ANN).erase_all(), name="forget_me", description="Erase.")
    Memory(sqlite).remember(MARK, **ANN)
    with pytest.raises(LeaseLostError):
        react(one_call_model("forget_me"), [forget_me], db=sqlite).run(MARK, **ANN)
    assert marked(sqlite) == set()


@pytest.mark.parametrize("owner", [ANN, {"tenant": "acme"}])
def test_erase_all_takes_all_of_one_owners_and_nothing_else(db, owner):
    memory, (pay, _) = Memory(db, episodes=True), payments(approval=False)
    people = {MARK: ANN, "colleague": ANN | {"user": "al"}, "stranger": ANN | {"tenant": "other"}}
    for word, who in people.items():
        react(one_call_model("pay", to=word), [pay], db=db).run(word, **who)
        failing_once(db).run(word, **who)
        if word == MARK:
            Threads(db).prune(older_than=timedelta(0))
        remembering(db, memory, word).run(word, **who)
        chat(db).submit(word, **who)
        memory.remember(f"No thread: {word}", **who)
    for n in range(250):
        memory.remember(f"threadless {n}", tenant="acme", user="never chatted")
    before = {word: everything_stored(db).count(word) for word in ("colleague", "threadless", "stranger")}

    asyncio.run(Threads(db, **owner).aerase_all())

    assert marked(db) == set()
    gone = {} if owner == ANN else {"colleague": 0, "threadless": 0}
    assert {word: everything_stored(db).count(word) for word in before} == before | gone


def test_what_is_refused_changes_nothing(db):
    chat(db).run(MARK, thread_id="t", **ANN)
    before = everything_stored(db)

    with pytest.raises(ConfigError, match="needs an owner"):
        Threads(db).erase_all()
    with pytest.raises(UnknownThreadError):
        Threads(db).erase("typo")
    for stranger in ({"tenant": "other"}, ANN | {"user": "al"}):
        with pytest.raises(ThreadAccessError):
            Threads(db, **stranger).erase("t")
    assert everything_stored(db) == before


def erase_and_die(db, place):
    module, name = {
        "before": (erasing, "_stop"),
        "within": (ledger, "erase"),
        "after": (retention, "erase_thread"),
    }[place]
    original = getattr(module, name)
    setattr(module, name, lambda *args: (original(*args), signal.raise_signal(signal.SIGKILL)))
    Threads(db).erase("t")


@pytest.mark.parametrize("place", ["before", "within", "after"])
def test_an_erase_that_was_killed_can_be_repeated(db, place):
    agent = remembering(db, Memory(db, episodes=True), MARK)
    agent.run(MARK, thread_id="t", **ANN)
    agent.fork("t", step=2)

    assert Child(erase_and_die, db, place).result() == signal.SIGKILL
    assert marked(db)
    Threads(db).erase("t")
    assert marked(db) == set()


def test_threads_of_the_first_release(db, monkeypatch):
    restore(db, gzip.decompress(threads_file(db).read_bytes()).decode(), monkeypatch)
    assert {"planloom_ledger", "planloom_audit", "planloom_requests"} <= marked(db, '"ann"')

    for row in Threads(db).list(limit=1000):
        Threads(db).erase(row.thread_id)
    assert marked(db, '"ann"') == marked(db, "Pay Ann") == marked(db, "paid ann") == set()


def test_memories_with_no_record_of_their_thread_as_the_first_release_kept_them(db):
    memory = Memory(db, episodes=True)
    for word in (MARK, "another"):
        remembering(db, memory, word).run(word, thread_id=f"{len(word)}", **ANN)
    failing_once(db).run(MARK, thread_id="lessons", **ANN)
    connect(db).query("DELETE FROM planloom_memories")

    for thread_id in (f"{len(MARK)}", "lessons"):
        Threads(db).erase(thread_id)
    assert "store" not in marked(db)
    assert sorted(item.kind for item in memory.recall(**ANN)) == ["episode", "fact"]


def test_erased_requests_open_in_the_pages(sqlite):
    pay, _ = payments(approvers=2)
    [edited] = paying_agent("react", pay, sqlite, to=MARK).run(MARK, thread_id="t").pending
    Inbox(sqlite).edit(edited.id, {"to": f"{MARK}!"}, by="lee")
    planner = plan_execute(one_call_model("pay", to=MARK), [pay], review=True, db=sqlite)
    [plan] = planner.run(MARK, thread_id="plan").pending
    graph = StateGraph(MessagesState).add_node("ask", lambda state: interrupt(MARK)).add_edge(START, "ask")
    [asked] = from_graph(graph, db=sqlite).run(MARK, thread_id="graph").pending
    for thread_id in ("t", "plan", "graph"):
        Threads(sqlite).erase(thread_id)
    chat(sqlite).run("A new start.", thread_id="t")

    with mounted(sqlite) as web:
        sign_in(web, sqlite)
        for path in ("/run?thread=t", *(f"/requests/{request.id}" for request in (plan, asked, edited))):
            page = web.get(path)
            assert (page.status_code, "erased" in page.text, MARK in page.text) == (200, True, False)
    assert "lee" in page.text


def test_the_command_asks_first_and_an_erased_request_still_opens(sqlite):
    [request] = paying_agent("react", payments()[0], sqlite, to=MARK).run(MARK, thread_id="t").pending

    assert planloom("runs", "erase", "t", "--db", sqlite, typed="n\n").returncode
    assert marked(sqlite)
    assert planloom("runs", "erase", "t", "--db", sqlite, "--yes").returncode == 0
    assert not marked(sqlite)
    assert "Its thread was erased." in planloom("inbox", "show", request.id, "--db", sqlite).stdout


def test_erase_all_says_what_it_erased_and_does_not_pass_over_a_missing_tenant(db):
    chat(db).run(MARK, thread_id="t", **ANN)

    with pytest.raises(InputError, match="Name the tenant too"):
        Threads(db, user=ANN["user"]).erase_all()
    assert Threads(db, user="nobody").erase_all() == []
    assert Threads(db, **ANN).erase_all() == ["t"]

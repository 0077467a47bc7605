"""A chat's sidebar and history, through handles that reach one owner's threads."""

import asyncio
import operator
from datetime import timedelta
from typing import Annotated, TypedDict

import pytest
from langchain.agents.middleware import SummarizationMiddleware
from langgraph.graph import START, MessagesState, StateGraph

from planloom import Threads, create_agent, from_graph, react, teams, tool
from planloom.errors import InputError, ThreadAccessError, UnknownThreadError
from planloom.kits import Memory
from planloom.storage.connect import connect
from planloom.testing import ScriptedModel, call
from planloom.workers.advance import Crew
from tests.support.agents import PATTERNS, ask, build, echo, one_call_model, payments, thread


def chat(db, **options):
    return react(ScriptedModel(lambda sent: "done"), db=db, **options)


def ids(rows):
    return [row.thread_id for row in rows]


def said(db, thread_id="t"):
    return [(m.type, m.text) for m in Threads(db).messages(thread_id) if m.text and m.type != "tool"]


def work(agent, thread_id="t"):
    asyncio.run(Crew([agent]).advance(thread_id, agent.agent_config.name))


def test_a_handle_reaches_only_its_owners_threads(db, tmp_path):
    agent = chat(db)
    for thread_id, tenant, user in [("ann", "a", "ann"), ("al", "a", "al"), ("bo", "b", "ann")]:
        agent.run("Hi.", thread_id=thread_id, tenant=tenant, user=user)
    agent.run("Hi.", thread_id="nobodys")
    agent.submit("Hi.", thread_id="queued", tenant="b")
    ann = Threads(db, tenant="a", user="ann")

    assert ids(ann.list()) == ids(ann.runs()) == ["ann"]
    assert ids(Threads(db, tenant="a").list()) == ["al", "ann"]
    for other in ("al", "bo", "nobodys", "queued", "no such thread"):
        for method in (ann.messages, ann.delete, lambda t: ann.runs(thread_id=t)):
            with pytest.raises(ThreadAccessError):
                method(other)
        with pytest.raises(ThreadAccessError):
            ann.export(other, tmp_path / "run.json")
        with pytest.raises(InputError, match="no place in the list"):
            ann.list(before=other)
    assert ann.prune(older_than=timedelta(0)) == ["ann"]
    assert ids(Threads(db).list()) == ["queued", "nobodys", "bo", "al"]


@pytest.mark.parametrize("owner", [{"tenant": None}, {"tenant": "a", "user": None}])
def test_a_failed_lookup_makes_no_operator(sqlite, owner):
    with pytest.raises(InputError, match="names nobody"):
        Threads(sqlite, **owner)


def test_a_row_has_the_first_task_and_the_last_runs_status(db):
    pay, _ = payments()
    agent = react(ScriptedModel(["Hello.", call("pay", to="x")]), [pay], db=db)
    agent.run("Where is\nmy order? " + "x" * 200, thread_id="t")
    agent.submit("New here.", thread_id="new")
    assert [(r.thread_id, r.title[:18], len(r.title), r.status) for r in Threads(db).list()] == [
        ("new", "New here.", 9, "queued"),
        ("t", "Where is my order?", 100, "completed"),
    ]

    agent.submit("Refund it.", thread_id="t")
    assert [(r.thread_id, r.status) for r in Threads(db).list()] == [("t", "queued"), ("new", "queued")]
    work(agent)
    agent.submit("Well?", thread_id="t")
    assert [(r.title[:5], r.status) for r in Threads(db).list()] == [
        ("Where", "waiting"),
        ("New h", "queued"),
    ]


@pytest.mark.parametrize("mark", [lambda row: row, lambda row: row.cursor])
def test_pages_hold_through_ties_and_new_messages(db, mark):
    agent, threads = chat(db), Threads(db, tenant="a")
    for n in range(130):
        (agent.submit if n % 10 else agent.run)("Hi.", thread_id=f"t{n}", tenant="a")
    for table in ("planloom_runs", "planloom_submissions"):
        connect(db).query(f"UPDATE {table} SET created_at = 1000.1 + seq / 50")
    assert len(threads.list()) == 100

    seen = page = threads.list(limit=20)
    while page:
        agent.submit("Again.", thread_id=page[-1].thread_id, tenant="a")
        page = threads.list(limit=20, before=mark(page[-1]))
        seen = seen + page
    assert sorted(ids(seen)) == sorted(f"t{n}" for n in range(130))
    assert [row.updated_at for row in seen] == sorted((row.updated_at for row in seen), reverse=True)


def test_a_page_may_start_from_an_id_or_a_time(db):
    agent, threads = chat(db), Threads(db)
    for name in "abc":
        agent.run("Hi.", thread_id=name)
    assert ids(threads.list(before="c")) == ["b", "a"]
    assert ids(threads.list(before=threads.list()[1].updated_at)) == ["a"]
    with pytest.raises(InputError, match="before=7"):
        threads.list(before=7)


def echoing_graph(db):
    graph = StateGraph(MessagesState).add_node("say", lambda state: {"messages": [("ai", "done")]})
    return from_graph(graph.add_edge(START, "say").compile(), db=db)


KINDS = {
    **{p: lambda db, p=p: build(p, one_call_model("echo", value=1), [echo], db=db) for p in PATTERNS},
    "team": lambda db: teams.pipeline([chat(None, name="a"), chat(None, name="b")], db=db),
    "create_agent": lambda db: create_agent(one_call_model("echo", value=1), [echo], db=db),
    "from_graph": echoing_graph,
}


@pytest.mark.parametrize("kind", KINDS)
def test_history_has_every_turn_and_a_queued_message_once(sqlite, kind):
    agent = KINDS[kind](sqlite)
    agent.run("One.", thread_id="t")
    agent.submit("Two.", thread_id="t")
    assert said(sqlite)[-2:] == [("ai", "done"), ("human", "Two.")]

    work(agent)
    assert [text for who, text in said(sqlite) if who == "human"] == ["One.", "Two."]
    assert said(sqlite)[-1] == ("ai", "done")


@pytest.mark.parametrize("constructor", [react, create_agent])
def test_history_of_a_run_under_way_and_of_a_pause(db, constructor):
    during = []

    @tool(effect="read")
    def look() -> str:
        """Look."""
        during.extend(said(db))
        return "seen"

    pay, _ = payments()
    agent = constructor(ScriptedModel([call("look"), ["Paying.", call("pay", to="x")]]), [look, pay], db=db)
    agent.submit([{"type": "text", "text": "Pay."}], thread_id="t")
    assert said(db) == [("human", "Pay.")]
    work(agent)
    agent.submit("Then this.", thread_id="t")
    agent.steer("t", "Quickly.")

    assert during == [("human", "Pay.")]
    assert said(db) == [("human", "Pay."), ("ai", "Paying."), ("human", "Quickly."), ("human", "Then this.")]
    assert [m.text for m in asyncio.run(Threads(db).amessages("t")) if m.type == "tool"] == ["seen"]


def test_what_only_the_model_was_told_is_not_the_users(sqlite):
    memory = Memory(sqlite)
    memory.remember("Ann likes tea.", user="ann")
    agent = chat(sqlite, memory=memory)
    agent.run("Some tea?", thread_id="t", user="ann")
    assert "Ann likes tea." in str(agent.get_state(thread()).values["messages"])
    assert said(sqlite) == [("human", "Some tea?"), ("ai", "done")]

    summarizing = SummarizationMiddleware(
        ScriptedModel(lambda sent: "A summary."), trigger=("messages", 3), keep=("messages", 1)
    )
    agent = create_agent(ScriptedModel(lambda sent: "done"), middleware=[summarizing], db=sqlite)
    for task in ("One.", "Two."):
        agent.run(task, thread_id="long")
    assert "A summary." in str(agent.get_state(thread("long")).values["messages"])
    assert said(sqlite, "long") == [("human", "Two."), ("ai", "done")]


def test_history_of_a_graph_that_has_an_agent_as_a_node(sqlite):
    agent = chat(sqlite)
    graph = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent")
    for task in ("One.", "Two."):
        graph.compile(checkpointer=agent.checkpointer).invoke(ask(task), thread())
    assert said(sqlite) == [("human", "One."), ("ai", "done"), ("human", "Two."), ("ai", "done")]


def test_a_graph_with_no_messages_has_no_history(sqlite):
    class Totals(TypedDict):
        numbers: Annotated[list[int], operator.add]

    graph = StateGraph(Totals).add_node("add", lambda state: {"numbers": [2]}).add_edge(START, "add")
    agent = from_graph(graph.compile(), db=sqlite)
    agent.run({"numbers": [1]}, thread_id="t")
    agent.submit({"numbers": [3]}, thread_id="t")
    assert Threads(sqlite).messages("t") == []
    with pytest.raises(UnknownThreadError):
        Threads(sqlite).messages("other")

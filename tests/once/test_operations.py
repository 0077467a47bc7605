import asyncio
import logging
import os
import pickle
import traceback
from dataclasses import dataclass
from datetime import timedelta

import psycopg
import pytest
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from planloom import Inbox, PlanloomError, Threads, plan_execute, react
from planloom.errors import IncompatibleThreadError, ThreadWaitingError, UnknownThreadError
from planloom.runtime.lifecycle import inputs
from planloom.storage.connect import connect
from planloom.storage.migrations import MIGRATIONS
from planloom.testing import ScriptedModel
from tests.support.agents import decide, one_call_model, payments, thread
from tests.support.bank import paying_agent
from tests.support.pgbouncer import pgbouncer
from tests.support.postgres import own_server
from tests.support.processes import CONTEXT, Child
from tests.support.system import free_port


def pays_once(db, thread_id="t"):
    pay, paid = payments()
    agent = paying_agent("react", pay, db)
    decide(agent, *agent.run("Pay Ann.", thread_id=thread_id).pending)
    return paid == ["ann"] and agent.resume(thread_id).status == "completed"


def start_together(db, start, thread_id):
    start.wait(60)
    return pays_once(db, thread_id)


def test_eight_processes_start_on_an_empty_database(db):
    start = CONTEXT.Barrier(8)
    children = [Child(start_together, db, start, str(n)) for n in range(8)]

    assert [child.result() for child in children] == [True] * 8
    assert len(connect(db).query("SELECT * FROM planloom_migrations")) == len(MIGRATIONS)


def test_a_forked_child_uses_connections_of_its_own(db):
    assert Child(fork_after_use, db).result() == (0, True)


def fork_after_use(db):
    held = Inbox(db)
    pays_once(db, "before")
    if not (pid := os.fork()):
        os._exit(not pays_once(db, "child"))
    return os.waitpid(pid, 0)[1], pays_once(db, "after") and not held.pending()


def test_a_run_goes_on_when_postgres_restarts_while_idle_or_in_a_write():
    with own_server() as server:
        restarts = []

        def restart():
            restarts.append(server.restart())

        agent = react(one_call_model("restart"), [restart], db=server.url)
        assert agent.run("Go.").status == "completed"
        server.restart()

        assert (agent.run("Go.").status, len(restarts)) == ("completed", 2)


@pytest.mark.parametrize("schema", ["", "?schema=Agents"])
def test_works_through_pgbouncer_in_transaction_mode(schema, postgres):
    with pgbouncer(postgres) as url:
        start = CONTEXT.Barrier(4)
        children = [Child(start_together, url + schema, start, str(n)) for n in range(4)]

        assert [child.result() for child in children] == [True] * 4


def test_a_custom_schema_holds_every_table(postgres):
    assert pays_once(f"{postgres}?schema=agents")

    with psycopg.connect(postgres) as connection:
        assert connection.execute("SELECT DISTINCT schemaname FROM pg_stat_user_tables").fetchall() == [
            ("agents",)
        ]


def test_langgraphs_own_saver_reads_our_threads_with_our_serializer(postgres):
    assert pays_once(postgres)

    with PostgresSaver.from_conn_string(postgres) as saver:
        saver.setup()
        saver.serde = react(ScriptedModel(), db=postgres).checkpointer.serde
        values = react(ScriptedModel(), checkpointer=saver).get_state(thread()).values
    assert [message.type for message in values["messages"]] == ["human", "ai", "tool", "ai"]


def test_a_newer_database_is_refused(db):
    connect(db).query("INSERT INTO planloom_migrations VALUES (999)")

    assert isinstance(Child(pays_once, db).result(), IncompatibleThreadError)


def test_a_thread_in_a_newer_format_is_refused(db, monkeypatch):
    agent = paying_agent("react", payments()[0], db)
    with monkeypatch.context() as newer:
        newer.setattr(inputs, "FORMAT", 999)
        agent.run("Go.", thread_id="t")

    with pytest.raises(IncompatibleThreadError, match="format 999"):
        agent.resume("t")


def test_a_paused_thread_is_refused_by_a_graph_of_another_shape_until_it_is_cancelled(db):
    def agent(review):
        return plan_execute(
            one_call_model("pay", to="ann"), [payments(approval=False)[0]], review=review, db=db
        )

    [request] = agent(review=True).run("Go.", thread_id="t").pending
    with pytest.raises(IncompatibleThreadError, match="review"):
        decide(agent(review=False), request)
    assert Inbox(db).pending() == [request]

    agent(review=False).cancel("t")
    assert agent(review=False).run("Go.", thread_id="t").status == "completed"


@dataclass
class Planted:
    path: str

    def __post_init__(self):
        if os.environ.get("PLANTED_IS_ARMED"):
            os.mkdir(self.path)  # noqa: PTH102

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("form", ["msgpack", "pickle"])
def test_loading_a_checkpoint_runs_no_code_and_names_what_it_refused(form, db, tmp_path, monkeypatch):
    agent, planted = paying_agent("react", payments()[0], db), Planted(str(tmp_path / "ran"))
    agent.run("Go.", thread_id="t")
    blob = pickle.dumps(planted) if form == "pickle" else JsonPlusSerializer().dumps_typed(planted)[1]
    table = "writes SET value" if db.startswith("sqlite") else "checkpoint_writes SET blob"
    connect(db).query(f"UPDATE {table} = ?, type = ? WHERE channel = 'messages'", blob, form)
    monkeypatch.setenv("PLANTED_IS_ARMED", "1")

    with pytest.raises(IncompatibleThreadError, match=r"Planted|pickle"):
        agent.resume("t")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://app:hunter2@127.0.0.1:{port}/x",
        "postgresql://app@127.0.0.1:{port}/x?password=hunter2",
        "postgresql://app:p@hunter2@127.0.0.1:{port}/x",
        "postgresql://app:hunter2/@127.0.0.1:{port}/x",
        "postgresql://app:hunter2%zz@127.0.0.1:{port}/x",
        "mysql://app:hunter2@127.0.0.1:{port}/x",
        "app:hunter2@127.0.0.1:{port}/x",
    ],
)
def test_a_password_reaches_no_error_and_no_log(url, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(PlanloomError) as caught:
        react(ScriptedModel(), db=url.format(port=free_port())).run("Go.")

    assert "hunter2" not in "".join(traceback.format_exception(caught.value)) + caplog.text


def test_works_on_a_loop_that_cannot_watch_sockets_as_on_windows(postgres):
    class Loop(asyncio.SelectorEventLoop):
        def add_reader(self, *args):
            raise NotImplementedError

        add_writer = add_reader

    with asyncio.Runner(loop_factory=Loop) as runner:
        assert runner.run(react(ScriptedModel(["Hi."]), db=postgres).arun("Hi.")).answer == "Hi."


def test_pruning_spares_waiting_threads_the_ledger_and_the_audit_trail(db):
    agent, threads = paying_agent("react", payments()[0], db), Threads(db)
    assert pays_once(db, "finished")
    [request] = agent.run("Go.", thread_id="waiting").pending
    trail = Inbox(db).audit()

    assert threads.prune(older_than=timedelta(days=1)) == []
    assert threads.prune(older_than=timedelta(0)) == ["finished"]
    with pytest.raises(ThreadWaitingError):
        threads.delete("waiting")

    with pytest.raises(UnknownThreadError):
        agent.resume("finished")
    assert (Inbox(db).audit(), len(connect(db).query("SELECT * FROM planloom_ledger"))) == (trail, 1)
    assert decide(agent, request)["outcome"]["status"] == "completed"
    threads.delete("waiting")
    assert list(agent.checkpointer.list(None)) == []

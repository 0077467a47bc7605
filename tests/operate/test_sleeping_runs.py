"""Runs that wait for a time or a signal, as workers, the command line, the pages and a chat meet them."""

import asyncio
import signal

import pytest
from playwright.sync_api import expect

from benchmarks.sleeping import put_to_sleep
from planloom import Threads, current_run, react, tool
from planloom.storage import approvers
from planloom.storage.connect import connect
from planloom.workers.advance import Crew
from tests.chat.test_agent_app import events, serve, user  # noqa: F401 (a fixture)
from tests.operate import chaser
from tests.operate.chaser import DAYS
from tests.operate.test_list_costs import rows_read
from tests.operate.test_web import mounted
from tests.support.agents import one_call_model
from tests.support.browser import snap
from tests.support.commands import planloom, serving, start
from tests.support.processes import lapse_leases
from tests.support.system import free_port, wait_for

CHASER = "tests.operate.chaser:agent"


@pytest.fixture(autouse=True)
def outbox(tmp_path, monkeypatch):
    monkeypatch.setenv("OUTBOX", str(tmp_path / "outbox"))
    return lambda: (tmp_path / "outbox").read_text().split()


def test_a_worker_that_is_killed_as_it_wakes_a_run_leaves_it_to_the_next(db, outbox, tmp_path):
    chaser.agent(db).run("Go.", thread_id="t")
    (tmp_path / "die").touch()
    command = ["serve", "--port", str(free_port())] if db.startswith("sqlite") else ["worker"]
    worker, stored = start(*command, CHASER, "--db", db), connect(db)
    try:
        chaser.let_time_pass(stored, 4 * DAYS)
        assert worker.wait(120) == -signal.SIGKILL
    finally:
        worker.kill()
    lapse_leases(db)
    stored.query("UPDATE planloom_runs SET seen_at = 0")

    with serving(CHASER, "--db", db):
        [run] = wait_for(lambda: Threads(db).runs(status="completed"))
    assert (run.answer, outbox()) == ("no reply", ["hello", "chasing"])


@pytest.mark.parametrize("has_statistics", [False, True])
def test_an_idle_poll_reads_none_of_10_000_sleeping_runs(db, monkeypatch, has_statistics):
    stored, crew = put_to_sleep(db, 10_000), Crew([chaser.agent(db)])
    crew.agents = {"sleeper": crew.agents["chaser"]}
    if has_statistics:
        stored.query("ANALYZE")

    assert len(stored.query("SELECT 1 FROM planloom_waits WHERE status = 'open'")) == 10_000
    assert rows_read(stored, monkeypatch, lambda: asyncio.run(crew.due())) < 30
    Threads(db).signal("77", "reply")
    assert asyncio.run(crew.due()) == [("77", "sleeper")]


def test_the_command_line_shows_the_wait_and_ends_it(sqlite):
    def command(*args):
        return planloom(*args, "--db", sqlite)

    assert "for the signal 'reply', until" in command("run", CHASER, "Go.", "--thread", "t").stdout
    assert "It waits for the signal 'reply', until" in command("runs", "show", "t").stdout
    assert "starts like JSON" in command("runs", "signal", "t", "reply", "{oops").stderr
    assert "Nothing on thread t waits for 'replay'" in command("runs", "signal", "t", "replay").stdout
    assert "signalled reply" in command("runs", "signal", "t", "reply", '{"ok": true}').stdout
    assert chaser.agent(sqlite).resume("t").answer == "{'ok': True}"


def test_the_api_takes_a_signal_from_the_threads_tenant_alone(db):
    (agent := chaser.agent(db)).run("Go.", thread_id="t", tenant="acme")
    [run] = Threads(db).runs()
    ours, theirs = (
        {"authorization": f"Bearer {approvers.add(connect(db), name, name)}"} for name in ("acme", "rival")
    )
    with mounted(db) as web:

        def send(headers, thread="t", **body):
            return web.post("/api/signals", params={"thread": thread}, json=body, headers=headers).status_code

        assert [send({}, name="reply"), send(theirs, name="reply"), send(ours, "no", name="reply")] == [
            401,
            404,
            404,
        ]
        assert [send(ours), send(ours, name=""), send(ours, name="reply", valeu=1)] == [422] * 3
        assert web.get("/api/requests", headers=ours).json() == []
        assert web.post(f"/api/runs/{run.id}/resume?thread=t", headers=ours).status_code == 409
        assert send(ours, name="reply", value="yes") == 204

    assert agent.resume("t").answer == "yes"


def test_the_pages_say_what_it_waits_for_and_ask_nobody(page, sqlite):
    @tool(effect="write")
    def follow_up() -> object:
        """Wait a day, and then for the reply."""
        current_run().pause_for(DAYS)
        return current_run().wait_for_signal("<b>reply</b>", timeout=3 * DAYS)

    agent = react(one_call_model("follow_up"), [follow_up], db=sqlite)
    agent.run("Follow up with Ann.", thread_id="t")
    chaser.let_time_pass(connect(sqlite), DAYS)
    agent.resume("t")
    waits = "It waits for the signal '<b>reply</b>', until"

    page.reload()
    expect(page.get_by_text("Nothing is waiting")).to_be_visible()
    page.goto("/overview")
    expect(page.get_by_role("link", name="0 waiting for a person")).to_be_visible()
    page.goto("/runs")
    snap(page, "sleeping-list")
    page.get_by_text(waits).click()
    expect(page.locator("#notices")).to_contain_text(waits)
    expect(page.locator(".is-wait")).to_contain_text(["The time came.", "waiting"])
    expect(page.locator(".failed, .is-node")).to_have_count(0)
    expect(page.get_by_role("button", name="Resume")).to_have_count(0)
    snap(page, "sleeping-run")

    Threads(sqlite).signal("t", "<b>reply</b>", "<i>yes</i>")
    expect(page.locator("#notices")).to_have_text("It is waiting for a worker that has the agent react.")
    agent.resume("t")
    expect(page.locator("#answer")).to_contain_text("done")
    expect(page.locator(".is-wait")).to_contain_text(["The time came.", "The signal came: <i>yes</i>"])
    snap(page, "woken-run")


def test_a_chat_is_shown_no_interrupt(serve, sqlite):  # noqa: F811
    chat = serve(chaser.agent(sqlite))
    last = chat.client().run("Go.")["events"][-1]
    assert (last["outcome"], last["metadata"]) == ({"type": "success"}, {"planloom": {"status": "waiting"}})
    assert events(chat.post(user("Hello?")))[-1]["code"] == "waiting"

    Threads(sqlite).signal("t", "reply", "yes")
    assert events(chat.post())[-1]["result"] == "yes"

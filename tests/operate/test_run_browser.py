"""Runs in real Chromium."""

# ruff: noqa: F811

from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from planloom import Inbox, Threads
from planloom.demo import EXAMPLES
from planloom.storage import approvers
from planloom.storage.connect import connect
from tests.operate import shipper
from tests.operate.test_timeline import replanner
from tests.providers.server import serve
from tests.providers.wire import Failure, Reply
from tests.support.agents import payments
from tests.support.bank import paying_agent
from tests.support.browser import browsing, page, snap  # noqa: F401
from tests.support.commands import planloom, serving, start
from tests.support.processes import lapse_leases
from tests.tutorials.graphs import example, task

SHIPS = Reply(thinking="The kettle is packed.", calls=(("ship", {"parcel": "kettle"}),), usage=(800, 40))
AGENT = "tests.operate.shipper:agent"


@pytest.fixture
def depot(tmp_path, monkeypatch):
    monkeypatch.setenv("DEPOT", str(tmp_path))
    (tmp_path / "hold").touch()
    return tmp_path


@contextmanager
def operating(db, monkeypatch, *replies):
    """A page that is signed in, and the agent, whose provider gives these replies."""
    token = approvers.add(connect(db), "kim")
    with serve("anthropic", *replies) as provider, serving("--db", db) as url, browsing(url) as page:
        monkeypatch.setenv("PROVIDER_URL", provider.url)
        page.goto("/")
        page.get_by_label("Your token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_role("button", name="Sign out")).to_be_visible()
        yield page, shipper.agent(db)


@contextmanager
def working(db):
    worker = start("worker", AGENT, PLANLOOM_DB=db)
    try:
        yield worker
    finally:
        worker.kill()
        worker.wait()


def status(page):
    return expect(page.locator("#standing .tag"))


def test_a_workers_run_is_watched_live_with_its_cost_and_then_rolled_back(postgres, depot, monkeypatch):
    with operating(postgres, monkeypatch, SHIPS, Reply("It has gone.", usage=(50, 5))) as (page, agent):
        agent.submit("Ship the kettle.", thread_id="t")
        page.goto("/thread?thread=t")
        page.keyboard.press("j")
        page.keyboard.press("Enter")
        status(page).to_have_text("queued")

        with working(postgres):
            expect(page.locator(".is-tool .tag.under-way")).to_be_visible(timeout=90_000)
            status(page).to_have_text("running")
            for seen in ("The kettle is packed.", "claude-sonnet-4-6", "840 tokens", "$0.003"):
                expect(page.locator(".is-model")).to_contain_text(seen)
            snap(page, "run-live")
            (depot / "hold").unlink()
            status(page).to_have_text("completed")

        expect(page.locator("#answer")).to_contain_text("It has gone.")
        expect(page.locator("#used")).to_contain_text("895")
        expect(page.locator("#used")).to_contain_text("$0.0032")
        agent.rollback("t")
        page.reload()
        expect(page.locator("#notices")).to_contain_text("Rolled back: 1 undone.")
        snap(page, "run-rolled-back")
    shown = planloom("runs", "show", "t", "--db", postgres).stdout
    assert all(told in shown for told in ("840 tokens · $0.003", "The kettle is packed.", "undone: ship"))


def test_a_failed_run_is_resumed_and_a_killed_one_cancelled_by_keyboard(postgres, depot, monkeypatch):
    with operating(postgres, monkeypatch, Failure("no_credit"), SHIPS) as (page, agent):
        with pytest.raises(Exception, match="credit balance"):
            agent.run("Ship the kettle.", thread_id="t")
        page.goto("/run?thread=t")
        status(page).to_have_text("failed")
        snap(page, "run-failed")
        page.get_by_role("button", name="Resume").press("Enter")
        expect(page.get_by_text("waiting for a worker")).to_be_visible()

        with working(postgres):
            expect(page.locator(".is-tool .tag.under-way")).to_be_visible(timeout=90_000)
        lapse_leases(postgres)

        status(page).to_have_text("stopped")
        expect(page.locator(".is-tool .tag.unknown")).to_be_visible()
        page.get_by_text("Cancel…").press("Enter")
        snap(page, "run-stopped")
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        status(page).to_have_text("cancelled")
        expect(page.locator(".is-run b")).to_have_text(
            ["failed", "handed to a worker by kim", "resumed after its failure", "cancelled by kim"]
        )
        expect(page.locator("#notices")).to_contain_text("Before it was cancelled, it had failed")
        page.get_by_role("link", name="thread t").click()
        snap(page, "thread")
    assert Threads(postgres).runs()[0].status == "cancelled"


def test_plans_trees_children_and_a_users_graph_are_drawn(page, sqlite, tmp_path):
    replanner(sqlite).run("Pay Ann and Bob.", thread_id="replan")
    page.goto("/run?thread=replan")
    page.locator("#plan2 summary").press("Enter")
    expect(page.locator("#plan2 .steps")).to_contain_text('{"value": "paid ann, paid bob"}')
    snap(page, "run-replan")

    search = EXAMPLES["tree_of_thoughts"]
    search.agent(None, sqlite, tmp_path).run(search.task, thread_id="tree")
    page.goto("/run?thread=tree")
    expect(page.locator(".tree .pruned").first).to_be_visible()
    snap(page, "run-tree")

    nested = paying_agent("plan > reflexion > react", payments()[0], sqlite)
    [request] = nested.run("Pay Ann.", thread_id="nested").pending
    page.goto("/run?thread=nested")
    snap(page, "run-waiting")
    Inbox(sqlite).approve(request.id, by="lee")
    nested.resume("nested")
    expect(page.locator(".is-decision.depth-3")).to_contain_text("approved by lee")

    expect(page.locator("#run")).not_to_have_attribute("data-live", "")

    nested.run("Pay her again.", thread_id="nested")
    page.reload()
    nested.cancel("nested")
    nested.submit("A later run.", thread_id="nested")
    status(page).to_have_text("cancelled")
    expect(page.get_by_role("heading", level=1)).to_have_text("Pay her again.")

    example("orchestrator", db=sqlite).run(task("orchestrator"), thread_id="graph")
    page.goto("/run?thread=graph")
    expect(page.locator(".is-node b")).to_have_text(["outline", "write", "write", "write", "assemble"])
    snap(page, "run-graph")

"""Working through 330 requests in real Chromium, on Postgres."""

import csv
import re
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect

from planloom import Inbox
from planloom.storage import approvers
from planloom.storage.connect import connect
from tests.operate.test_overview import a_bad_week
from tests.support.browser import browsing, snap
from tests.support.commands import serving
from tests.support.desk import clerk, fill
from tests.support.postgres import new_database, own_server

COUNT = 330


@contextmanager
def signed_in(db, url):
    with browsing(url) as page:
        page.goto("/")
        page.get_by_label("Your token").fill(approvers.add(connect(db), "kim"))
        page.keyboard.press("Enter")
        expect(page.get_by_role("heading", name="Waiting for you")).to_be_visible()
        yield page


@pytest.fixture(scope="module")
def desk(server_url):
    """The tests share it, so each decides only one tenant's requests, and counts only its own."""
    with new_database(server_url) as db, serving("--db", db) as url:
        opened = fill(db, COUNT)
        a_bad_week(db)
        yield db, url, opened


@pytest.fixture
def tab(desk):
    with signed_in(*desk[:2]) as page:
        yield page


def press_and_load(page, key):
    with page.expect_navigation():
        page.keyboard.press(key)


def test_any_request_is_found_by_paging_filtering_or_searching(tab):
    tab.get_by_text("Filters").press("Enter")
    tab.get_by_label("Tenant").fill("42")
    snap(tab, "list-inbox-filters")
    press_and_load(tab, "Enter")
    expect(tab.locator("#count")).to_have_text("110 requests")
    seen = []
    for length in (50, 50, 10):
        if seen:
            tab.get_by_role("link", name="Next").focus()
            press_and_load(tab, "Enter")
        expect(tab.locator("a.row")).to_have_count(length)
        seen += re.findall(r"order A(\d+)", tab.locator("#rows").inner_text())
    assert list(map(int, seen)) == list(range(2, COUNT, 3))
    snap(tab, "list-inbox")

    tab.keyboard.press("/")
    tab.keyboard.type("a0329")
    press_and_load(tab, "Enter")
    expect(tab.locator("#count")).to_have_text("1 request")
    expect(tab.get_by_label("Tenant")).to_have_value("42")
    tab.reload()
    expect(tab.locator("a.row")).to_contain_text("accounts · 42 · eli")


def test_after_a_decision_the_next_request_is_one_key_away(tab, desk):
    opened = desk[2]
    tab.goto("/?tenant=acme")
    tab.get_by_role("link", name="Next").click()
    tab.get_by_role("link", name="A0186").click()
    for said, following in (("refund is approved by kim.", 189), ("kim, and needs one more person.", 192)):
        tab.get_by_role("button", name="Approve", exact=True).press("Enter")
        expect(tab.locator("#news")).to_contain_text(said)
        expect(tab.locator("#news")).to_be_in_viewport()
        expect(tab.locator(f"#request-{opened[following]['id']}")).to_be_focused()
        expect(tab.locator("#count")).to_have_text("109 requests")
        if "needs" in said:
            snap(tab, "list-inbox-decided")
        press_and_load(tab, "Enter")
        assert f"/requests/{opened[following]['id']}" in tab.url


def test_the_list_keeps_its_place_as_rows_go(tab, desk):
    db, _, opened = desk
    tab.goto("/?tenant=globex")
    row = tab.get_by_role("link", name="A0091")
    row.focus()
    before = row.bounding_box()["y"]
    for n in (1, 4, 7):
        Inbox(db).reject(opened[n]["id"], by="lee", message="=2+2")

    expect(tab.locator("#count")).to_have_text("107 requests")
    expect(row).to_be_focused()
    assert row.bounding_box()["y"] == pytest.approx(before, abs=2)


def test_the_overview_leads_to_the_runs_that_it_counts(tab):
    tab.get_by_role("link", name="Overview").click()
    expect(tab.get_by_role("heading", name="Something needs a look")).to_be_visible()
    expect(tab.locator("#unusual")).to_contain_text("billing: began 300 runs, against 4.")
    expect(tab.locator("#by-agent tfoot")).to_contain_text(re.compile(r"\$0\.\d*[1-9]"))
    snap(tab, "overview")
    for link, count in (("3 failed", "3 runs"), ("1 stopped", "1 run"), ("1 unknown outcome", "1 request")):
        tab.get_by_role("link", name=link).click()
        expect(tab.locator("#count")).to_have_text(count)
        tab.go_back()
    tab.locator("#by-agent").get_by_role("link", name="300").click()
    expect(tab.locator("#count")).to_have_text("300 runs")

    tab.get_by_role("link", name="Runs", exact=True).click()
    expect(tab.locator("#count")).to_have_text("340 runs")
    snap(tab, "list-runs")
    tab.get_by_label("Status").select_option("Waiting")
    tab.get_by_role("searchbox").fill("A0002")
    press_and_load(tab, "Enter")
    tab.keyboard.press("j")
    press_and_load(tab, "Enter")
    expect(tab.get_by_text("Sort out order A0002").first).to_be_visible()


def test_an_audit_line_leads_to_its_call_and_run_and_the_trail_downloads(tab, desk):
    db, _, _ = desk
    markup = '=1+1 <img src=x onerror="alert(1)">'
    [request] = (
        clerk(db, "returns").run("Order B1", thread_id="audited", tenant="initech", user=markup).pending
    )
    Inbox(db).reject(request.id, by="lee", message=markup)
    tab.get_by_role("link", name="Audit").click()
    line = tab.locator(".lines li").first
    expect(line).to_contain_text(re.compile(r"reject\s+refund\s+by lee\s+returns run .*order: B1", re.S))
    expect(line).to_contain_text(markup)
    snap(tab, "list-audit")
    with tab.expect_download() as download:
        tab.get_by_role("link", name="Export as CSV").press("Enter")
    rows = list(csv.DictReader(download.value.path().read_text("utf-8-sig").splitlines()))
    assert (len(rows), rows[0]["message"]) == (len(Inbox(db).audit()), f"'{markup}")

    for link in ("refund", "returns run"):
        line.get_by_role("link", name=link).click()
        expect(tab.get_by_text("Order B1").first).to_be_visible()
        tab.go_back()


def test_the_list_says_that_it_is_stale_while_the_database_is_away():
    with own_server() as server, new_database(server.url) as db, serving("--db", db) as url:
        fill(db, 2)
        with signed_in(db, url) as page:
            with server.outage():
                expect(page.locator("#stale")).to_contain_text("This page is stale")
                expect(page.locator("a.row")).to_have_count(2)
            expect(page.locator("#stale")).to_be_empty()

"""Edits, sessions and proxies, in real Chromium."""

import pytest
from playwright.sync_api import expect

from planloom import Inbox, Threads
from tests.operate import wires
from tests.support.browser import browsing, snap
from tests.support.commands import planloom, serving, start
from tests.support.system import wait_for


@pytest.fixture
def worker(postgres):
    process = start("worker", "tests.operate.wires:agent", "--db", postgres)
    yield
    process.terminate()
    process.wait(60)


def test_behind_a_proxy_an_edit_is_mended_seen_by_a_second_person_and_run_by_a_worker(postgres, worker):
    thread = wires.agent(postgres).submit("Pay the rent.")
    [request] = wait_for(Inbox(postgres).pending)

    with serving("--db", postgres, "--proxy-header", "X-User") as url, browsing(url) as page:
        page.set_extra_http_headers({"X-User": "kim"})
        page.goto(f"/requests/{request.id}?edit=1")
        page.get_by_label("memo", exact=True).fill("April\nrent")
        page.get_by_label("on", exact=True).fill("2031-03-04")
        page.get_by_label("amount", exact=True).fill("4,500")
        for _ in range(2):
            with page.expect_navigation():
                page.get_by_role("button", name="Review the changes").click()
            expect(page.get_by_role("alert")).to_contain_text("amount: Enter a number")
        snap(page, "every-control")
        page.get_by_label("amount", exact=True).fill("4500.10")
        page.keyboard.press("Enter")
        page.get_by_role("button", name="Approve with these changes").click()
        expect(page.get_by_role("heading", level=1)).not_to_have_text("wire")

        page.set_extra_http_headers({"X-User": "lee"})
        page.goto(f"/requests/{request.id}")
        expect(page.locator(".changes")).to_contain_text("4500.10")
        snap(page, "second-approver")
        page.get_by_role("button", name="Approve", exact=True).click()
        wait_for(lambda: Threads(postgres).runs(status="completed"))
        page.goto(f"/requests/{request.id}")
        expect(page.get_by_text("Approved with changes")).to_contain_text("kim and lee")
        snap(page, "decided")

    [result] = [message for message in Threads(postgres).messages(thread) if message.type == "tool"]
    assert "Wired 4500.10 to ann on 2031-03-04: 'April\\nrent'." in result.text


def test_text_outlives_a_session_and_a_reload(page, sqlite):
    [request] = wires.agent(sqlite).run("Pay the rent.").pending
    page.goto(f"/requests/{request.id}")
    page.get_by_text("Reject", exact=True).click()
    page.get_by_label("Why").fill("Wrong\naccount.")
    page.reload()
    page.get_by_role("button", name="Bring it back").click()
    expect(page.get_by_label("Why")).to_have_value("Wrong\naccount.")

    page.context.clear_cookies(name="planloom_session")
    page.get_by_role("button", name="Reject this").click()
    expect(page.get_by_text("Your session has ended")).to_be_visible()
    snap(page, "session-ended")
    page.get_by_label("Your token").fill(planloom("approvers", "add", "lee", "--db", sqlite).stdout)
    page.keyboard.press("Enter")

    expect(page.get_by_label("Why")).to_have_value("Wrong\naccount.")
    assert Inbox(sqlite).pending() == [request]
    page.get_by_role("button", name="Reject this").click()
    wait_for(lambda: not Inbox(sqlite).pending())
    assert Inbox(sqlite).audit()[-1].message == "Wrong\naccount."


def test_a_link_followed_while_signed_out_opens_after_signing_in(page, sqlite):
    wires.agent(sqlite).run("Pay the rent.", thread_id="a b&c")
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_label("Your token")).to_be_visible()

    page.goto("/run?thread=a%20b%26c")
    page.get_by_label("Your token").fill(planloom("approvers", "add", "lee", "--db", sqlite).stdout)
    page.keyboard.press("Enter")

    expect(page.get_by_text("Pay the rent.").first).to_be_visible()
    assert "thread=a" in page.url

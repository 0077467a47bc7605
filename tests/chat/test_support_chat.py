"""`examples/support_chat`, started by its own command, in real Chromium."""

import os
import subprocess
import sys

import pytest
from playwright.sync_api import expect

from examples.support_chat.script import HELP
from planloom import Inbox
from tests.support.browser import browsing, snap
from tests.support.commands import answers
from tests.support.stored import everything_stored
from tests.support.system import ROOT, free_port, wait_for

MARKUP = "<img src=x onerror=alert(1)> zebra-41"


@pytest.fixture
def url(sqlite):
    port = free_port()
    env = os.environ | {"PORT": str(port), "PLANLOOM_DB": sqlite}
    with subprocess.Popen([sys.executable, "-m", "examples.support_chat"], cwd=ROOT, env=env) as server:
        try:
            wait_for(lambda: server.poll() is not None or answers(f"http://127.0.0.1:{port}"))
            yield f"http://127.0.0.1:{port}"
        finally:
            server.terminate()


@pytest.fixture
def page(url):
    with browsing(url) as page:
        page.goto("/")
        yield page


def press(page, name):
    page.get_by_role("button", name=name).first.click()


def say(page, text):
    expect(page.get_by_role("button", name="Send")).to_be_visible()
    page.get_by_label("Message").fill(text)
    page.keyboard.press("Enter")


def test_a_customer_reloads_approves_and_erases_and_nobody_else_sees_her_thread(page, sqlite):
    replies, threads = page.locator(".assistant"), page.locator("nav button")
    expect(page.get_by_text("Ada Example")).to_be_visible()
    snap(page, "chat-sign-in")
    press(page, "Ada Example")

    say(page, MARKUP)
    expect(replies).to_contain_text("I am a")
    assert replies.inner_text() != HELP
    page.reload()
    expect(replies).to_have_text([HELP])
    expect(page.locator(".user")).to_have_text([MARKUP])
    expect(threads).to_have_text([MARKUP])

    say(page, "I would like a refund.")
    expect(page.locator(".card")).to_contain_text("1042")
    page.reload()
    expect(page.locator(".card")).to_contain_text("1042")
    expect(threads).to_contain_text("Needs you")
    snap(page, "chat-approval")
    hers = page.url

    for other in ("Ben Example", "Cy Sample"):
        press(page, "Sign out")
        press(page, other)
        expect(page.locator("#me")).to_have_text(other)
        page.goto(hers)
        page.reload()
        expect(page.get_by_role("status")).to_have_text("You have no such thread.")
        expect(threads).to_have_count(0)
        assert page.request.delete(hers.replace("#", "threads/")).status == 404
    press(page, "New conversation")
    press(page, "I would like a refund.")
    expect(page.locator(".card")).to_contain_text("7710")
    press(page, "Stop")
    expect(page.get_by_role("status")).to_have_text("Stopped.")
    page.set_viewport_size({"width": 375, "height": 700})
    snap(page, "chat-phone")

    press(page, "Sign out")
    press(page, "Ada Example")
    threads.click()
    press(page, "Approve")
    expect(replies.last).to_contain_text("Refunded $249 for order 1042.")
    assert Inbox(sqlite).audit()[-1].by == "Ada Example"

    assert "zebra-41" in everything_stored(sqlite)
    page.once("dialog", lambda dialog: dialog.accept())
    press(page, "Erase")
    expect(threads).to_have_count(0)
    expect(page.get_by_text("How can we help?")).to_be_visible()
    assert "zebra-41" not in everything_stored(sqlite)

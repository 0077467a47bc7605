"""Real Chromium. With PLANLOOM_SCREENSHOTS set to a folder, `snap` saves what it sees."""

import os
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest
from axe_playwright_python.sync_playwright import Axe
from playwright.sync_api import expect, sync_playwright

from tests.support.commands import planloom, serving
from tests.support.system import install

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
DESK, PHONE = {"width": 1100, "height": 760}, {"width": 375, "height": 700}


def chromium():
    return shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@contextmanager
def browsing(url, **options):
    """A tab that fails on a script's error, a breach of the content policy, or a request outside `url`."""
    if not chromium():
        install("chromium")
    problems = []
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium(), args=QUIET)
        page = browser.new_page(**{"base_url": url, "viewport": DESK} | options)
        page.on("console", lambda said: "Content Security" in said.text and problems.append(said.text))
        page.on("pageerror", lambda error: problems.append(error))
        page.on("request", lambda sent: sent.url.startswith(url) or problems.append(sent.url))
        expect.set_options(timeout=30_000)
        yield page
    assert problems == []


@pytest.fixture
def page(sqlite):
    """Signed in to `planloom serve`, at an empty inbox."""
    token = planloom("approvers", "add", "ops@example.com", "--db", sqlite).stdout.strip()
    with serving("--db", sqlite) as url, browsing(url) as page:
        page.goto("/")
        page.get_by_label("Your token").fill(token)
        page.keyboard.press("Enter")
        expect(page.get_by_text("Nothing is waiting")).to_be_visible()
        yield page


def snap(page, name):
    """Check the page as it is, and then on a phone in dark mode. It is left as it was."""
    size = page.viewport_size
    _check(page, name)
    page.set_viewport_size(PHONE)
    page.emulate_media(color_scheme="dark")
    _check(page, f"{name}-dark-phone")
    page.emulate_media(color_scheme="light")
    page.set_viewport_size(size)


def _check(page, name):
    if folder := os.environ.get("PLANLOOM_SCREENSHOTS"):
        page.screenshot(path=Path(folder) / f"{name}.png", full_page=True)
    fits = page.evaluate("() => document.documentElement.scrollWidth <= innerWidth")
    assert fits, f"{name} scrolls sideways"
    # With `preload`, axe would fetch the stylesheets itself, against the content policy.
    results = Axe().run(page, options={"resultTypes": ["violations"], "preload": False})
    serious = [v["id"] for v in results.response["violations"] if v["impact"] in ("serious", "critical")]
    assert not serious, f"{name}: {''.join(map(results.generate_report, serious))}"

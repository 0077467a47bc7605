"""An eval's report, opened from disk in real Chromium."""

from playwright.sync_api import expect

from planloom import react
from planloom.evals import evaluate
from tests.evals.agents import good
from tests.support.agents import echo, one_call_model
from tests.support.browser import browsing


def test_a_report_opens_each_failure_shows_hostile_text_as_text_and_loads_nothing(tmp_path):
    hostile = "</dd></style><img src=x onerror=alert(1)><script>alert(1)</script>"
    agents = {hostile: react(one_call_model("echo", value=hostile), [echo]), "good": good}
    evaluate(
        [{"id": hostile, "task": "1+1", "expected": 2}, {"task": "1+2", "expected": 4}], agents, out=tmp_path
    )

    with browsing(url := (tmp_path / "report.html").as_uri()) as page:
        page.goto(url)
        result = page.locator("details").first.locator("dt.result + dd")
        expect(result).to_be_hidden()
        page.locator("summary").first.click()

        expect(result).to_have_text(hostile)
        assert [page.locator(kind).count() for kind in ("img", "script", "details")] == [0, 0, 3]

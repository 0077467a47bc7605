"""An eval's report, opened from disk in real Chromium."""

from dataclasses import replace

import pytest
from playwright.sync_api import expect

from planloom import Model, react
from planloom.evals import Case, Report, Trial, evaluate, exact
from planloom.evals.plot import plot
from planloom.evals.report import shown
from planloom.state.budget import Usage
from planloom.testing import ScriptedModel
from tests.evals.agents import adding, good, lazy
from tests.support.agents import echo, one_call_model
from tests.support.browser import browsing, snap

SUMS = [{"id": f"sum-{n}", "task": f"{n}+1", "expected": n + 1} for n in range(1, 4)]


@pytest.fixture
def open_report(tmp_path):
    """Any request but that for the file itself fails the test."""
    with browsing(url := (tmp_path / "report.html").as_uri()) as page:

        def opened():
            page.goto(url)
            return page

        yield opened


def report_of(cases, failures, usd=0.0):
    trial = Trial(agent="a", case="", number=1, status="completed", reason="", usage=Usage(usd=usd))
    return Report(
        cases=[Case(id=str(n), task="t") for n in range(cases)],
        trials=[replace(trial, case=str(n), passed=n >= failures) for n in range(cases)],
        priced={"a": True},
    )


def test_a_report_compares_the_agents_and_leads_to_a_failure_by_keyboard(tmp_path, open_report):
    cheap = react(Model(ScriptedModel(lambda sent: "2"), price={"input": 0.1, "output": 0.4}))
    dear = react(Model(ScriptedModel(adding), price={"input": 75, "output": 150}))
    report = evaluate(SUMS, {"good": good, "cheap": cheap, "dear": dear}, trials=2, out=tmp_path)
    page = open_report()

    cost = page.get_by_role("row", name="dollars a run").get_by_role("cell").all_inner_texts()
    assert [float(cell[1:]) for cell in cost] == pytest.approx([s.usd for s in report.summary.values()], 0.05)
    at = dict(zip(report.summary, (c.bounding_box() for c in page.locator("circle").all()), strict=True))
    assert at["cheap"]["x"] < at["good"]["x"] < at["dear"]["x"]
    assert at["dear"]["y"] == at["good"]["y"] < at["cheap"]["y"]
    expect(page.locator("details[open]")).to_have_count(0)

    page.get_by_role("row", name="sum-3").get_by_role("link", name="0 of 2").press("Enter")

    expect(page.locator("details[open] summary")).to_contain_text("cheap · case sum-3 · trial 1")
    *told, export = page.locator("details[open] dd").all_inner_texts()
    assert told == ["3+1", "4", "2", "completed"] and (tmp_path / export).exists()
    snap(page, "eval")


def test_a_report_shows_hostile_text_as_text(tmp_path, open_report):
    hostile = "</dd></style></title><img src=x onerror=alert(1)><script>alert(1)</script>{{ 1 }}\u202e"
    case = dict.fromkeys(("id", "task", "expected", "rubric"), hostile)
    agents = {hostile: react(one_call_model("echo", value=hostile), [echo]), "lazy": lazy}
    evaluate([case], agents, scorers=[exact()], out=tmp_path)
    page = open_report()
    page.locator("summary").first.click()

    expect(page.locator("details[open] .result .text")).to_have_text(hostile.replace("\u202e", "\\u202e"))
    assert page.locator("img, script, link").count() == 0
    assert "\u202e" not in page.content()
    snap(page, "eval-hostile")


def test_a_report_with_no_failure_says_so(tmp_path, open_report):
    evaluate(SUMS, good, out=tmp_path)
    page = open_report()

    expect(page.get_by_text("3 cases, 1 trial each All passed")).to_be_visible()
    expect(page.get_by_role("heading", name="Failures")).to_have_count(0)


def test_rounding_hides_no_cost_no_failure_and_no_fall():
    report = report_of(250, failures=1, usd=0.00002)
    figures = shown(report.summary["a"])

    assert repr(report) == "<Report: a 99.6%>"
    assert figures["success (95% interval)"] == "99.6% (98% to 99.9%)"
    assert [figures[name] for name in ("pass@1", "pass^1", "dollars a run")] == ["99.6%", "99.6%", "$0.00002"]
    assert "from 50.00% to 49.98%" in report_of(5000, 2501).regressions(report_of(5000, 2500))[0]


@pytest.mark.parametrize(
    ("costs", "labels", "places"),
    [
        ([(0.001, 9), (0.01, 9)], ["$0.001", "$0.01", "$0.10"], [0, 50]),
        ([(1e-6, 9), (0.1, 9)], ["$0.000001", "$0.0001", "$0.01", "$1.00"], [0, 83.3]),
        ([(0.5, 100), (None, 0)], ["1", "10", "100", "1,000"], [66.7, 0]),
    ],
)
def test_the_cost_axis_holds_every_agent_under_a_few_labels(costs, labels, places):
    summary = report_of(1, 0).summary["a"]
    drawn = plot({str(usd): replace(summary, usd=usd, tokens=tokens) for usd, tokens in costs})

    assert (list(drawn.ticks), list(drawn.agents.values())) == (labels, places)

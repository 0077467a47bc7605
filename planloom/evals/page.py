"""The report as one HTML file. It has no script, and loads nothing."""

from collections.abc import Sequence
from xml.etree.ElementTree import Element, tostring

from planloom.evals.cases import Case
from planloom.evals.markup import tag
from planloom.evals.plot import plot
from planloom.evals.report import Report, shown, stop_reason
from planloom.evals.trials import Trial
from planloom.plumbing.data import as_text, shorten

_STYLE = """
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 68rem; margin: 2rem auto; padding: 0 1rem }
table { border-collapse: collapse; display: block; overflow-x: auto }
th, td { padding: .35rem .7rem; border-bottom: 1px solid #8884; text-align: left; vertical-align: top }
td { font-variant-numeric: tabular-nums; white-space: nowrap }
svg { width: 100%; max-width: 52rem; font-size: 13px } svg text { fill: currentColor }
svg .grid { stroke: #8884 } svg .number { fill: #fff; font-size: 11px; pointer-events: none }
details { border-bottom: 1px solid #8884; padding: .4rem 0 }
summary { cursor: pointer; overflow-wrap: anywhere }
dt { font-weight: 600; margin-top: .6rem; overflow-wrap: anywhere }
dd { margin: 0 0 0 1rem; white-space: pre-wrap; overflow-wrap: anywhere }
.error { color: #d55e00 } .result { color: #009e73 }
"""


def page(report: Report, export_files: Sequence[str | None]) -> str:
    summaries, cases = report.summary, {case.id: case for case in report.cases}
    rows = {name: shown(summary) for name, summary in summaries.items()}
    failures = [
        _failure(cases[trial.case], trial, file)
        for trial, file in sorted(
            zip(report.trials, export_files, strict=True), key=lambda p: (p[0].agent, p[0].case)
        )
        if not trial.passed
    ]
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag(
            "meta",
            http_equiv="Content-Security-Policy",
            content="default-src 'none'; style-src 'unsafe-inline'",
        ),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", "Planloom eval"),
        tag("style", _STYLE),
    )
    body = tag(
        "body",
        tag("h1", f"{len(cases)} case(s), {next(iter(summaries.values())).k} trial(s) each"),
        _table(["agent", *next(iter(rows.values()))], [[name, *row.values()] for name, row in rows.items()]),
        tag("h2", "Quality against cost"),
        tag("p", "Up and to the left is better. A line is the 95% interval of the success rate."),
        plot(summaries),
        tag("h2", "Passes, by case"),
        _by_case(report),
        tag("h2", f"{len(failures)} failure(s)"),
        *failures,
    )
    return "<!doctype html>\n" + tostring(
        tag("html", head, body, lang="en"), encoding="unicode", method="html"
    )


def _by_case(report: Report) -> Element:
    passes = [report._passes(agent) for agent in report.priced]
    rows = [
        [
            case.id,
            shorten(as_text(case.task), 80),
            *(f"{sum(each[case.id])} of {len(each[case.id])}" for each in passes),
        ]
        for case in report.cases
    ]
    return _table(["case", "task", *report.priced], rows)


def _table(headings: list[str], rows: list[list[str]]) -> Element:
    body = (tag("tr", *(tag("td", cell) for cell in row)) for row in rows)
    return tag("table", tag("tr", *(tag("th", heading) for heading in headings)), *body)


def _failure(case: Case, trial: Trial, export_file: str | None) -> Element:
    entries = [
        ("", "Task", as_text(case.task)),
        *((moment.kind, moment.title, moment.text) for moment in trial.trajectory),
        ("", f"Answer ({stop_reason(trial)})", "" if trial.answer is None else as_text(trial.answer)),
        ("error", "Why it failed", trial.feedback or "A scorer failed it."),
        *([("", "To replay it", export_file)] if export_file else []),
    ]
    terms = (
        part for kind, title, text in entries for part in (tag("dt", title, class_=kind), tag("dd", text))
    )
    title = f"{trial.agent}, case {case.id}, trial {trial.number}: {shorten(as_text(case.task), 80)}"
    return tag("details", tag("summary", title), tag("dl", *terms))

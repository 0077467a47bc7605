"""The report as one HTML file. It has no script, and loads nothing."""

from collections.abc import Sequence
from typing import NamedTuple

from planloom.evals.cases import Case
from planloom.evals.plot import plot
from planloom.evals.report import Report, shown, stop_reason
from planloom.evals.trials import Trial
from planloom.pages.templating import TEMPLATES, inline_styles


class _Failure(NamedTuple):
    case: Case
    trial: Trial
    stop: str
    export_file: str | None


def page(report: Report, export_files: Sequence[str | None]) -> str:
    summaries, cases = report.summary, {case.id: case for case in report.cases}
    failures = [
        _Failure(cases[trial.case], trial, stop_reason(trial), file)
        for trial, file in zip(report.trials, export_files, strict=True)
        if not trial.passed
    ]
    failures.sort(key=lambda failure: (failure.trial.agent, failure.trial.case))
    numbered = list(enumerate(failures, 1))
    return TEMPLATES.get_template("report.html").render(
        styles=inline_styles("inbox.css", "report.css"),
        cases=report.cases,
        summaries=summaries,
        figures={name: shown(summary) for name, summary in summaries.items()},
        plot=plot(summaries),
        passes={name: report._passes(name) for name in summaries},
        failures=failures,
        first_failure={(each.trial.agent, each.trial.case): n for n, each in reversed(numbered)},
    )

"""Writing an eval's folder: the results, the spreadsheet, the page, and each failure's export."""

import csv
import io
import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from planloom.evals.page import page
from planloom.evals.report import RESULTS_VERSION, Report
from planloom.evals.trials import Trial
from planloom.plumbing.data import as_cell, as_text, digest, plain
from planloom.plumbing.files import write_text

_OUR_EXPORT = re.compile(r".*-[0-9a-f]{6}\.json")
_COLUMNS = (
    "agent case trial passed feedback status reason task expected answer tools steps tokens usd seconds"
)


def save(report: Report, exports: Sequence[str | None], folder: Path) -> None:
    """`exports` has one item for each trial."""
    results = {"planloom_results": RESULTS_VERSION, "summary": report.summary, **vars(report)}
    write_text(folder / "results.json", json.dumps(plain(results), indent=1) + "\n")
    write_text(folder / "results.csv", _spreadsheet(report), "utf-8-sig")  # Excel needs the mark
    for earlier in (folder / "failures").glob("*"):
        if _OUR_EXPORT.fullmatch(earlier.name):
            earlier.unlink()
    files = [
        export and f"failures/{_file_name(trial)}"
        for trial, export in zip(report.trials, exports, strict=True)
    ]
    for file, export in zip(files, exports, strict=True):
        if file and export:
            write_text(folder / file, export)
    write_text(folder / "report.html", page(report, files))


def _file_name(trial: Trial) -> str:
    safe = re.sub(r"[^A-Za-z0-9]+", "_", f"{trial.agent[-40:]} {trial.case[:40]}")
    return f"{safe}-{trial.number}-{digest(trial.agent, trial.case)[:6]}.json"


def _spreadsheet(report: Report) -> str:
    cases, text = {case.id: case for case in report.cases}, io.StringIO()
    writer = csv.writer(text, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_COLUMNS.split())
    for trial in report.trials:
        case, spent = cases[trial.case], trial.usage
        words = (
            trial.feedback,
            trial.status,
            trial.reason,
            case.task,
            case.expected,
            trial.answer,
            " ".join(trial.tools),
        )
        cost = (
            spent.steps,
            spent.tokens,
            round(spent.usd, 12) if report.priced[trial.agent] else "",
            round(spent.seconds, 3),
        )
        writer.writerow(
            [_cell(trial.agent), _cell(case.id), trial.number, int(trial.passed), *map(_cell, words), *cost]
        )
    return text.getvalue()


def _cell(value: Any) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return "" if value is None else as_cell(as_text(value), r"\t|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")

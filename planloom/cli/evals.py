"""`planloom eval`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from planloom.cli.agents import UNSUCCESSFUL
from planloom.cli.common import load_agent, load_name
from planloom.cli.terminal import print_table, say
from planloom.errors import ConfigError
from planloom.plumbing.data import choices

if TYPE_CHECKING:
    from planloom.evals import Report

_PLAIN, _JUDGED = ("exact", "contains", "numeric", "trajectory"), ("rubric", "pairwise")
_SCORERS = f"{', '.join(_PLAIN + _JUDGED)} or MODULE:FUNCTION. May be repeated."


def evaluate(
    cases: Annotated[str, typer.Argument(help="A JSONL, JSON or CSV file, or langsmith:DATASET.")],
    targets: Annotated[list[str], typer.Argument(metavar="MODULE:AGENT...")],
    trials: Annotated[int, typer.Option(min=1, help="Runs of each case by each agent.")] = 1,
    scorer: Annotated[list[str] | None, typer.Option(help=_SCORERS)] = None,
    judge: Annotated[str | None, typer.Option(help="The provider:model for rubric and pairwise.")] = None,
    approve: Annotated[
        list[str] | None, typer.Option(help="A tool to approve, by name or glob. All else is rejected.")
    ] = None,
    allow_writes: Annotated[bool, typer.Option("--allow-writes", help="Run write tools, for real.")] = False,
    concurrency: Annotated[int, typer.Option(min=1, help="Runs at once.")] = 4,
    out: Annotated[Path, typer.Option(help="The folder for the report.")] = Path("planloom-eval"),
    baseline: Annotated[
        Path | None, typer.Option(help="An earlier results.json. Fail if an agent is worse.")
    ] = None,
    tolerance: Annotated[float, typer.Option(min=0, max=1, help="The fall in success rate to let pass.")] = 0,
    langsmith: Annotated[bool, typer.Option("--langsmith", help="Send the results to LangSmith.")] = False,
) -> None:
    """Run cases with one or more agents, and compare their success and cost."""
    from planloom import evals
    from planloom.evals.langsmith import require_access
    from planloom.evals.report import read_results, require_overlap

    listed = evals.load_cases(cases)
    agents = {target.replace(".py:", ":"): load_agent(target, None) for target in targets}
    if baseline and baseline.resolve() == (out / "results.json").resolve():
        raise ConfigError(f"This eval would overwrite its baseline. Copy {baseline} out of {out} first.")
    if earlier := baseline and read_results(baseline):
        require_overlap(earlier, list(agents), listed)
    options: Any = {"trials": trials, "concurrency": concurrency, "allow_writes": allow_writes, "out": out}
    scorers = [_scorer(name, judge) for name in scorer or (["rubric"] if judge else [])]
    if judge and scorer and not set(scorer) & set(_JUDGED):
        say("unused", "No scorer asks the judge. Add --scorer rubric or --scorer pairwise.", "yellow")
    if langsmith:
        require_access()
    try:
        report = evals.evaluate(listed, agents, scorers=scorers, approve=approve or (), **options)
    except BaseException:
        if (unfinished := out / "unfinished.jsonl").exists() and unfinished.read_bytes().strip():
            say("stopped", "The finished trials are kept. Run the same command to go on.", "yellow")
        raise
    _show(report)
    say("report", str(out / "report.html"), "green")
    fallen = report.regressions(earlier, tolerance=tolerance) if earlier else []
    for line in fallen:
        say("worse", line, "red")
    if langsmith:
        say("langsmith", ", ".join(report.to_langsmith()), "green")
    raise typer.Exit(UNSUCCESSFUL if fallen else 0)


def _scorer(name: str, judge: str | None) -> Any:
    from planloom import evals

    if name in _PLAIN:
        return getattr(evals, name)()
    if name in _JUDGED:
        if not judge:
            raise ConfigError(f"--scorer {name} needs a model. Name one with --judge provider:model.")
        return getattr(evals, name)(judge)
    if ":" not in name:
        raise ConfigError(
            f"Unknown scorer {name!r}. {choices(name, _PLAIN + _JUDGED)} Or give module:function."
        )
    if not callable(found := load_name(name)[0]):
        raise ConfigError(f"{name} is not a function. A scorer takes a case and a trial, and returns a bool.")
    return found


def _show(report: "Report") -> None:
    """An agent a column, so that it fits a terminal."""
    from planloom.evals.report import shown

    columns = {name: shown(summary) for name, summary in report.summary.items()}
    rows = [[figure, *(each[figure] for each in columns.values())] for figure in next(iter(columns.values()))]
    print_table(["", *columns], rows, "")

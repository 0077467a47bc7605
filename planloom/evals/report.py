"""An eval's results, and the figures that are drawn from them."""

import itertools
import os
from collections import Counter
from dataclasses import dataclass
from statistics import fmean

from pydantic import TypeAdapter, ValidationError

from planloom.errors import ConfigError, IncompatibleThreadError
from planloom.evals import langsmith
from planloom.evals.cases import Case
from planloom.evals.statistics import interval, pass_at_k, pass_hat_k, percentile
from planloom.evals.trials import Trial
from planloom.plumbing.data import explain
from planloom.plumbing.figures import dollars, percent
from planloom.plumbing.files import parse_json, read_text

RESULTS_VERSION = 1


@dataclass(frozen=True, kw_only=True)
class Summary:
    """One agent's figures. `k` is the number of trials; steps, tokens and dollars are means for a run."""

    success: float
    interval: tuple[float, float]
    k: int
    pass_at_k: float
    pass_hat_k: float
    steps: float
    tokens: float
    usd: float | None  # None if one of its models has no known price
    p50: float
    p95: float
    stops: dict[str, int]


@dataclass(frozen=True, kw_only=True, repr=False)
class Report:
    cases: list[Case]
    trials: list[Trial]
    priced: dict[str, bool]  # for each agent, in order

    def __repr__(self) -> str:
        rates = (f"{name} {percent(each.success)}" for name, each in self.summary.items())
        return f"<Report: {', '.join(rates)}>"

    @property
    def summary(self) -> dict[str, Summary]:
        return {agent: self._summary(agent) for agent in self.priced}

    def regressions(self, baseline: "Report | str | os.PathLike[str]", *, tolerance: float = 0) -> list[str]:
        """A line for each agent whose success, on the cases that both have, fell by more than `tolerance`."""
        baseline = baseline if isinstance(baseline, Report) else read_results(baseline)
        require_overlap(baseline, list(self.priced), self.cases)
        found = []
        for agent in self.priced:
            now, then = (
                {case: fmean(passes) for case, passes in r._passes(agent).items()} for r in (self, baseline)
            )
            shared = [case for case in now if case in then]
            new, old = (fmean(rates[case] for case in shared) for rates in (now, then))
            if old - new > tolerance + 1e-9:
                worse = ", ".join(case for case in shared if now[case] < then[case])
                found.append(f"{agent} fell {_from_to(old, new)} on {len(shared)} case(s). Worse: {worse}.")
        return found

    def to_langsmith(self) -> list[str]:
        """Send the trials and their scores as one experiment for each agent, and return their names."""
        return [
            langsmith.send(agent, self.cases, self._of(agent), is_priced=is_priced)
            for agent, is_priced in self.priced.items()
        ]

    def _of(self, agent: str) -> list[Trial]:
        return [trial for trial in self.trials if trial.agent == agent]

    def _passes(self, agent: str) -> dict[str, list[bool]]:
        passes: dict[str, list[bool]] = {}
        for trial in self._of(agent):
            passes.setdefault(trial.case, []).append(trial.passed)
        return passes

    def _summary(self, agent: str) -> Summary:
        passes, spent = list(self._passes(agent).values()), [trial.usage for trial in self._of(agent)]
        seconds, k = [usage.seconds for usage in spent], len(passes[0])
        return Summary(
            success=pass_hat_k(passes, 1),
            interval=interval(passes),
            k=k,
            pass_at_k=pass_at_k(passes, k),
            pass_hat_k=pass_hat_k(passes, k),
            steps=fmean(usage.steps for usage in spent),
            tokens=fmean(usage.tokens for usage in spent),
            usd=fmean(usage.usd for usage in spent) if self.priced[agent] else None,
            p50=percentile(seconds, 0.5),
            p95=percentile(seconds, 0.95),
            stops=dict(Counter(map(stop_reason, self._of(agent))).most_common()),
        )


def _from_to(old: float, new: float) -> str:
    places = next(n for n in itertools.count(1) if percent(old, n) != percent(new, n))
    return f"from {percent(old, places)} to {percent(new, places)}"


def shown(summary: Summary) -> dict[str, str]:
    low, high = summary.interval
    return {
        "success (95% interval)": f"{percent(summary.success)} ({percent(low)} to {percent(high)})",
        f"pass@{summary.k}": percent(summary.pass_at_k),
        f"pass^{summary.k}": percent(summary.pass_hat_k),
        "steps a run": f"{summary.steps:.1f}",
        "tokens a run": f"{summary.tokens:,.0f}",
        "dollars a run": "no price" if summary.usd is None else dollars(summary.usd),
        "p50 time": f"{summary.p50:.2f} s",
        "p95 time": f"{summary.p95:.2f} s",
        "stop reasons": ", ".join(f"{count} {stop}" for stop, count in summary.stops.items()),
    }


def stop_reason(trial: Trial) -> str:
    return f"budget ({trial.reason})" if trial.status == "budget" else trial.status


def read_results(file: str | os.PathLike[str]) -> Report:
    data = parse_json(read_text(file), file)
    if not (isinstance(data, dict) and isinstance(version := data.get("planloom_results"), int)):
        raise ConfigError(f"{file} is not a baseline. Use the results.json of an earlier eval.")
    if version > RESULTS_VERSION:
        raise IncompatibleThreadError(f"{file} was written by a newer Planloom. Upgrade Planloom.")
    try:
        report = TypeAdapter(Report).validate_python(data)
    except ValidationError as error:
        raise ConfigError(f"{file} is damaged ({explain(error)}). Run that eval again.") from None
    if {(t.agent, t.case) for t in report.trials} != {(a, c.id) for a in report.priced for c in report.cases}:
        raise ConfigError(
            f"{file} is damaged (its trials do not fit its agents and cases). Run that eval again."
        )
    return report


def require_overlap(baseline: Report, agents: list[str], cases: list[Case]) -> None:
    """With nothing to compare, a check would always pass."""
    for agent in agents:
        if not baseline._passes(agent).keys() & {case.id for case in cases}:
            raise ConfigError(
                f"The baseline has no results for {agent} on any of these cases. Its agents are: "
                f"{', '.join(baseline.priced)}. Use the same names and ids, or make a new baseline."
            )

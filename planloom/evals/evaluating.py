"""Running every case with every agent, several times, and scoring the runs."""

import asyncio
import os
import tempfile
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, TypedDict, Unpack

from pydantic import TypeAdapter
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from planloom.agents.agent import Agent
from planloom.agents.copies import for_dry_run
from planloom.agents.export import as_json
from planloom.errors import ConfigError, HookError, PlanloomError
from planloom.evals import checking
from planloom.evals.cases import Case, case_from, with_ids
from planloom.evals.checking import Agents, Score
from planloom.evals.journal import Journal
from planloom.evals.loading import load_cases
from planloom.evals.report import Report
from planloom.evals.saving import save
from planloom.evals.trials import Approve, Trial, run_trial
from planloom.evals.versions import version_of
from planloom.plumbing import threads
from planloom.plumbing.arguments import whole_number, wrong_shape
from planloom.plumbing.data import choices, clean, digest, plain
from planloom.state.tape import Recording
from planloom.state.verdict import Verdict

Cases = str | os.PathLike[str] | Iterable[Case | dict[str, Any]]
_TRIAL = TypeAdapter(Trial)


class EvalOptions(TypedDict, total=False):
    scorers: Sequence[Score] | None
    trials: int
    concurrency: int
    approve: Approve
    allow_writes: bool
    out: str | os.PathLike[str] | None


def evaluate(cases: Cases, agents: Agents, **options: Unpack[EvalOptions]) -> Report:
    """Run each case with each agent, on a scratch database, and report how each agent did.

    Args:
        cases: A file or "langsmith:NAME", as for `load_cases`, or a list of `Case`s or dicts.
        scorers: Functions of a case and a trial. A trial passes if it passes them all. By default, `exact()`.
        trials, concurrency: Runs of each case by each agent (1), and how many run at once (4).
        approve: The tools to approve, by name or glob, or a function of the request. All else is rejected.
        allow_writes: Run agents that have write tools. The writes are real.
        out: A folder for the report. With it, an eval that was stopped goes on where it left off.
    """
    return threads.run_sync(aevaluate(cases, agents, **options))


async def aevaluate(cases: Cases, agents: Agents, **options: Unpack[EvalOptions]) -> Report:
    """The async form of `evaluate`."""
    for name in options.keys() - EvalOptions.__annotations__.keys():
        raise ConfigError(f"evaluate() has no option {name!r}. {choices(name, EvalOptions.__annotations__)}")
    listed, named = _listed(cases), checking.by_name(agents)
    approve = checking.approval_rule(options.get("approve"))
    trials = whole_number("trials", options.get("trials", 1))
    concurrency = whole_number("concurrency", options.get("concurrency", 4))
    scorers = {case.id: checking.scorers_for(case, options.get("scorers")) for case in listed}
    checking.require_known_tools(listed, named, approve)
    checking.require_runnable(listed, named)
    if not (allows_writes := bool(options.get("allow_writes"))):
        checking.require_no_writes(named)
    out = _folder(options.get("out"))

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        rehearsing = {
            name: for_dry_run(agent, scratch, allows_writes=allows_writes) for name, agent in named.items()
        }
        session = _Session(rehearsing, scorers, approve, Journal(out))
        # Agents take turns, so that a slow hour at the provider falls on all alike.
        work = [(name, case, number) for number in range(1, trials + 1) for case in listed for name in named]
        done = await session.run_all(work, concurrency)
    ran = [trial for trial, _ in done]
    priced = {name: _is_priced(agent, [t for t in ran if t.agent == name]) for name, agent in named.items()}
    report = Report(cases=listed, trials=ran, priced=priced)
    if out:
        save(report, [recording for _, recording in done], out)
    session.journal.close()
    return report


@dataclass
class _Session:
    agents: dict[str, Agent[Any]]
    scorers: dict[str, list[Score]]
    approve: Approve
    journal: Journal

    def __post_init__(self) -> None:
        self._versions = {name: version_of(agent, self.approve) for name, agent in self.agents.items()}

    async def run_all(
        self, work: list[tuple[str, Case, int]], concurrency: int
    ) -> list[tuple[Trial, str | None]]:
        """After an error no trial starts, but those under way finish, since they are being paid for."""
        done: dict[int, tuple[Trial, str | None]] = {}
        errors: list[Exception] = []
        waiting, console = iter(enumerate(work)), Console(stderr=True)
        if kept := sum(self._key(*each) in self.journal.done for each in work):
            console.print(f"Going on from an unfinished eval: {kept} of {len(work)} trials are done.")
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as progress:
            bar = progress.add_task("Trials", total=len(work))

            async def work_on() -> None:
                while not errors and (next_up := next(waiting, None)):
                    try:
                        done[next_up[0]] = await self._scored(*next_up[1])
                    except Exception as error:
                        errors.append(error)
                    progress.advance(bar)

            async with asyncio.TaskGroup() as workers:
                for _ in range(min(concurrency, len(work))):
                    workers.create_task(work_on())
        if errors:
            raise errors[0]
        return [done[position] for position in sorted(done)]

    def _key(self, name: str, case: Case, number: int) -> str:
        given = plain([case.id, case.task, case.user, case.tenant, case.context])
        return digest(name, self._versions[name], given, number)

    async def _scored(self, name: str, case: Case, number: int) -> tuple[Trial, str | None]:
        """The trial and, if it failed, its export."""
        key = self._key(name, case, number)
        if kept := self.journal.done.pop(key, None):
            trial = _TRIAL.validate_python(kept["trial"])
            recording = kept["recording"] and Recording(**kept["recording"])
        else:
            trial, recording = await run_trial(name, self.agents[name], case, number, self.approve)
            self.journal.add(key, {"trial": trial, "recording": recording})
        if trial.status == "failed":
            verdicts = [Verdict(False, trial.reason)]
        else:
            verdicts = [await self._verdict(scorer, case, trial, key) for scorer in self.scorers[case.id]]
        if all(verdicts):
            return replace(trial, passed=True, trajectory=[]), None
        feedback = " ".join(verdict.feedback for verdict in verdicts if not verdict).strip()
        return replace(trial, feedback=feedback), as_json(recording) if recording else None

    async def _verdict(self, scorer: Score, case: Case, trial: Trial, trial_key: str) -> Verdict:
        kept_as = getattr(scorer, "kept_as", "")
        key = digest(trial_key, kept_as, plain([case.expected, case.rubric]))
        if kept_as and key in self.journal.done:
            return Verdict(**self.journal.done[key])
        try:
            verdict = await threads.call(scorer, case, trial)
        except PlanloomError:
            raise
        except Exception as error:
            raise HookError(
                f"A scorer raised {error!r} on case {case.id}. Mend it, and run the eval again."
            ) from error
        if not (isinstance(verdict, Verdict) or verdict in (True, False)):
            raise wrong_shape("scorer", "a bool or a Verdict", verdict)
        verdict = Verdict(bool(verdict), clean(str(getattr(verdict, "feedback", ""))))
        if kept_as:
            self.journal.add(key, asdict(verdict))
        return verdict


def _is_priced(agent: Agent[Any], trials: list[Trial]) -> bool:
    """Models that are priced by their replies, or that a graph calls itself, are known by their charges."""
    models = agent.agent_config.models()
    if not all(model.can_be_priced for model in models):
        return False
    if models and all(model.tariff.is_known for model in models):
        return True
    return all(trial.usage.usd or not trial.usage.tokens for trial in trials)


def _folder(out: str | os.PathLike[str] | None) -> Path | None:
    return Path(out).expanduser() if out else None


def _listed(cases: Cases) -> list[Case]:
    if isinstance(cases, str | os.PathLike):
        return load_cases(cases)
    if not (listed := with_ids(case_from(row, f"Case {n}") for n, row in enumerate(cases, 1))):
        raise ConfigError("There are no cases.")
    return listed

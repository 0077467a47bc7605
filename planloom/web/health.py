"""Whether all is well: what waits, what has gone wrong, and this week beside the week before."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta

from pydantic import BaseModel, computed_field

from planloom.plumbing.figures import dollars
from planloom.runtime.approvals.requests import Request, StoredRequest
from planloom.storage import paging, totals
from planloom.storage.database import Database
from planloom.storage.filters import Filters
from planloom.storage.owners import View
from planloom.storage.totals import Totals

WEEK = 7
_LONG_WAIT = timedelta(days=1)
# A figure is unusual once it has doubled, and has grown by at least this much: less is chance.
_FACTOR, _BAD_ENDINGS, _RUNS, _USD, _TOKENS = 2, 3, 10, 1.0, 100_000


@dataclass(frozen=True)
class Weeks:
    """This week is today and the six days before, in UTC."""

    this_week: Totals
    week_before: Totals


@dataclass(frozen=True)
class Finding:
    agent: str
    measure: str  # a field of `Totals`
    text: str


class Health(BaseModel):
    """The counts stop at one more than `paging.MOST_COUNTED`. `failed` is of this week's runs."""

    waiting: int
    unknown_outcomes: int
    queued: int
    failed: int
    stopped: int
    oldest_waiting: Request | None
    week_began: date
    total: Weeks
    agents: dict[str, Weeks]
    days: dict[date, Totals]
    unusual: list[Finding]

    @computed_field  # type: ignore[prop-decorator]
    @property
    def is_well(self) -> bool:
        oldest = self.oldest_waiting
        is_neglected = oldest and datetime.now(UTC) - oldest.created_at > _LONG_WAIT
        return not any((self.unknown_outcomes, self.failed, self.stopped, self.unusual, is_neglected))


def health(db: Database, view: View) -> Health:
    today = datetime.now(UTC).date()
    days = {today - timedelta(ago): Totals() for ago in range(2 * WEEK)}
    week_began = today - timedelta(WEEK - 1)
    this_week, week_before = defaultdict[str, Totals](Totals), defaultdict[str, Totals](Totals)
    for day, agent, its in totals.since(db, view, min(days)):
        days[min(day, today)] += its  # the database's clock may be ahead of ours
        (this_week if day >= week_began else week_before)[agent] += its
    names = sorted({*this_week, *week_before}, key=lambda name: (-this_week[name].usd, name))
    agents = {name: Weeks(this_week[name], week_before[name]) for name in names}
    total = Weeks(sum(this_week.values(), Totals()), sum(week_before.values(), Totals()))
    waiting = paging.requests(db, view, Filters())
    oldest = [StoredRequest.model_validate_json(row["ticket"]).shown for row in waiting.page(1).rows]
    return Health(
        waiting=waiting.count(),
        unknown_outcomes=paging.requests(db, view, Filters(type="unknown_outcome")).count(),
        queued=paging.runs(db, view, Filters(status="queued")).count(),
        failed=paging.runs(db, view, Filters(status="failed", since=week_began.isoformat())).count(),
        stopped=paging.runs(db, view, Filters(status="stopped")).count(),
        oldest_waiting=oldest[0] if oldest else None,
        week_began=week_began,
        total=total,
        agents=agents,
        days=days,
        # In the first week of all there is nothing to be unusual against.
        unusual=[
            Finding(name, measure, text)
            for name, weeks in agents.items()
            for measure, text in _unusual(weeks.this_week, weeks.week_before)
            if total.week_before.runs
        ],
    )


def _unusual(now: Totals, before: Totals) -> Iterator[tuple[str, str]]:
    for measure, said, count, earlier in (
        ("failed", "failed", now.failed, before.failed),
        ("cut_short", "were cut short", now.cut_short, before.cut_short),
    ):
        expected = earlier * now.runs / max(before.runs, 1)
        if _has_grown(count, expected, _BAD_ENDINGS):
            yield measure, f"{count:,} of {now.runs:,} runs {said}, against {earlier:,} of {before.runs:,}"
    if _has_grown(now.usd, before.usd, _USD):
        yield "usd", f"spent {dollars(now.usd)}, against {dollars(before.usd)}"
    elif not now.usd and _has_grown(now.tokens, before.tokens, _TOKENS):  # its model has no price
        yield "tokens", f"used {now.tokens:,} tokens, against {before.tokens:,}"
    if _has_grown(now.runs, before.runs, _RUNS) or _has_grown(before.runs, now.runs, _RUNS):
        yield "runs", f"began {now.runs:,} runs, against {before.runs:,}"


def _has_grown(now: float, before: float, least: float) -> bool:
    return now >= _FACTOR * before and now - before >= least

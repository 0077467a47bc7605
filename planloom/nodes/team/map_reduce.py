"""The same work on many items, then one answer from their results."""

import json
import re
from typing import Any

from planloom.authoring import Brief, Member, PatternRun, UnreadableError, Update
from planloom.nodes.checks import passed_on
from planloom.nodes.team.member import assign, assign_one_of_many, conclude, halt_of
from planloom.plumbing.arguments import wrong_shape
from planloom.plumbing.data import as_text, plain, shorten
from planloom.state.agent import MAP_ITEMS, Hook, Status
from planloom.state.team import MapState

_REDUCER_CHARACTERS = 400_000


async def split(run: PatternRun, state: MapState, *, hook: Hook | None) -> Update:
    items = await run.call_hook("items", hook, run.task) if hook else _listed(run.task)
    if not isinstance(items, list | tuple | range):
        raise wrong_shape("items", "a list", items)
    if not 0 < len(items) <= MAP_ITEMS:
        return run.end(
            None,
            status="incomplete",
            reason=f"there are {len(items):,} items; a map takes 1 to {MAP_ITEMS:,}",
        )
    return {"items": {str(n): plain(item) for n, item in enumerate(items)}}


async def map_item(run: PatternRun, key: str, *, mapper: Member, says_why: bool, reserve: int) -> Update:
    item = as_text(run.read(MapState)["items"][key]) or '""'
    brief = Brief(goal=item, why=shorten(run.task, 2000) if says_why else "")
    return await assign_one_of_many(run, key, mapper, brief, reserve=reserve)


async def reduce(run: PatternRun, state: MapState, *, reducer: Member | Hook | None) -> Update:
    rows = results(state)
    if halt := halt_of(run, state, list(state["items"])):
        raise halt
    failed = [
        f"{shorten(as_text(row['item']), 40)} ({row['reason']})"
        for row in rows
        if row["status"] != "completed"
    ]
    status: Status = "incomplete" if failed else "completed"
    reason = (
        shorten(f"{len(failed)} of {len(rows)} items failed: {'; '.join(failed)}", 1000) if failed else ""
    )
    if not isinstance(reducer, Member):
        answer = await run.call_hook("reduce", reducer, run.task, rows) if reducer else rows
        return await conclude(run, status, reason, plain(answer))
    known = [shorten(as_text(row), max(_REDUCER_CHARACTERS // len(rows), 100)) for row in rows]
    goal = f"{run.instructions('reducer')}\n{shorten(run.task, 2000)}"
    report, update = await assign(run, "reduce", reducer, Brief(goal=goal, decisions=known))
    if report.status != "completed":
        status, reason = report.status, report.reason
    return update | await conclude(run, status, reason, passed_on(run, reducer, report.answered))


def results(state: MapState) -> list[dict[str, Any]]:
    """A row for every item, in order, whatever became of it."""
    not_run: dict[str, Any] = {"status": "budget", "reason": "it was never started", "answer": None}
    return [
        {"item": item} | {field: given[field] for field in not_run}
        for key, item in state["items"].items()
        for given in [dict(state["contributions"].get(key) or not_run)]
    ]


def _listed(task: str) -> list[Any]:
    task = task.removeprefix("\ufeff")  # as when it was read from a file that Windows saved
    try:
        items = json.loads(task)
    except ValueError as error:
        if re.search(r"""^\s*\[\s*(["'{]|\d+\s*,|$)""", task, re.MULTILINE):
            raise UnreadableError(f"the task looks like a JSON list, but is not one ({error})") from None
        items = None
    return items if isinstance(items, list) else [line.strip() for line in task.splitlines() if line.strip()]

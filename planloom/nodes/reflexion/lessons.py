"""After a failed attempt: write a lesson, keep it for later threads, and undo the writes."""

import json
import re

from langgraph.store.base import SearchItem

from planloom.authoring import PatternRun, Update
from planloom.nodes.checks import with_rules
from planloom.plumbing.data import as_text, digest, shorten
from planloom.state.brief import bullets
from planloom.state.messages import BYTES_PER_TOKEN
from planloom.state.reflexion import ReflexionState

RECALLED = 5
CONSIDERED = 200
_ASSUMED_WINDOW = 128_000  # tokens
_SHORTEST_LINE = 200


async def reflect(run: PatternRun, state: ReflexionState, *, remembers: bool) -> Update:
    """Turn a failed attempt into a lesson for the next."""
    trial, feedback = state["trial"], state["attempts"][-1]["feedback"]
    assert trial
    trace = _within_window(run, trial["trace"])
    question = f"Task:\n{run.task}\n\nThe attempt:\n{trace}\n\nIt failed the check. {feedback}".strip()
    if tools := [] if run.replays_first_release else run.shown_tools():
        listed = bullets([f"{tool.name}: {shorten(tool.description, _SHORTEST_LINE)}" for tool in tools])
        question = f"The agent's tools:\n{listed}\n\n{question}"
    if state["lessons"]:
        question += f"\n\nLessons that it already had:\n{bullets(state['lessons'])}"
    said = await run.ask_text("model", with_rules(run, "reflector"), run.with_attachments(question))
    lesson = shorten(said or feedback, 2000)
    if remembers:
        await remember(run, lesson)
    run.publish({"event": "lesson_learned", "lesson": lesson})
    return {"lessons": [*state["lessons"], lesson], "reflected": len(state["attempts"])}


def _within_window(run: PatternRun, trace: str) -> str:
    """All of it if it fits. Otherwise its longest lines are cut, so that no call or turn is lost."""
    room = (run.window or _ASSUMED_WINDOW) * BYTES_PER_TOKEN // 2
    longest, lines = len(trace), trace.split("\n")
    while len(trace) > room and longest > _SHORTEST_LINE:
        longest = longest * 3 // 4
        trace = "\n".join(shorten(line, longest) for line in lines)
    return trace if len(trace) <= room else f"{trace[: room // 2]}\n…\n{trace[-room // 2 :]}"


async def recall(run: PatternRun, state: ReflexionState) -> Update:
    return {"lessons": await run.record("lessons", lambda: _best_lessons(run))}


async def _best_lessons(run: PatternRun) -> list[str]:
    """Those of the tasks most like this one; among equals, the newest."""
    wanted = _words(run.task)

    def merit(item: SearchItem) -> tuple[float, float]:
        words = _words(json.loads(item.value["task"]))
        return len(words & wanted) / (len(words | wanted) or 1), item.updated_at.timestamp()

    best = await run.recall("lessons", lambda items: sorted(items, key=merit)[-RECALLED:], among=CONSIDERED)
    return [json.loads(value["lesson"]) for value in best]


async def remember(run: PatternRun, lesson: str) -> None:
    # As JSON text, since Postgres's own JSON type cannot hold a NUL.
    texts = {"task": json.dumps(shorten(run.task, 2000)), "lesson": json.dumps(lesson)}
    await run.remember("lessons", digest(lesson), texts)


def _words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


async def undo(run: PatternRun, state: ReflexionState, *, writes: bool) -> Update:
    """Undo a failed attempt's writes, so that the next starts from the same world."""
    trial = state["trial"]
    assert trial

    async def what_stands() -> list[str]:
        report = await run.undo(trial["ns"])
        return [shorten(f"{a.name}({as_text(a.args)})", 300) for a in reversed(report.not_undone)]

    left = await run.record("undo", what_stands) if writes else []
    return {"trial": None, "standing_writes": state["standing_writes"] + left}

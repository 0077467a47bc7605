"""Let the actor try the task in a clean context that holds only the lessons, and check what it gives."""

from typing import cast

from langchain_core.messages import AnyMessage

from planloom.authoring import Member, PatternRun, Report, Update
from planloom.nodes.checks import calls_being_checked, check_answer, failed, failure_told, judge
from planloom.nodes.conversation import condense, so_far
from planloom.state.agent import Hook
from planloom.state.brief import bullets
from planloom.state.evidence import calls_in, listed
from planloom.state.messages import transcript, with_addition
from planloom.state.reflexion import ReflexionState, Trial, calls_of
from planloom.state.structured import as_written, json_instruction
from planloom.state.verdict import Checked, best_answer, rank

_FIRST_RELEASES_TRACE = 8_000  # characters, from the end
_FAILURES_SHOWN = 3
_SELF_JUDGED = "the model judged its own answer; no checker was given"


async def attempt(run: PatternRun, state: ReflexionState, *, actor: Member, reserve: int) -> Update:
    condensed = await condense(run, state)
    return condensed | await _attempt(run, cast(ReflexionState, state | condensed), actor, reserve)


async def _attempt(run: PatternRun, state: ReflexionState, actor: Member, reserve: int) -> Update:
    earlier, output = state["trial"], run.output
    form = f"\n\n{json_instruction(output)}" if output and actor.output != output else ""
    report = await run.delegate(
        actor,
        with_addition(_briefing(run, state, actor), form),
        reserve=reserve,
        escalated=bool(state["attempts"]),
        continues=earlier["ns"] if earlier and earlier.get("halted") else None,
    )
    trial: Trial = {
        "answer": report.answer,
        "ns": report.ns,
        "trace": _trace(run, report),
        "calls": [vars(call) for call in report.calls],
    }
    if report.source is not None:
        trial["source"] = report.source
    if halt := report.halt:
        best = best_so_far(state | {"trial": trial})
        return {"trial": trial | {"halted": True}} | run.end(best, status=halt.status, reason=halt.reason)
    if report.status == "cancelled":  # a person rejected the actor's plan
        return run.end(best_answer(state["attempts"]), status="cancelled", reason=report.reason)
    if report.status in ("budget", "stalled") or report.answer is None:
        trial["fault"] = f"The attempt stopped early ({report.status}: {report.reason})."
    return {"trial": trial}


def _trace(run: PatternRun, report: Report) -> str:
    said = transcript(report.messages)
    if run.replays_first_release:
        return said[-_FIRST_RELEASES_TRACE:]
    if not report.calls or calls_in(report.messages):
        return said
    # A plan, a search or a team keeps its calls out of its messages.
    return f"Tool calls:\n{listed(report.calls, len(report.calls) * run.longest_result)}\n{said}"


def best_so_far(state: ReflexionState) -> object:
    best = best_answer(state["attempts"])
    return as_written(state["trial"]) if best in (None, "") and state["trial"] else best


def _briefing(run: PatternRun, state: ReflexionState, actor: Member) -> list[AnyMessage]:
    failures = [
        failure_told(attempt["answer"], attempt["feedback"], run.longest_result)
        for attempt in state["attempts"][-_FAILURES_SHOWN:]
    ]
    sections = {
        "Constraints": run.rules_for(actor),
        "Answers that failed the check": [] if run.replays_first_release else failures,
        "Lessons from earlier attempts": state["lessons"],
        "Earlier attempts did these, which were not undone; do not repeat them": state["standing_writes"],
    }
    extra = "".join(f"\n\n{title}:\n{bullets(items)}" for title, items in sections.items() if items)
    return with_addition(so_far(state), extra)


async def check(
    run: PatternRun, state: ReflexionState, *, verify: Hook | None, most_attempts: int, patience: int | None
) -> Update:
    async def self_judge(task: str, answer: object) -> object:
        return await judge(run, task, answer, run.instructions("standard"), await calls_being_checked(run))

    trial = state["trial"]
    assert trial
    if "fault" in trial:
        checked = failed(as_written(trial), trial["fault"])
    else:
        checked = await check_answer(run, verify or self_judge, as_written(trial), calls_of(state))
    attempts = [*state["attempts"], checked]
    update: Update = {"attempts": attempts}
    caveat = "" if verify else _SELF_JUDGED
    if checked["passed"]:
        return update | run.end(as_written(checked), reason=caveat)
    if len(attempts) >= most_attempts:
        reason = f"none of {len(attempts)} attempts passed the check"
    elif patience is not None and _attempts_since_best(attempts) >= patience:
        reason = f"no higher score in the last {patience} of {len(attempts)} attempts"
    else:
        return update
    return update | run.end(
        best_answer(attempts), status="incomplete", reason="; ".join(filter(None, (reason, caveat)))
    )


def _attempts_since_best(attempts: list[Checked]) -> int:
    scores = [rank(attempt)[-1] for attempt in attempts]
    return len(scores) - 1 - scores.index(max(scores))

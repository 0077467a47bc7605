"""Stages, each working on the last one's answer, with checks between them."""

from dataclasses import dataclass, field

from planloom.authoring import Brief, Member, PatternRun, Update
from planloom.nodes.checks import ask_checker, passed_on
from planloom.nodes.team.member import Work, as_given, assign, conclude
from planloom.plumbing.data import as_text
from planloom.state.agent import Hook
from planloom.state.messages import conversation, with_addition
from planloom.state.team import PipelineState, calls_of

_NO_WORDS = "The task is in what the user has attached."


@dataclass(frozen=True)
class Stage:
    agent: Member
    checks: list[Hook] = field(default_factory=list)


async def work(run: PatternRun, state: PipelineState, *, stages: list[Stage]) -> Update:
    number = state["stage"]
    agent, given = stages[number].agent, state["contributions"]
    known = [state["feedback"]] if state["feedback"] else []
    if before := given.get(str(number - 1)):
        known.insert(0, f"Your input, from {before['agent']}:\n{as_text(before['answer'])}")
        brief: Work = Brief(
            goal=run.task or _NO_WORDS, why=f"You are stage {number + 1} of {len(stages)}.", decisions=known
        )
    else:
        brief = with_addition(conversation(state["messages"]), "".join(f"\n\n{text}" for text in known))
    report, update = await assign(run, str(number), agent, brief, keeps_calls=any(s.checks for s in stages))
    if report.status == "completed":
        return update
    reason = report.reason if report.halt else f"{agent.name}: {report.reason}"
    return update | await conclude(run, report.status, reason, passed_on(run, agent, report.answered))


async def check(run: PatternRun, state: PipelineState, *, stages: list[Stage], retries: int) -> Update:
    number = state["stage"]
    stage, given = stages[number], state["contributions"][str(number)]
    answer = passed_on(run, stage.agent, given)
    for checker in stage.checks:
        verdict = await ask_checker(run, checker, as_given(stage.agent, given), calls_of(state))
        if verdict.passed:
            continue
        if state["tries"] >= retries:
            reason = f"{stage.agent.name} did not pass its check. {verdict.feedback}".strip()
            return await conclude(run, "incomplete", reason, answer)
        feedback = (
            f"Your last answer failed its check. {verdict.feedback}\nIt was:\n{as_text(given['answer'])}"
        )
        return {"tries": state["tries"] + 1, "feedback": feedback}
    if number + 1 == len(stages):
        return await conclude(run, "completed", "", answer)
    return {"stage": number + 1, "tries": 0, "feedback": ""}

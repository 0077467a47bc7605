"""Stages, each working on the last one's answer, with checks between them."""

from dataclasses import dataclass, field
from typing import Any

from planloom.harness.checks import ask_checker
from planloom.harness.hooks import Hook
from planloom.harness.scope import Scope
from planloom.nodes.team.member import Work, as_given, assign, conclude
from planloom.plumbing.data import as_text
from planloom.state.agent import Update
from planloom.state.brief import Brief
from planloom.state.messages import conversation, with_addition
from planloom.state.team import PipelineState


@dataclass(frozen=True)
class Stage:
    agent: Any
    checks: list[Hook] = field(default_factory=list)


async def work(scope: Scope, state: PipelineState, *, stages: list[Stage]) -> Update:
    number = state["stage"]
    agent, given = stages[number].agent, state["contributions"]
    known = [state["feedback"]] if state["feedback"] else []
    if before := given.get(str(number - 1)):
        known.insert(0, f"Your input, from {before['agent']}:\n{as_text(before['answer'])}")
        brief: Work = Brief(
            goal=scope.task, why=f"You are stage {number + 1} of {len(stages)}.", decisions=known
        )
    else:
        brief = with_addition(conversation(state["messages"]), "".join(f"\n\n{text}" for text in known))
    report, update = await assign(scope, str(number), agent, brief)
    if report.status == "completed":
        return update
    reason = report.reason if report.halt else f"{agent.name}: {report.reason}"
    return update | await conclude(scope, report.status, reason, report.answer)


async def check(scope: Scope, state: PipelineState, *, stages: list[Stage], retries: int) -> Update:
    number = state["stage"]
    stage, answer = stages[number], state["contributions"][str(number)]["answer"]
    for checker in stage.checks:
        verdict = await ask_checker(scope, checker, as_given(stage.agent, answer))
        if verdict.passed:
            continue
        if state["tries"] >= retries:
            reason = f"{stage.agent.name} did not pass its check. {verdict.feedback}".strip()
            return await conclude(scope, "incomplete", reason, answer)
        feedback = f"Your last answer failed its check. {verdict.feedback}\nIt was:\n{as_text(answer)}"
        return {"tries": state["tries"] + 1, "feedback": feedback}
    if number + 1 == len(stages):
        return await conclude(scope, "completed", "", answer)
    return {"stage": number + 1, "tries": 0, "feedback": ""}

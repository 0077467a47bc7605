"""Giving a member its piece of work, and passing an answer on. Every team is built from these."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.messages import AnyMessage

from planloom.authoring import Brief, Halt, Member, PatternRun, Report, Update
from planloom.errors import HookError, ModelCallError
from planloom.nodes.checks import passed_on, reshape
from planloom.plumbing.data import as_text
from planloom.state.agent import Status
from planloom.state.structured import Answered, as_written, validated
from planloom.state.team import Contribution, TeamState

Work = Brief | Sequence[AnyMessage]


async def assign(
    run: PatternRun,
    key: str,
    agent: Member,
    work: Work,
    *,
    reserve: int = 0,
    speaks: bool = False,
    keeps_calls: bool = False,
    is_one_of_many: bool = False,
) -> tuple[Report, Update]:
    """Run a member, from where it stopped if the budget cut it short, and file its result under `key`."""
    earlier = run.read(TeamState)["contributions"].get(key)
    report = await run.delegate(
        agent,
        work,
        reserve=reserve,
        continues=earlier and earlier["resume_from"],
        speaks=speaks,
        is_one_of_many=is_one_of_many,
    )
    if report.status == "budget" and not report.halt:  # a larger budget for the team would not help it
        report = replace(report, status="incomplete", reason=f"{agent.name} spent its own {report.reason}")
    given: Contribution = {
        **report.answered,
        "agent": agent.name,
        "status": report.status,
        "reason": report.reason,
        "resume_from": report.ns if report.halt else None,
        "calls": [vars(call) for call in report.calls] if keeps_calls else [],
    }
    return report, {"contributions": {key: given}}


async def assign_one_of_many(
    run: PatternRun, key: str, agent: Member, work: Work, *, reserve: int, keeps_calls: bool = False
) -> Update:
    """As `assign`, but only a few run at once, and a failure is filed rather than raised."""
    async with run.turns("members"):
        if run.is_cancelled or run.budget.exhausted(reserve):
            return {}
        try:
            _, update = await assign(
                run, key, agent, work, reserve=reserve, keeps_calls=keeps_calls, is_one_of_many=True
            )
            return update
        except (ModelCallError, HookError) as error:
            failed = Contribution(
                agent=agent.name,
                status="incomplete",
                reason=repr(error.__cause__ or error),
                answer=None,
                resume_from=None,
            )
            return {"contributions": {key: failed}}


def halt_of(run: PatternRun, state: TeamState, keys: list[str]) -> Halt | None:
    """Why some of this work is still owed, after its turn."""
    if run.is_cancelled:
        return Halt("cancelled", "cancelled by request")
    for given in (state["contributions"].get(key) for key in keys):
        if given is None:
            return Halt("budget", run.budget.last_call_by() or "steps")
        if given["resume_from"]:
            return Halt(given["status"], given["reason"])
    return None


async def conclude(run: PatternRun, status: Status, reason: str, answer: Any) -> Update:
    """End with a member's answer, as text or in the form that the team's `output=` asks for."""
    if answer is None:
        return run.end(None, status=status, reason=reason)
    shaped = await reshape(run, as_text(answer), may_ask=status == "completed")
    if shaped is None and status == "completed":
        return run.end(
            None, status="incomplete", reason="the answer does not have the form that output= asks for"
        )
    return run.end(shaped, status=status, reason=reason)


async def conclude_with(run: PatternRun, agent: Member, report: Report) -> Update:
    """End as a member that spoke to the user did. Its last message keeps its id, so is not streamed twice."""
    update = await conclude(run, report.status, report.reason, passed_on(run, agent, report.answered))
    [closing] = update["messages"]
    if report.messages and report.messages[-1].text == closing.text:
        closing.id = report.messages[-1].id
    return update


def as_given(agent: Member, given: Answered) -> Any:
    """A member's answer as its own `Run` would give it: with `output=`, the instance."""
    return validated(agent.output, as_written(given)) if agent.output else given["answer"]


def latest_answer(state: TeamState) -> str | None:
    answers = [given["answer"] for given in state["contributions"].values() if given["answer"] is not None]
    return as_text(answers[-1]) if answers else None


def describe(agent: Member) -> str:
    return f"{agent.name}: {agent.description or _BY_PATTERN.get(agent.pattern, '')}".rstrip(": ")


# What a router is told of an agent that has no description.
_BY_PATTERN = {
    "reasoning": "a hard question that one long think can answer. About 1 model call.",
    "react": "simple questions, or steps that each depend on the last. 1 call, and 1 a tool turn.",
    "plan_execute": "many tool calls that can be listed in advance. 2 calls in all.",
    "reflexion": "work that can be checked, and often fails the first time. Up to 3 times the cost of react.",
    "tree_of_thoughts": "puzzles where early choices are often wrong and must be compared. 20 calls or more.",
}

"""Several attempts at once, and a choice among them."""

from collections import Counter
from typing import Literal

from pydantic import BaseModel, Field

from planloom.authoring import Member, PatternRun, UnreadableError, Update
from planloom.errors import HookError
from planloom.nodes.checks import ask_checker, failed, passed_on
from planloom.nodes.team.member import as_given, assign_one_of_many, conclude, halt_of
from planloom.plumbing.data import as_text
from planloom.state.agent import Hook, Status
from planloom.state.messages import conversation
from planloom.state.team import Contribution, TeamState
from planloom.state.verdict import Checked, rank

_COMPARE = "Two answers to a task follow. Choose the better one. Their order and length mean nothing."


class Preference(BaseModel):
    reason: str = Field(default="", description="One sentence.")
    better: Literal["A", "B"]


async def attempt(run: PatternRun, key: str, *, agent: Member) -> Update:
    return await assign_one_of_many(run, key, agent, conversation(run.read(TeamState)["messages"]), reserve=0)


async def choose(
    run: PatternRun, state: TeamState, *, agent: Member, keys: list[str], verify: Hook | None
) -> Update:
    if halt := halt_of(run, state, keys):
        raise halt
    attempts = [state["contributions"][key] for key in keys]
    if not (completed := [given for given in attempts if given["status"] == "completed"]):
        return run.end(
            None, status="incomplete", reason=f"no attempt completed; the first: {attempts[0]['reason']}"
        )
    answers = [as_text(given["answer"]) for given in completed]
    distinct = dict(zip(answers, completed, strict=True))

    async def end_with(answer: str, status: Status, reason: str) -> Update:
        return await conclude(run, status, reason, passed_on(run, agent, distinct[answer]))

    if verify:
        best = max([await _check(run, verify, agent, given) for given in distinct.values()], key=rank)
        reason = f"none of {len(keys)} attempts passed the check. {best['feedback']}".strip()
        return await end_with(
            best["answer"], *(("completed", "") if best["passed"] else ("incomplete", reason))
        )
    if run.has_role("judge"):
        try:
            return await end_with(await _knockout(run, list(distinct)), "completed", "chosen by a judge")
        except UnreadableError as error:
            return await end_with(answers[0], "incomplete", f"the judge gave no verdict: {error}")
    winner, votes = Counter(map(_normal, answers)).most_common(1)[0]
    answer = next(answer for answer in answers if _normal(answer) == winner)
    return await end_with(answer, "completed", f"{votes} of {len(keys)} attempts gave this answer")


async def _check(run: PatternRun, verify: Hook, agent: Member, given: Contribution) -> Checked:
    answer = as_text(given["answer"])
    try:
        verdict = await ask_checker(run, verify, as_given(agent, given))
    except HookError as error:  # an answer that breaks the checker has failed, and the others have not
        return failed(answer, repr(error.__cause__ or error))
    return {"answer": answer, "passed": verdict.passed, "feedback": verdict.feedback, "score": verdict.score}


async def _knockout(run: PatternRun, answers: list[str]) -> str:
    """Each answer in turn meets the best so far. They swap places each time, as judges favour a position."""
    best, *challengers = answers
    for n, challenger in enumerate(challengers):
        a, b = (best, challenger) if n % 2 == 0 else (challenger, best)
        question = f"Task:\n{run.task}\n\nAnswer A:\n{a}\n\nAnswer B:\n{b}"
        preference = await run.ask_json("judge", Preference, _COMPARE, run.with_attachments(question))
        best = a if preference.better == "A" else b
    return best


def _normal(answer: str) -> str:
    return " ".join(answer.casefold().split()).rstrip(".")

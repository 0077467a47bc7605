"""Several attempts at once, and a choice among them."""

from typing import Literal

from pydantic import BaseModel, Field

from planloom.authoring import Member, PatternRun, UnreadableError, Update
from planloom.errors import HookError
from planloom.nodes.checks import ask_checker, failed, passed_on
from planloom.nodes.team.member import as_given, assign_one_of_many, conclude, halt_of
from planloom.nodes.team.voting import count_votes
from planloom.plumbing.data import as_text
from planloom.state.agent import Hook, Status
from planloom.state.messages import conversation
from planloom.state.team import Contribution, TeamState
from planloom.state.verdict import Checked, rank

_COMPARE = "Two answers to a task follow. Choose the better one. Their order and length mean nothing."
_TIED = "a tie: the judge's choice changed with the order, so the earlier attempt stands"


class Preference(BaseModel):
    reason: str = Field(default="", description="One sentence.")
    better: Literal["A", "B"]


async def attempt(run: PatternRun, key: str, *, agent: Member) -> Update:
    return await assign_one_of_many(run, key, agent, conversation(run.read(TeamState)["messages"]), reserve=0)


async def choose(
    run: PatternRun,
    state: TeamState,
    *,
    agent: Member,
    keys: list[str],
    verify: Hook | None,
    vote: Hook | None,
    both_orders: bool,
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
            answer, is_tied = await _knockout(run, list(distinct), both_orders)
        except UnreadableError as error:
            return await end_with(answers[0], "incomplete", f"the judge gave no verdict: {error}")
        return await end_with(answer, "completed", _TIED if is_tied else "chosen by a judge")
    votes = await count_votes(run, state, agent, keys, vote)
    status: Status = "completed" if votes.most else "incomplete"
    return await end_with(as_text((votes.leaders or completed)[0]["answer"]), status, str(votes))


async def _check(run: PatternRun, verify: Hook, agent: Member, given: Contribution) -> Checked:
    answer = as_text(given["answer"])
    try:
        verdict = await ask_checker(run, verify, as_given(agent, given))
    except HookError as error:  # an answer that breaks the checker has failed, and the others have not
        return failed(answer, repr(error.__cause__ or error))
    return {"answer": answer, "passed": verdict.passed, "feedback": verdict.feedback, "score": verdict.score}


async def _knockout(run: PatternRun, answers: list[str], both_orders: bool) -> tuple[str, bool]:
    """The winner, and whether it only tied with another.

    Each answer in turn meets the best so far. They swap places each time, as judges favour a position.
    """
    (best, *challengers), is_tied = answers, False
    for n, challenger in enumerate(challengers):
        a, b = (best, challenger) if n % 2 == 0 else (challenger, best)
        preferred = await _prefer(run, a, b)
        if both_orders and await _prefer(run, b, a) != preferred:
            is_tied = True
        elif preferred == challenger:
            best, is_tied = challenger, False
    return best, is_tied


async def _prefer(run: PatternRun, a: str, b: str) -> str:
    question = f"Task:\n{run.task}\n\nAnswer A:\n{a}\n\nAnswer B:\n{b}"
    return a if (await run.ask_json("judge", Preference, _COMPARE, question)).better == "A" else b

"""Several attempts at once, and a choice among them."""

from typing import Literal

from pydantic import BaseModel, Field

from planloom.authoring import Member, PatternRun, UnreadableError, Update
from planloom.errors import HookError
from planloom.nodes.checks import ask_checker, failed, passed_on, with_rules
from planloom.nodes.team.member import as_given, assign_one_of_many, conclude, halt_of
from planloom.nodes.team.voting import count_votes
from planloom.plumbing.arguments import asks_for
from planloom.plumbing.data import as_text
from planloom.state.agent import Hook, Status
from planloom.state.evidence import calls_behind, listed
from planloom.state.messages import conversation
from planloom.state.team import Contribution, TeamState
from planloom.state.verdict import Checked, rank

_TIED = "a tie: the judge's choice changed with the order, so the earlier attempt stands"


class Preference(BaseModel):
    reason: str = Field(default="", description="One sentence.")
    better: Literal["A", "B"]


async def attempt(run: PatternRun, key: str, *, agent: Member) -> Update:
    task = conversation(run.read(TeamState)["messages"])
    return await assign_one_of_many(run, key, agent, task, reserve=0, keeps_calls=True)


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
        # The same words may be true of one attempt's calls, and false of another's.
        to_check = completed if asks_for(verify, "calls", after=2) else distinct.values()
        best = max([await _check(run, verify, agent, given) for given in to_check], key=rank)
        if best["passed"]:
            return await end_with(best["answer"], "completed", "")
        reason = f"none of {len(keys)} attempts passed the check. {best['feedback']}".strip()
        return await end_with(best["answer"], "incomplete", reason)
    if run.has_role("judge"):
        try:
            winner, is_tied = await _knockout(run, agent, list(distinct.values()), both_orders)
        except UnreadableError as error:
            return await end_with(answers[0], "incomplete", f"the judge gave no verdict: {error}")
        return await end_with(
            as_text(winner["answer"]), "completed", _TIED if is_tied else "chosen by a judge"
        )
    votes = await count_votes(run, state, agent, keys, vote)
    status: Status = "completed" if votes.most else "incomplete"
    return await end_with(as_text((votes.leaders or completed)[0]["answer"]), status, str(votes))


async def _check(run: PatternRun, verify: Hook, agent: Member, given: Contribution) -> Checked:
    answer = as_text(given["answer"])
    try:
        verdict = await ask_checker(run, verify, as_given(agent, given), calls_behind(given))
    except HookError as error:  # an answer that breaks the checker has failed, and the others have not
        return failed(answer, repr(error.__cause__ or error))
    return {"answer": answer, "passed": verdict.passed, "feedback": verdict.feedback, "score": verdict.score}


async def _knockout(
    run: PatternRun, agent: Member, attempts: list[Contribution], both_orders: bool
) -> tuple[Contribution, bool]:
    """The winner, and whether it only tied with another.

    Each attempt in turn meets the best so far. They swap places each time, as judges favour a position.
    """
    (best, *challengers), is_tied = attempts, False
    for n, challenger in enumerate(challengers):
        a, b = (best, challenger) if n % 2 == 0 else (challenger, best)
        preferred = await _prefer(run, agent, a, b)
        if both_orders and await _prefer(run, agent, b, a) is not preferred:
            is_tied = True
        elif preferred is challenger:
            best, is_tied = challenger, False
    return best, is_tied


async def _prefer(run: PatternRun, agent: Member, a: Contribution, b: Contribution) -> Contribution:
    pair, roles, parts = {"A": a, "B": b}, ["comparer"], [f"Task:\n{run.task}"]
    if agent.all_tools and not run.replays_first_release:
        roles.append("evidence")
        parts += (
            f"Tool calls behind {name}:\n{listed(calls_behind(given), 2 * run.longest_result)}"
            for name, given in pair.items()
        )
    parts += (f"Answer {name}:\n{as_text(given['answer'])}" for name, given in pair.items())
    question = run.with_attachments("\n\n".join(parts))
    return pair[(await run.ask_json("judge", Preference, with_rules(run, *roles), question)).better]

"""Several attempts at once, and a choice among them."""

from collections import Counter
from typing import Any, Literal

from pydantic import BaseModel, Field

from planloom.errors import HookError
from planloom.harness.checks import ask_checker, failed
from planloom.harness.hooks import Hook
from planloom.harness.model_calls import ask_json
from planloom.harness.scope import Scope
from planloom.models.structured import UnreadableError
from planloom.nodes.team.member import as_given, assign_one_of_many, conclude, halt_of
from planloom.plumbing import pregel
from planloom.plumbing.data import as_text
from planloom.state.agent import Update
from planloom.state.messages import conversation
from planloom.state.team import TeamState
from planloom.state.verdict import Checked, rank

_COMPARE = "Two answers to a task follow. Choose the better one. Their order and length mean nothing."


class Preference(BaseModel):
    reason: str = Field(default="", description="One sentence.")
    better: Literal["A", "B"]


async def attempt(scope: Scope, key: str, *, agent: Any) -> Update:
    return await assign_one_of_many(scope, key, agent, conversation(pregel.read_state("messages")), reserve=0)


async def choose(
    scope: Scope, state: TeamState, *, agent: Any, keys: list[str], verify: Hook | None
) -> Update:
    if halt := halt_of(scope, state, keys):
        raise halt
    attempts = [state["contributions"][key] for key in keys]
    answers = [as_text(given["answer"]) for given in attempts if given["status"] == "completed"]
    if not answers:
        return scope.end("incomplete", f"no attempt completed; the first: {attempts[0]['reason']}", None)
    distinct = list(dict.fromkeys(answers))
    if verify:
        best = max([await _check(scope, verify, agent, answer) for answer in distinct], key=rank)
        if best["passed"]:
            return await conclude(scope, "completed", "", best["answer"])
        return await conclude(
            scope,
            "incomplete",
            f"none of {len(keys)} attempts passed the check. {best['feedback']}".strip(),
            best["answer"],
        )
    if "judge" in scope.harness.roles:
        try:
            return await conclude(scope, "completed", "chosen by a judge", await _knockout(scope, distinct))
        except UnreadableError as error:
            return await conclude(scope, "incomplete", f"the judge gave no verdict: {error}", distinct[0])
    winner, votes = Counter(map(_normal, answers)).most_common(1)[0]
    answer = next(answer for answer in answers if _normal(answer) == winner)
    return await conclude(scope, "completed", f"{votes} of {len(keys)} attempts gave this answer", answer)


async def _check(scope: Scope, verify: Hook, agent: Any, answer: str) -> Checked:
    try:
        verdict = await ask_checker(scope, verify, as_given(agent, answer))
    except HookError as error:  # an answer that breaks the checker has failed, and the others have not
        return failed(answer, repr(error.__cause__ or error))
    return {"answer": answer, "passed": verdict.passed, "feedback": verdict.feedback, "score": verdict.score}


async def _knockout(scope: Scope, answers: list[str]) -> str:
    """Each answer in turn meets the best so far. They swap places each time, as judges favour a position."""
    best, *challengers = answers
    for n, challenger in enumerate(challengers):
        a, b = (best, challenger) if n % 2 == 0 else (challenger, best)
        question = f"Task:\n{scope.task}\n\nAnswer A:\n{a}\n\nAnswer B:\n{b}"
        best = a if (await ask_json(scope, "judge", Preference, _COMPARE, question)).better == "A" else b
    return best


def _normal(answer: str) -> str:
    return " ".join(answer.casefold().split()).rstrip(".")

"""Check the attempt, and stop on a pass or when no more are worth making."""

from planloom.harness.checks import check_answer, failed, judge
from planloom.harness.hooks import Hook
from planloom.harness.scope import Scope
from planloom.state.agent import Update
from planloom.state.reflexion import ReflexionState
from planloom.state.verdict import Checked, best_answer, rank

_STANDARD = "The answer is correct, and does all that the task asks."
_SELF_JUDGED = "the model judged its own answer; no checker was given"


async def check(
    scope: Scope, state: ReflexionState, *, verify: Hook | None, most_attempts: int, patience: int | None
) -> Update:
    async def self_judge(task: str, answer: object) -> object:
        return await judge(scope, task, answer, _STANDARD)

    trial = state["trial"]
    assert trial
    if "fault" in trial:
        checked = failed(trial["answer"], trial["fault"])
    else:
        checked = await check_answer(scope, verify or self_judge, trial["answer"])
    attempts = [*state["attempts"], checked]
    update: Update = {"attempts": attempts}
    caveat = "" if verify else _SELF_JUDGED
    if checked["passed"]:
        return update | scope.end("completed", caveat, checked["answer"])
    if len(attempts) >= most_attempts:
        reason = f"none of {len(attempts)} attempts passed the check"
    elif patience is not None and _attempts_since_best(attempts) >= patience:
        reason = f"no higher score in the last {patience} of {len(attempts)} attempts"
    else:
        return update
    return update | scope.end("incomplete", "; ".join(filter(None, (reason, caveat))), best_answer(attempts))


def _attempts_since_best(attempts: list[Checked]) -> int:
    scores = [rank(attempt)[-1] for attempt in attempts]
    return len(scores) - 1 - scores.index(max(scores))

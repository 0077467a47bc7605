"""The model says that it is done. Check that."""

from planloom.harness.checks import check_answer
from planloom.harness.hooks import Hook
from planloom.harness.model_calls import JSON_TRIES
from planloom.harness.scope import Scope
from planloom.nodes.loop.think import FORCED_BY
from planloom.state.agent import Update
from planloom.state.loop import LoopState
from planloom.state.messages import note
from planloom.state.verdict import best_answer

MOST_CHECKS = 5


async def verify(scope: Scope, state: LoopState, *, check: Hook | None) -> Update:
    reply = state["messages"][-1]
    checked = await check_answer(scope, check, str(reply.text))
    checks = [*state["checks"], checked]
    update: Update = {"checks": checks}
    forced_by = reply.response_metadata.get(FORCED_BY)
    if checked["passed"] and (check or not forced_by):
        return update | scope.end("completed", "", checked["answer"], spoken=True)
    best = best_answer(checks)
    spoken = best is not None and best is checked["answer"]
    if forced_by:
        return update | scope.end("budget", forced_by, best, spoken=spoken)
    if len(checks) >= MOST_CHECKS or sum(attempt["answer"] is None for attempt in checks) >= JSON_TRIES:
        reason = f"{len(checks)} answers failed the check. {checked['feedback']}".strip()
        return update | scope.end("incomplete", reason, best, spoken=spoken)
    feedback = f"Your answer did not pass the check. {checked['feedback']}".strip()
    return update | {"messages": [note("feedback", f"{feedback}\nMend it, and answer again.")]}

"""Refusing a call by rule, with no person asked: a tool's `check=`, and a repeat of an invalid write."""

from functools import partial

from planloom.plumbing.arguments import asks_for, unfilled, wrong_shape
from planloom.plumbing.data import clean, shorten
from planloom.runtime import guards
from planloom.runtime.recording import tape
from planloom.runtime.scope import Scope
from planloom.runtime.task import call_hook
from planloom.state.messages import INVALID_RESULT, Action, Result, failure, failure_in
from planloom.state.verdict import Verdict
from planloom.storage import ledger
from planloom.tools.toolbox import Call


async def recorded_refusal(
    scope: Scope, action: Action, call: Call, *, is_for_a_request: bool = False
) -> Result | None:
    """A check may read what the run's own writes change, so a replay plays its verdict."""

    async def refusals() -> list[Result]:
        refused = await _repeat_refusal(scope, call) or await refusal(scope, call)
        return [refused] if refused else []

    name = "early check" if is_for_a_request else "check"
    found: list[Result] | None = await tape.fact(
        scope, name, refusals, action.get("nth", 0), call=call.fingerprint
    )
    if found is None:  # the recording is older than the check
        found = await refusals()
    return found[0] if found else None


async def refusal(scope: Scope, call: Call) -> Result | None:
    """What the model is told if the tool's check fails. Raises `HookError` if that gives no verdict."""
    from planloom.runtime.context import RunContext  # which calls the gate

    if not (check := call.tool.conduct.check):
        return None
    given: list[object] = [call.afresh().with_bound]  # its own copy, so it cannot change what runs
    run = RunContext(scope, _sees_values=True)
    if asks_for(check, "run", after=1):
        check = partial(check, run=run)
    elif unfilled(check, after=1):
        given.append(run)
    verdict = await call_hook(scope, "check", check, *given)
    if not isinstance(verdict, bool | Verdict):
        raise wrong_shape("check", "a bool or a Verdict", verdict)
    if verdict:
        return None
    why = shorten(clean(str(verdict.feedback)), 2000) if isinstance(verdict, Verdict) else ""
    refused = failure(
        "check_failed",
        f"A rule refused these arguments, so {call.tool.name} did not run. {why}".strip(),
        "Change the arguments, or say that it cannot be done.",
    )
    return await guards.screened_error(scope, call.tool.name, refused)


async def _repeat_refusal(scope: Scope, call: Call) -> Result | None:
    """A model that is shown an error tends to try again, whatever it is told."""
    if not (call.tool.writes and call.tool.conduct.validate_result):
        return None
    session = scope.session
    entries = await session.db.call(ledger.of_run, session.db, session.thread_id, session.run["id"])
    undone = {entry.undoes for entry in entries if entry.happened}
    results = (e.result for e in entries if e.fingerprint == call.fingerprint and e.id not in undone)
    if any(r and not r["ok"] and failure_in(r)["type"] == INVALID_RESULT for r in results):
        return failure(
            "already_done",
            f"{call.tool.name} has already run with these arguments, so it was not run again.",
            "Say that it was done, and that its result could not be read.",
        )
    return None

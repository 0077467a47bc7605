"""Where a plan stands, for routers and for prompts."""

from planloom.plumbing.data import as_text, shorten
from planloom.state.evidence import Call, calls_behind
from planloom.state.messages import HELD, Result, failure_in, result_text
from planloom.state.plan import PlanState, Step, StepResult, finished, unfinished

REPORTED = "reported_failure"  # by a tool's result, or in an executor's own words


def this_round(state: PlanState) -> list[StepResult]:
    return [result for result in state["results"].values() if result["round"] == state["round"]]


def failures(state: PlanState) -> list[StepResult]:
    """The steps of the current plan that failed by themselves, not for want of an input or a budget."""
    failed = (result for result in this_round(state) if not result["ok"] and "halted" not in result)
    return [result for result in failed if failure_in(result).get("type") != "skipped"]


def is_for_the_joiner(result: StepResult) -> bool:
    """Nothing was raised, so it may yet be all the answer there is, such as "no such order"."""
    return failure_in(result).get("type") in (REPORTED, HELD)


def as_given(result: StepResult) -> Result:
    """A failure that was reported, in its own words."""
    is_reported = not result["ok"] and failure_in(result).get("type") == REPORTED
    return {"ok": False, "value": failure_in(result)["error"]} if is_reported else result


def calls_of(state: PlanState) -> list[Call]:
    calls = list[Call]()
    for result in state["results"].values():
        calls += calls_behind(result)
        if "args" in result:
            returned = result.get("written", as_given(result))
            calls.append(Call.of(result["step"]["tool"], result["args"], returned))
    return calls


def what_went_wrong(state: PlanState) -> str:
    told = (
        f"step {r['step']['id']} failed: {as_text(failure_in(r).get('error', r['value']))}"
        for r in failures(state)
    )
    return "; ".join(filter(None, (*told, state.get("objection"))))


def halted_by(state: PlanState) -> str | None:
    return next((result["halted"] for result in this_round(state) if "halted" in result), None)


def runnable(state: PlanState) -> list[Step]:
    """The steps that have not had their turn under the current plan."""
    tried = {result["step"]["id"] for result in this_round(state) if "halted" not in result}
    return [step for step in unfinished(state["plan"], state["results"]) if step["id"] not in tried]


def report(state: PlanState, characters: int) -> str:
    """Each step and how it went, within about this many characters."""
    results = [r for r in state["results"].values() if r["round"] == state["round"] or "work" in r]
    each = max(characters // max(len(results), 1), 200)
    return "\n".join(
        f"- {as_text(r['step'])}\n  {'Result' if r['ok'] else 'FAILED'}: "
        + shorten(result_text(as_given(r)), each)
        for r in results
    )


def partial_answer(state: PlanState) -> str | None:
    done = finished(state["results"]).items()
    return "\n".join(f"{step_id}: {shorten(as_text(r['value']), 2000)}" for step_id, r in done) or None

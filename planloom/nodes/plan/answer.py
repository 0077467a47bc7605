"""Once the steps have run: plan again, or have the joiner answer from their results."""

import re
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage

from planloom.authoring import PatternRun, Prompt, Update
from planloom.nodes.checks import check_answer, failure_told, reshape
from planloom.nodes.conversation import so_far
from planloom.nodes.plan import progress
from planloom.nodes.plan.plan import plan_in, sees_progress
from planloom.plumbing.data import as_text, shorten
from planloom.state.agent import Hook, Status
from planloom.state.evidence import found_nothing
from planloom.state.messages import is_a_persons_reply, note_kind, without_calls
from planloom.state.plan import PlanState, finished, in_order, plan_faults
from planloom.state.structured import json_instruction, without_thinking
from planloom.state.verdict import best_answer

MOST_CHECKS = 3
# Ours is "REPLAN:", and LLMCompiler's "Action: Replan(...)". A good answer may list "Replan:" as a choice,
# so the looser spellings count only where a step came to nothing.
_WORD = r"(?i:re-?plan)[*_\"']*[ \t]*(?:[:(]|$)"
_REPLAN = re.compile(
    rf"\A[\W_]*{_WORD}|^[\W_]*RE-?PLAN\b|^\W*(?i:action\W+){_WORD}|\bREPLAN\**:", re.MULTILINE
)
_MAYBE_REPLAN = re.compile(rf"^[\W_]*{_WORD}|\bREPLAN\b|\"action\": ?\"(?i:replan)\"", re.MULTILINE)


@dataclass(frozen=True)
class Joiner:
    planner: Hook | None
    most_replans: int
    verify: Hook | None

    def has_replans(self, state: PlanState) -> bool:
        return state["replans"] < self.most_replans

    def can_replan(self, run: PatternRun, state: PlanState) -> bool:
        return self.has_replans(state) and not (progress.halted_by(state) or run.budget.last_call_by())


async def collect(run: PatternRun, state: PlanState, *, joiner: Joiner) -> Update:
    """Where the steps meet again. An error goes straight to the planner, and any failure to a hook."""
    await run.check()
    is_free = joiner.planner and sees_progress(joiner.planner)
    failed = any(is_free or not progress.is_for_the_joiner(result) for result in progress.failures(state))
    if joiner.planner or run.has_role("planner"):  # or else the joiner can write the new plan in its one call
        failed = failed or any("cannot_be_filled" in result for result in progress.this_round(state))
    return {"must_replan": failed and joiner.can_replan(run, state)}


async def answer(run: PatternRun, state: PlanState, *, joiner: Joiner) -> Update:
    """One call, which gives the answer or asks for another plan."""
    status, reason = _standing(run, state, joiner)
    if status == "completed" and (direct := await _direct_answer(run, state)) is not None:
        return await _checked(run, state, joiner, direct, None, status, reason)
    may_replan = joiner.can_replan(run, state) and (not joiner.planner or sees_progress(joiner.planner))
    is_in_doubt, messages = _is_in_doubt(state), _question(run, state)
    roles = ["joiner" if state["plan"] else "direct_answer"]
    if run.output and (run.replays_first_release or not (may_replan and is_in_doubt)):
        # A provider may hold this reply to the schema, which leaves no way to ask for a plan.
        given = await run.ask_output(f"{run.prompt}\n\n{run.instructions(*roles)}".strip(), messages)
        return await _checked(run, state, joiner, given, None, status, reason)
    form = json_instruction(run.output) if run.output else ""
    instructions = run.instructions(*roles, *["replanning"] * may_replan)
    system = "\n\n".join(filter(None, (run.prompt, instructions, form)))
    prompt = Prompt([SystemMessage(system.strip()), *messages])
    reply = without_calls(await run.ask_whole(run.stronger_if(bool(state.get("checks"))), prompt, "model"))
    if asks_for_a_plan := _asks_for_a_plan(run, state, str(reply.text), is_in_doubt):
        run.take_back(reply)
        if may_replan:
            return {"objection": str(reply.text)}
    given = None if asks_for_a_plan or note_kind(reply) else str(reply.text)
    if (given := await reshape(run, given) if run.output else given) is None:
        why = f"another plan was needed: {reply.text}" if asks_for_a_plan else "the model gave no answer"
        if not reason:
            status, reason = "incomplete", shorten(why, 1000)
        return run.end(progress.partial_answer(state), status=status, reason=reason)
    return await _checked(run, state, joiner, given, None if run.output else reply, status, reason)


async def _checked(
    run: PatternRun,
    state: PlanState,
    joiner: Joiner,
    given: Any,
    reply: AIMessage | None,
    status: Status,
    reason: str,
) -> Update:
    """End with the answer, unless it fails `verify`. Then the joiner is asked again."""
    if joiner.verify:
        checked = await check_answer(run, joiner.verify, given, progress.calls_of(state))
        if not checked["passed"]:
            checks = [*state.get("checks", ()), checked]
            if reply:
                run.take_back(reply)
            if len(checks) < MOST_CHECKS:
                return {"checks": checks}
            why = f"{len(checks)} answers failed the check. {checked['feedback']}".strip()
            return {"checks": checks} | run.end(best_answer(checks), status="incomplete", reason=why)
    if reply and any(message.id == reply.id for message in state["messages"]):
        reply.id = None
    ended = run.end(given, status=status, reason=reason, spoken=bool(reply))
    return {"messages": [reply]} | ended if reply else ended


async def _direct_answer(run: PatternRun, state: PlanState) -> Any:
    last = state["results"].get(in_order(state["plan"])[-1]["id"]) if state["plan"] else None
    if not last or is_a_persons_reply(last) or state.get("checks"):
        return None
    is_direct = getattr(run.toolbox.get(last["step"].get("tool", "")), "return_direct", False)
    return await reshape(run, as_text(await run.whole(last)), may_ask=False) if is_direct else None


def _question(run: PatternRun, state: PlanState) -> list[AnyMessage]:
    results = progress.report(state, 4 * run.longest_result)
    told = [f"Results:\n{results}"] if state["plan"] else []
    for check in state.get("checks", ()):
        failure = failure_told(check["answer"], check["feedback"], run.longest_result)
        told.append(f"This answer failed the check:\n{failure}")
    asked = [HumanMessage("\n\n".join([*told, "Now give the answer."]))] if told else []
    return [*so_far(state), *asked]


def _is_in_doubt(state: PlanState) -> bool:
    came_to_nothing = (not r["ok"] or found_nothing(r["value"]) for r in progress.this_round(state))
    return bool(not state["plan"] or state.get("checks") or any(came_to_nothing))


def _asks_for_a_plan(run: PatternRun, state: PlanState, text: str, is_in_doubt: bool) -> bool:
    """In words, or by writing one."""
    if run.replays_first_release:
        return False
    draft = plan_in(text) if is_in_doubt else None
    is_a_plan = (
        draft and draft["steps"] and not plan_faults(draft, run.toolbox.names, finished(state["results"]))
    )
    said = without_thinking(text)
    return bool(is_a_plan or _REPLAN.search(said) or (is_in_doubt and _MAYBE_REPLAN.search(said)))


def _standing(run: PatternRun, state: PlanState, joiner: Joiner) -> tuple[Status, str]:
    if resource := progress.halted_by(state):
        return "budget", resource
    if not (failed := progress.failures(state)):
        return "completed", ""
    if joiner.has_replans(state) and not all(map(progress.is_for_the_joiner, failed)):
        return "budget", run.budget.last_call_by() or "steps"  # only that stood in the way of another plan
    return "incomplete", shorten(progress.what_went_wrong(state), 1000)

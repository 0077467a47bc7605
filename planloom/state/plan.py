"""Plans: their steps, their faults and their order."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from graphlib import CycleError, TopologicalSorter
from typing import Annotated, Any, NotRequired

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from typing_extensions import TypedDict

from planloom.plumbing.data import as_text, choices, explain, plain
from planloom.state.agent import PLAN_STEPS, AgentState, deltas, merge_entries
from planloom.state.messages import Result, is_a_persons_reply
from planloom.state.references import is_well_formed, references
from planloom.state.verdict import Checked


@with_config(ConfigDict(extra="forbid", coerce_numbers_to_str=True))
class Step(TypedDict):
    id: str
    goal: NotRequired[str]
    tool: NotRequired[str]
    args: NotRequired[dict[str, Any]]
    after: NotRequired[list[str]]
    done_when: NotRequired[str]


class Plan(TypedDict):
    steps: list[Step]


class StepResult(Result):
    """How a step went, and in which round of planning."""

    step: Step
    round: int
    work: NotRequired[str]  # a digest of the step with its references filled in
    written: NotRequired[Result]  # what a write returned, even if `done_when` then failed the step
    # The step among its inputs, or theirs, for which a person's reply stands in; or which found nothing.
    follows_a_reply: NotRequired[str]
    follows_nothing: NotRequired[str]
    cannot_be_filled: NotRequired[bool]  # it did not run, and what its inputs gave does not fit it anyway
    calls: NotRequired[list[dict[str, Any]]]  # each a `Call` that its executor made
    args: NotRequired[dict[str, Any]]  # of a direct step, with its references filled in


class PlanState(AgentState):
    plan: list[Step]
    plan_id: str  # new with each plan, so that its steps' actions get ids of their own
    earlier_plan: list[Step]
    round: int  # plans accepted so far
    replans: int
    must_replan: bool
    objection: str  # why the joiner wants another plan
    checks: list[Checked]
    draft: str
    faults: list[str]  # what the planner must mend before its next draft
    drafts: int  # faulty drafts in a row
    results: Annotated[dict[str, StepResult], deltas(merge_entries)]


_PLAN = TypeAdapter(Plan)


def read_steps(draft: Any) -> list[Step]:
    """The steps of a draft. Models fill unused fields with nulls and blanks, so those are dropped."""
    draft = plain(draft)
    if isinstance(draft, dict) and isinstance(draft.get("steps"), list):
        draft = {"steps": [_without_blanks(step) for step in draft["steps"]]}
    return _PLAN.validate_python(draft)["steps"]


def _without_blanks(step: Any) -> Any:
    return {k: v for k, v in step.items() if v not in (None, "")} if isinstance(step, dict) else step


def dependencies(step: Step) -> list[str]:
    named = [reference["id"] for reference in references_in(step)]
    return list(dict.fromkeys([*step.get("after", []), *named]))


def describe_step(step: Mapping[str, Any]) -> str:
    work = f"{step['tool']} {as_text(step.get('args', {}))}" if "tool" in step else step["goal"]
    return f"{step['id']}: {work}"


def in_order(steps: list[Step]) -> list[Step]:
    by_id = {step["id"]: step for step in steps}
    order = TopologicalSorter({step["id"]: dependencies(step) for step in steps}).static_order()
    return [by_id[step_id] for step_id in order if step_id in by_id]


def finished(results: Mapping[str, StepResult]) -> dict[str, StepResult]:
    return {step_id: result for step_id, result in results.items() if result["ok"]}


def unfinished(plan: list[Step], results: Mapping[str, StepResult]) -> list[Step]:
    """The steps still to do, in order: those with no result as they now stand, and those that follow them."""
    to_do: dict[str, Step] = {}
    for step in in_order(plan):
        result = results.get(step["id"])
        stands = (
            result is not None and result["ok"] and result["step"] == step and not is_a_persons_reply(result)
        )
        if not stands or any(needed in to_do for needed in dependencies(step)):
            to_do[step["id"]] = step
    return list(to_do.values())


def plan_faults(draft: Any, tools: Collection[str], done: Collection[str]) -> list[str]:
    """Everything wrong with a draft, in words for its planner. `done` holds the ids of finished steps."""
    try:
        steps = read_steps(draft)
    except ValidationError as error:
        return [f'malformed plan ({explain(error)}); it must be {{"steps": [...]}}']
    if not steps and not done:
        return ["empty plan: it needs at least one step"]
    if len(steps) > PLAN_STEPS:
        return [f"plan too long: it has {len(steps)} steps, and the limit is {PLAN_STEPS}"]
    ids = Counter(step["id"] for step in steps)
    faults = [f"duplicate id {step_id!r}: give each step its own" for step_id, n in ids.items() if n > 1]
    for step in steps:
        faults += (f"step {step['id']!r}: {fault}" for fault in _step_faults(step, tools, {*ids, *done}))
    try:
        in_order(steps)
    except CycleError as error:
        faults.append(f"cycle: these steps wait for each other: {' -> '.join(error.args[1])}")
    return faults


def _step_faults(step: Step, tools: Collection[str], known: set[str]) -> Iterator[str]:
    if not re.fullmatch(r"[\w-]{1,64}", step["id"]):
        yield "bad id: use up to 64 letters, digits, _ and -"
    if "tool" not in step and ("goal" not in step or step.get("args")):
        yield "it needs either a `goal`, or a `tool` with its `args`"
    if "tool" in step and step["tool"] not in tools:
        yield f"unknown tool {step['tool']!r}. {choices(step['tool'], tools)}"
    for reference in references_in(step):
        if not is_well_formed(reference):
            yield f"malformed reference {reference[0]}: write it like ${{id.field[0]}}"
    for needed in dependencies(step):
        if needed not in known:
            yield f"undefined reference to {needed!r}: no step has that id"


def references_in(step: Step) -> Iterator[re.Match[str]]:
    return references([step.get("goal"), step.get("args"), step.get("done_when")])


def changes(before: list[Step], after: list[Step], done: Collection[str]) -> list[str]:
    """How a new plan differs from the last, for its reviewer."""
    old, new = ({step["id"]: step for step in steps} for steps in (before, after))
    groups = {
        "Finished and kept": [i for i in done if "@" not in i and new.get(i, old.get(i)) == old.get(i)],
        "Added": [i for i in new if i not in old],
        "Changed": [i for i in new if i in old and new[i] != old[i]],
        "Removed": [i for i in old if i not in new and i not in done],
    }
    return [f"{label}: {', '.join(ids)}." for label, ids in groups.items() if ids]

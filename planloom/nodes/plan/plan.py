"""Draft a plan, or the rest of one; validate it, and have it reviewed."""

import uuid
from typing import Any, cast

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

from planloom.authoring import PatternRun, Prompt, Update
from planloom.nodes.conversation import condense, so_far
from planloom.nodes.plan.outline import outline
from planloom.nodes.plan.progress import calls_of, partial_answer, report, this_round, what_went_wrong
from planloom.plumbing.arguments import asks_for
from planloom.plumbing.data import as_text, shorten
from planloom.state.agent import PLAN_STEPS, Hook
from planloom.state.brief import bullets
from planloom.state.plan import PlanState, changes, finished, plan_faults, read_steps
from planloom.state.structured import json_values

MOST_DRAFTS = 3
FOUND_FOR_PLANNER = 20  # it cannot search, so it is shown the hidden tools that best fit the task


async def plan(run: PatternRun, state: PlanState, *, hook: Hook | None, most_replans: int) -> Update:
    condensed = await condense(run, state)
    return condensed | await _draft(run, cast(PlanState, state | condensed), hook, most_replans)


async def _draft(run: PatternRun, state: PlanState, hook: Hook | None, most_replans: int) -> Update:
    draft = await (_ask_hook(run, state, hook) if hook else _ask_planner(run, state))
    is_empty = isinstance(draft, dict) and draft.get("steps") == [] and not run.replays_first_release
    if not is_empty and (faults := plan_faults(draft, run.toolbox.names, finished(state["results"]))):
        if state["drafts"] + 1 >= MOST_DRAFTS:
            reason = f"no valid plan: {'; '.join(faults)}"
            return run.end(partial_answer(state), status="incomplete", reason=reason)
        return {"draft": shorten(as_text(draft), 8000), "faults": faults, "drafts": state["drafts"] + 1}
    is_replan = bool(what_went_wrong(state))
    if not (steps := read_steps(draft)):  # the task needs no tool, or the planner sees no other way
        kept = {} if run.replays_first_release or this_round(state) else _last_that_ran(state)
        replans = most_replans if is_replan or kept.get("plan") else state["replans"]
        return kept | {"replans": replans, "faults": [], "objection": ""}
    run.publish({"event": "planned", "steps": steps})
    return {
        "plan": steps,
        "plan_id": uuid.uuid4().hex,
        "earlier_plan": state["plan"],
        "round": state["round"] + 1,
        "replans": state["replans"] + is_replan,
        "objection": "",
        "faults": [],
        "drafts": 0,
    }


def _last_that_ran(state: PlanState) -> Update:
    """In place of a plan that its reviewer sent back, and that the planner has now dropped."""
    last = max((result["round"] for result in state["results"].values()), default=0)
    return {"round": last, "plan": [r["step"] for r in state["results"].values() if r["round"] == last]}


def sees_progress(hook: Hook) -> bool:
    """A hook that is told only the task would give the same plan again."""
    return any(asks_for(hook, name, after=1) for name in ("failure", "results", "calls"))


async def _ask_hook(run: PatternRun, state: PlanState, hook: Hook) -> Any:
    if not sees_progress(hook):
        return await run.call_hook("planner", hook, run.task, failure=None, results={}, calls=[])
    failure = "; ".join(filter(None, (what_went_wrong(state), *state["faults"]))) or None
    results = {step_id: await run.whole(result) for step_id, result in finished(state["results"]).items()}
    return await run.call_hook(
        "planner", hook, run.task, failure=failure, results=results, calls=calls_of(state)
    )


def plan_in(text: str) -> Any:
    return next((value for value in json_values(text) if isinstance(value, dict) and "steps" in value), None)


async def _ask_planner(run: PatternRun, state: PlanState) -> Any:
    objection = state.get("objection", "")
    if not (run.has_role("planner") or state["faults"]) and (offered := plan_in(objection)):
        return offered  # the joiner has written the new plan itself
    shown = run.shown_tools([tool.name for tool in await run.find_tools(run.task, FOUND_FOR_PLANNER)])
    tools, drawn = [], as_text if run.replays_first_release else outline
    for tool in shown:
        returned = None if run.replays_first_release else run.result_schema(tool)
        returns = f"\n  returns: {outline(returned)}" if returned else ""
        tools.append(f"{tool.name}: {tool.description}\n  args: {drawn(tool.parameters.schema)}{returns}")
    system = [
        run.prompt,
        run.instructions("planner", "plan_format"),
        f"Tools:\n{bullets(tools)}" if tools else "There are no tools.",
    ]
    messages: list[BaseMessage] = [SystemMessage("\n\n".join(filter(None, system))), *so_far(state)]
    if state["results"] or objection:
        progress = report(state, 2 * run.longest_result) or "(no steps)"
        progress += f"\n\nThat is not enough: {objection}" if objection else ""
        replan = (
            "Plan what is left, in another way. Finished steps are kept: refer to them, do not repeat them."
        )
        messages.append(HumanMessage(f"The plan so far:\n{progress}\n\n{replan}"))
    if state["faults"]:
        faults = bullets(state["faults"])
        messages.append(
            HumanMessage(f"This plan was refused:\n{state['draft']}\n\n{faults}\n\nSend it again, mended.")
        )
    model = run.stronger_if(bool(state["results"] or state["drafts"]), "planner")
    prompt = Prompt(messages, schema=_schema([tool.name for tool in shown]), streamed=False)
    reply = await run.ask_whole(model, prompt, "planner")
    called = (call["args"] for call in reply.tool_calls if "steps" in call["args"])
    return plan_in(reply.text) or next(called, reply.text)


def _schema(tools: list[str]) -> dict[str, Any]:
    """The two kinds of step, apart, so that a server which holds the reply to this cannot mix them."""
    text = {"type": "string"}
    optional = {"after": {"type": "array", "items": text}, "done_when": text}
    direct: dict[str, Any] = {
        "tool": {"enum": tools},
        "args": {"type": "object", "additionalProperties": True},
    }
    kinds = [
        {"type": "object", "properties": {"id": text} | needed | optional, "required": ["id", *needed]}
        for needed in ([direct] if tools else []) + [{"goal": text}]
    ]
    steps = {"type": "array", "items": {"anyOf": kinds}, "maxItems": PLAN_STEPS}
    return {"type": "object", "properties": {"steps": steps}, "required": ["steps"]}


async def review(run: PatternRun, state: PlanState) -> Update:
    """Show the plan to a person before any of it runs."""
    if this_round(state) and not run.replays_first_release:
        return {}  # it has run, and the planner had nothing to add
    steps, done = state["plan"], list(finished(state["results"]))
    changed = changes(state["earlier_plan"], steps, done) if state["earlier_plan"] else []
    description = " ".join(
        [f"Review this {'new ' if changed else ''}plan of {len(steps)} step(s).", *changed]
    )
    decision = await run.review(
        run.id_for(state["plan_id"], steps), steps, description, warnings=changed, finished=done
    )
    if decision.edited_action:
        return {"plan": read_steps(decision.edited_action.args)}
    if decision.type == "respond":
        return {"draft": as_text({"steps": steps}), "faults": [f"The reviewer says: {decision.message}"]}
    if decision.type == "reject":
        reason = f"the plan was rejected. {decision.message or ''}".strip()
        return run.end(partial_answer(state), status="cancelled", reason=reason)
    return {}

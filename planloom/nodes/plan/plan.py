"""Draft a plan, or the rest of one; validate it, and have it reviewed."""

import uuid
from typing import Any, cast

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage

from planloom.authoring import PatternRun, Prompt, Update
from planloom.nodes.conversation import condense, so_far
from planloom.nodes.plan.progress import failures, partial_answer, report
from planloom.plumbing.data import as_text, shorten
from planloom.state.agent import PLAN_STEPS, Hook
from planloom.state.brief import bullets
from planloom.state.plan import PlanState, changes, finished, plan_faults, read_steps
from planloom.state.structured import json_values

MOST_DRAFTS = 3
FOUND_FOR_PLANNER = 20  # it cannot search, so it is shown the hidden tools that best fit the task

_INSTRUCTIONS = """\
You plan; you do not carry the task out. Write the fewest steps that gather what the answer needs, or do \
what the task asks. The answer is written afterwards from their results, so plan no step for that.

Reply with JSON only: {"steps": [...]}. A step is one of:
- {"id": "s1", "tool": "<name>", "args": {...}} runs that tool directly. Prefer this kind.
- {"id": "s2", "goal": "<what to work out>"} goes to an agent, for work that takes judgement.

In args or a goal, ${s1} stands for the result of step s1, and ${s1.items[0].name} for a part of it.
Steps run in parallel, unless one refers to another or lists it in "after": ["s1"].
Add "done_when": "<condition>" only where a result must be checked before other steps use it."""


async def plan(run: PatternRun, state: PlanState, *, hook: Hook | None, most_replans: int) -> Update:
    condensed = await condense(run, state)
    return condensed | await _draft(run, cast(PlanState, state | condensed), hook, most_replans)


async def _draft(run: PatternRun, state: PlanState, hook: Hook | None, most_replans: int) -> Update:
    draft = await run.call_hook("planner", hook, run.task) if hook else await _ask_planner(run, state)
    if faults := plan_faults(draft, run.toolbox.names, finished(state["results"])):
        if state["drafts"] + 1 >= MOST_DRAFTS:
            return run.end(
                partial_answer(state), status="incomplete", reason=f"no valid plan: {'; '.join(faults)}"
            )
        return {"draft": shorten(as_text(draft), 8000), "faults": faults, "drafts": state["drafts"] + 1}
    steps = read_steps(draft)
    if not steps:  # the planner sees no other way, so the failure stands
        return {"replans": most_replans, "faults": []}
    run.publish({"event": "planned", "steps": steps})
    return {
        "plan": steps,
        "plan_id": uuid.uuid4().hex,
        "earlier_plan": state["plan"],
        "round": state["round"] + 1,
        "replans": state["replans"] + bool(failures(state)),
        "faults": [],
        "drafts": 0,
    }


async def _ask_planner(run: PatternRun, state: PlanState) -> Any:
    shown = run.shown_tools([tool.name for tool in await run.find_tools(run.task, FOUND_FOR_PLANNER)])
    tools = [f"{t.name}: {t.description}\n  args: {as_text(t.parameters.schema)}" for t in shown]
    system = [
        run.prompt,
        _INSTRUCTIONS,
        f"Tools:\n{bullets(tools)}" if tools else "There are no tools.",
    ]
    messages: list[BaseMessage] = [
        SystemMessage("\n\n".join(filter(None, system))),
        *so_far(state["messages"], state.get("summary")),
    ]
    if state["results"]:
        progress = report(state, 2 * run.longest_result)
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
    reply = await run.ask_whole(
        model,
        Prompt(messages, schema=_schema([tool.name for tool in shown]), streamed=False),
        "planner",
    )
    drafts = [*json_values(reply.text), *(call["args"] for call in reply.tool_calls)]
    return next((draft for draft in drafts if isinstance(draft, dict) and "steps" in draft), reply.text)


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
        return run.end(
            partial_answer(state),
            status="cancelled",
            reason=f"the plan was rejected. {decision.message or ''}".strip(),
        )
    return {}

"""Let the actor try the task, in a clean context that holds only the lessons."""

from typing import Any, cast

from langchain_core.messages import AnyMessage

from planloom.harness.delegation import delegate
from planloom.harness.scope import Scope
from planloom.models.structured import json_instruction
from planloom.nodes.conversation import condense, so_far
from planloom.state.agent import Update
from planloom.state.brief import bullets
from planloom.state.messages import transcript, with_addition
from planloom.state.reflexion import ReflexionState, Trial
from planloom.state.verdict import best_answer

TRACE_CHARACTERS = 8_000


async def attempt(scope: Scope, state: ReflexionState, *, actor: Any, reserve: int) -> Update:
    condensed = await condense(scope, state)
    return condensed | await _attempt(scope, cast(ReflexionState, state | condensed), actor, reserve)


async def _attempt(scope: Scope, state: ReflexionState, actor: Any, reserve: int) -> Update:
    earlier, output = state["trial"], scope.harness.output
    form = f"\n\n{json_instruction(output)}" if output and actor.harness.output is not output else ""
    report = await delegate(
        scope,
        actor,
        with_addition(_briefing(state), form),
        reserve=reserve,
        escalated=bool(state["attempts"]),
        continues=earlier["ns"] if earlier and earlier.get("halted") else None,
    )
    trial: Trial = {
        "answer": report.answer,
        "ns": report.ns,
        "trace": transcript(report.messages)[-TRACE_CHARACTERS:],
    }
    if report.halt:
        best = best_answer(state["attempts"]) or report.answer
        return {"trial": trial | {"halted": True}} | scope.end(report.halt.status, report.halt.reason, best)
    if report.status == "cancelled":  # a person rejected the actor's plan
        return scope.end("cancelled", report.reason, best_answer(state["attempts"]))
    if report.status in ("budget", "stalled") or report.answer is None:
        trial["fault"] = f"The attempt stopped early ({report.status}: {report.reason})."
    return {"trial": trial}


def _briefing(state: ReflexionState) -> list[AnyMessage]:
    sections = {
        "Lessons from earlier attempts": state["lessons"],
        "Earlier attempts did these, which were not undone; do not repeat them": state["standing_writes"],
    }
    extra = "".join(f"\n\n{title}:\n{bullets(items)}" for title, items in sections.items() if items)
    return with_addition(so_far(state["messages"], state.get("summary")), extra)

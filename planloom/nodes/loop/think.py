"""Ask the model what to do next."""

from itertools import takewhile
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage

from planloom.harness.meter import Halt
from planloom.harness.model_calls import ask_model
from planloom.harness.offer import shown_specs
from planloom.harness.scope import Scope
from planloom.models.calling import Prompt, PromptTooLongError
from planloom.models.replies import without_calls
from planloom.nodes.loop.history import History
from planloom.nodes.loop.intake import admit, why_unusable
from planloom.nodes.loop.stalls import STOP_AT
from planloom.nodes.loop.window import FULL, Window
from planloom.state.agent import Update
from planloom.state.loop import LoopState
from planloom.state.messages import note, note_kind, this_run
from planloom.state.verdict import best_answer

FORCED_BY = "planloom_forced_by"  # in a reply's metadata: the limit for which its tools were withheld

_WRAP_UP = "You are near the limit of your budget. Wrap up: do only what is essential, then answer."
_LAST_STEP = (
    "This is the last step of your budget, so you can call no more tools. Give your final answer from what "
    "you have, and say what is left undone."
)


async def think(scope: Scope, state: LoopState, *, system: str, is_checked: bool) -> Update:
    if _has_handed_off(scope, state):
        return scope.end("completed", "handed off", None, spoken=True)
    history = scope.memo(History)
    history.catch_up(state["messages"])
    notes: list[AnyMessage] = []
    if stall := history.watch.stall():
        if stall.times >= STOP_AT:
            return scope.end("stalled", stall.reason, partial_answer(state))
        notes.append(note("nudge", f"You are stuck: {stall.reason}. Try something different, or answer now."))

    tools = shown_specs(scope, history.found_tools, pager=bool(state.get("stored_aside")))
    window = Window(scope, history, system, state.get("summary"), tools)
    reply, notes = await _ask(scope, state, window, notes)
    forced_by = reply.response_metadata.get(FORCED_BY)
    unusable = why_unusable(reply)
    reply = admit(without_calls(reply) if unusable or forced_by else reply, history)
    update: Update = {"messages": [*notes, reply]}
    if window.summary != state.get("summary"):
        update["summary"] = window.summary

    if reply.tool_calls:
        return update
    if forced_by and (unusable or note_kind(reply)):
        ending = scope.end(
            "budget", forced_by, partial_answer({**state, "messages": [*state["messages"], reply]})
        )
        return update | ending | {"messages": [*update["messages"], *ending["messages"]]}
    if unusable:
        return update | {"messages": [*notes, reply, note("unusable", unusable)]}
    if is_checked:
        return update
    return update | scope.end(
        "budget" if forced_by else "completed", forced_by or "", str(reply.text), spoken=True
    )


async def _ask(
    scope: Scope, state: LoopState, window: Window, notes: list[AnyMessage]
) -> tuple[AIMessage, list[AnyMessage]]:
    """The model's reply, and the notes that it was sent. An overflow compacts the prompt and retries once."""
    model, tools = scope.model(after_failure=bool(state["checks"])), window.tools
    if model.window and window.tokens() > FULL * model.window and not scope.meter.last_call_by(reserve=1):
        await window.compact(model.window)

    async def once() -> tuple[AIMessage, list[AnyMessage]]:
        forced_by = scope.meter.last_call_by() if tools else None
        told = list(notes)
        if forced_by:
            told.append(note("last_step", _LAST_STEP))
        elif tools and not window.history.told_to_wrap_up and scope.meter.is_nearly_spent():
            told.append(note("wrap_up", _WRAP_UP))
        reply = await ask_model(
            scope,
            model,
            Prompt(window.prompt() + told, tools, may_call=not forced_by, is_plain=window.history.is_plain),
            "model",
        )
        if forced_by:
            reply.response_metadata = reply.response_metadata | {FORCED_BY: forced_by}
        return reply, told

    try:
        return await once()
    except PromptTooLongError:
        if resource := scope.meter.exhausted():
            raise Halt("budget", resource) from None
        if not await window.compact(window.tokens()):
            raise
        return await once()


def _has_handed_off(scope: Scope, state: LoopState) -> bool:
    results = takewhile(lambda message: isinstance(message, ToolMessage), reversed(state["messages"]))
    called = (
        scope.harness.toolbox.get(m.name or "") for m in results if getattr(m, "status", "") == "success"
    )
    return any(tool and tool.ends_loop for tool in called)


def partial_answer(state: LoopState) -> Any:
    """The best checked answer, or else the last thing that the model said in this run."""
    said = (m.text for m in this_run(state["messages"]) if m.type == "ai" and not note_kind(m))
    return best_answer(state["checks"]) or next((str(text) for text in said if text.strip()), None)

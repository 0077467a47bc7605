"""One turn of the loop: think; then act on the calls, or check the answer."""

import uuid
from collections.abc import Awaitable, Callable, Sequence
from itertools import count, takewhile
from typing import Any, cast

from langchain_core.messages import AIMessage, AnyMessage, ToolMessage
from langgraph.graph import END
from langgraph.types import Send

from planloom.authoring import (
    Action,
    Halt,
    Model,
    PatternRun,
    Prompt,
    PromptTooLongError,
    Result,
    Update,
    bad_ending,
)
from planloom.nodes.checks import check_answer
from planloom.nodes.loop.history import FAULTS, FULL, STOP_AT, History, Window, admit, why_unusable
from planloom.plumbing.data import digest, shorten
from planloom.state.agent import Hook
from planloom.state.evidence import calls_in
from planloom.state.loop import LoopState, TurnCall
from planloom.state.messages import PERSON_REPLIED, failure, note, note_kind, this_run, without_calls
from planloom.state.structured import as_written, schema_of
from planloom.state.verdict import best_answer

FORCED_BY = "planloom_forced_by"  # in a reply's metadata: the limit for which its tools were withheld

MOST_CHECKS = 5
MOST_UNREADABLE = 3
_WRAP_UP = "You are near the limit of your budget. Wrap up: do only what is essential, then answer."
_LAST_STEP = (
    "This is the last step of your budget, so you can call no more tools. Give your final answer from what "
    "you have, and say what is left undone."
)


async def think(
    run: PatternRun, state: LoopState, *, roles: Sequence[str], form: str, is_checked: bool
) -> Update:
    if _has_handed_off(run, state):
        return run.end(None, reason="handed off", spoken=True)
    if (direct := _direct_answer(run, state)) is not None:
        reply = AIMessage(direct, id=str(uuid.uuid4()))
        return {"messages": [reply]} | ({} if is_checked else run.end(direct, spoken=True))
    history = run.memo(History)
    history.catch_up(state["messages"])
    notes: list[AnyMessage] = []
    if stall := history.stall(run):
        is_over = stall.times >= STOP_AT
        if is_over and (run.replays_first_release or run.stronger_if(True) is _model(run, state, history)):
            return run.end(partial_answer(state), status="stalled", reason=stall.reason)
        history.is_escalated |= is_over
        told = f"You are stuck: {stall.reason}. Try something different, or answer now."
        notes.append(note("escalated" if is_over else "nudge", told))

    tools = run.shown_specs(history.found_tools, pager=bool(state.get("stored_aside")))
    system = "\n\n".join(filter(None, (run.prompt, run.instructions(*roles), form)))
    window = Window(run, history, system, state.get("summary"), tools)
    reply, notes = await _ask(run, state, window, notes)
    forced_by = reply.response_metadata.get(FORCED_BY)
    unusable = why_unusable(reply)
    reply = admit(without_calls(reply) if unusable or forced_by else reply, history)
    update: Update = {"messages": [*notes, reply]}
    if window.summary != state.get("summary"):
        update["summary"] = window.summary

    if reply.tool_calls:
        return update
    if (ending := bad_ending(reply)) and ending.is_final:
        reason = (
            f"The model's reply {ending}. {shorten(str(reply.additional_kwargs.get('refusal') or ''), 300)}"
        )
        return _then(
            update, run.end(best_answer(state["checks"]), status="incomplete", reason=reason.strip())
        )
    if forced_by and (unusable or note_kind(reply)):
        answer = partial_answer({**state, "messages": [*state["messages"], reply]})
        return _then(update, run.end(answer, status="budget", reason=forced_by))
    if unusable:
        return update | {"messages": [*notes, reply, note("unusable", unusable)]}
    if is_checked:
        return update
    return update | run.end(
        str(reply.text), status="budget" if forced_by else "completed", reason=forced_by or "", spoken=True
    )


def _model(run: PatternRun, state: LoopState, history: History) -> Model:
    return run.stronger_if(bool(state["checks"]) or history.is_escalated)


def _then(update: Update, ending: Update) -> Update:
    return update | ending | {"messages": [*update["messages"], *ending["messages"]]}


async def _ask(
    run: PatternRun, state: LoopState, window: Window, notes: list[AnyMessage]
) -> tuple[AIMessage, list[AnyMessage]]:
    """The model's reply, and the notes that it was sent. An overflow compacts the prompt and retries once."""
    model, tools = _model(run, state, window.history), window.tools
    schema = schema_of(run.output) if run.output else None
    if model.window and window.tokens() > FULL * model.window and not run.budget.last_call_by(reserve=1):
        await window.compact(model.window)

    async def once() -> tuple[AIMessage, list[AnyMessage]]:
        forced_by = run.budget.last_call_by() if tools else None
        told = list(notes)
        if forced_by:
            told.append(note("last_step", _LAST_STEP))
        elif tools and not window.history.told_to_wrap_up and run.budget.is_nearly_spent():
            told.append(note("wrap_up", _WRAP_UP))
        prompt = Prompt(
            window.prompt() + told, tools, not forced_by, schema, is_plain=window.history.is_plain
        )
        reply = await run.ask(model, prompt, "model")
        if forced_by:
            reply.response_metadata = reply.response_metadata | {FORCED_BY: forced_by}
        return reply, told + run.steering_before(reply)

    try:
        return await once()
    except PromptTooLongError:
        if resource := run.budget.exhausted():
            raise Halt("budget", resource) from None
        if not await window.compact(window.tokens()):
            raise
        return await once()


def _last_results(state: LoopState) -> list[ToolMessage]:
    return cast(
        list[ToolMessage], list(takewhile(lambda m: isinstance(m, ToolMessage), reversed(state["messages"])))
    )


def _has_handed_off(run: PatternRun, state: LoopState) -> bool:
    called = (run.toolbox.get(m.name or "") for m in _last_results(state) if m.status == "success")
    return any(tool and tool.ends_loop for tool in called)


def _direct_answer(run: PatternRun, state: LoopState) -> str | None:
    """As in LangChain, it takes every call of the turn to be of a `return_direct` tool."""
    results = _last_results(state)
    is_direct = (
        m.status == "success"
        and getattr(run.toolbox.get(m.name or ""), "return_direct", False)
        and PERSON_REPLIED not in m.text
        for m in results
    )
    return "\n\n".join(m.text for m in reversed(results)) if results and all(is_direct) else None


def partial_answer(state: LoopState) -> Any:
    """The best checked answer, or else the last thing that the model said in this run."""
    said = (m.text for m in this_run(state["messages"]) if m.type == "ai" and not note_kind(m))
    best = best_answer(state["checks"])
    return next((str(text) for text in said if text.strip()), None) if best in (None, "") else best


def fan_out(is_write: Callable[[str], bool], reply: AIMessage) -> list[Send]:
    writes = [is_write(call["name"]) for call in reply.tool_calls]
    ordered, turn = sum(writes) > 1, digest(reply.id)
    reason, ranks, sends = shorten(reply.text, 1000), count(), []
    for index, call in enumerate(reply.tool_calls):
        action: Action = {
            "id": digest(turn, index, call["name"], call["args"]),
            "name": call["name"],
            "args": call["args"],
            "tool_call_id": call["id"] or "",
            "reason": reason,
        }
        payload: TurnCall = {"action": action, "width": len(writes)}
        if ordered and writes[index]:
            payload["place"] = [turn, next(ranks)]
        if fault := reply.response_metadata.get(FAULTS, {}).get(call["id"]):
            payload["fault"] = fault
        sends.append(Send("act", payload))
    return sends


async def act(run: PatternRun, call: TurnCall) -> Update:
    action = call["action"]
    if "place" not in call:
        return _update(run, await _result(run, call, action["id"]), action, action["id"])
    turn, rank = call["place"]
    futures = run.futures("messages", lambda written: {message.id: True for message in written})

    async def wait_turn(decided: bool) -> None:
        # A write that a person has decided on goes ahead of an earlier one that nobody has.
        await futures.wait((f"{turn}-{earlier}" for earlier in range(rank)), may_overtake=decided)

    with futures.working_on(message_id := f"{turn}-{rank}"):
        result = await _result(run, call, message_id, wait_turn)
    futures.post(message_id, True)
    return _update(run, result, action, message_id)


async def _result(
    run: PatternRun,
    call: TurnCall,
    message_id: str,
    wait_turn: Callable[[bool], Awaitable[None]] | None = None,
) -> Result:
    if "fault" in call:
        return failure("invalid_arguments", call["fault"], run.toolbox.usage(call["action"]["name"]))
    try:
        # Scoped, so that a copy of the thread shares no actions or requests with the original.
        action = call["action"] | {"id": run.id_for(call["action"]["id"]), "shown_as": message_id}
        return await run.act(action, wait_turn, width=call["width"])
    except Halt as halt:
        return failure(
            halt.status, f"The run stopped ({halt.reason}) before this call ended.", "It had no effect."
        )


def _update(run: PatternRun, result: Result, action: Action, message_id: str) -> Update:
    update: Update = {"messages": [run.reply_to(action, result, message_id)]}
    return update | {"stored_aside": True} if "aside" in result else update


async def verify(run: PatternRun, state: LoopState, *, check: Hook | None) -> Update:
    reply = state["messages"][-1]
    calls = calls_in(reversed(list(this_run(state["messages"])))) if check else []
    checked = await check_answer(run, check, str(reply.text), calls)
    checks = [*state["checks"], checked]
    update: Update = {"checks": checks}
    forced_by = reply.response_metadata.get(FORCED_BY)
    if checked["passed"] and (check or not forced_by):
        return update | run.end(as_written(checked), spoken=True)
    best = best_answer(checks)
    spoken = best is not None and best is as_written(checked)
    is_over = len(checks) >= MOST_CHECKS or sum(each["answer"] is None for each in checks) >= MOST_UNREADABLE
    if not (spoken and (forced_by or is_over)):
        run.take_back(reply)
    if forced_by:
        return update | run.end(best, status="budget", reason=forced_by, spoken=spoken)
    if is_over:
        reason = f"{len(checks)} answers failed the check. {checked['feedback']}".strip()
        return update | run.end(best, status="incomplete", reason=reason, spoken=spoken)
    feedback = f"Your answer did not pass the check. {checked['feedback']}".strip()
    return update | {"messages": [note("feedback", f"{feedback}\nMend it, and answer again.")]}


def after_thinking(
    state: LoopState, *, mind: str, is_checked: bool, is_write: Callable[[str], bool]
) -> str | list[Send]:
    reply = state["messages"][-1]
    if state["outcome"]:
        return END
    if not isinstance(reply, AIMessage):
        return mind
    return fan_out(is_write, reply) or ("verify" if is_checked else mind)

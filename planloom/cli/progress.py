"""Showing a run as it goes."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, cast

from langchain_core.runnables import RunnableConfig
from rich.status import Status

from planloom.agents.agent import Agent
from planloom.cli.terminal import CONSOLE, say
from planloom.errors import InputError
from planloom.plumbing import pregel
from planloom.plumbing.data import as_text, shorten
from planloom.plumbing.figures import dollars
from planloom.runtime.approvals.interrupts import grouped
from planloom.runtime.approvals.requests import StoredRequest
from planloom.runtime.lifecycle.inputs import messages_in
from planloom.runtime.scope import RunOptions
from planloom.state.agent import Outcome
from planloom.state.budget import Usage
from planloom.state.plan import describe_step
from planloom.storage.waits import Wait

_UNSHOWN = ("step_finished", "request_opened", "request_decided", "text_discarded", "run_ended")


class Standing(NamedTuple):
    """With none of them, the run is at a static breakpoint."""

    pending: list[StoredRequest]
    outcome: Outcome | None
    waits: list[Wait]


def follow(agent: Agent[Any], given: object, thread_id: str) -> Standing:
    """Stream the run until it ends or pauses."""
    options, pauses = RunOptions(), set[str]()
    config: RunnableConfig = {"configurable": {"thread_id": thread_id, pregel.OPTIONS: options}}
    with CONSOLE.status("working") as status:
        chunks = agent.stream(given, config, stream_mode=["custom", "updates"])
        for mode, chunk in cast(Iterator[tuple[str, dict[str, Any]]], chunks):
            if mode == "updates":
                pauses.update(pause.id for pause in chunk.get("__interrupt__", ()))
                _show_thinking(chunk)
                continue
            try:
                _show_event(chunk, status)
            except (LookupError, TypeError, ValueError, AttributeError):  # a graph's own, under our name
                _show_other(chunk)
    assert options.scope
    session, outcome = options.scope.session, options.scope.outcome
    if agent.agent_config.graph.is_pattern:
        if pauses - grouped(session.requests).keys() - session.sleeping_on.keys():
            raise InputError(
                f"A tool paused thread {thread_id!r} with its own interrupt(). Answer it from Python."
            )
        outcome = agent.get_state({"configurable": {"thread_id": thread_id}}).values.get("outcome")
    outcome = session.for_the_user(outcome)
    waited_on = (stored for key, stored in session.requests.items() if key in session.waiting_on)
    pending = [stored for stored in waited_on if stored.status == "pending" and not outcome]
    return Standing(pending, outcome, [*session.sleeping_on.values()])


def _show_event(event: object, status: Status) -> None:
    match event:
        case {"event": "model_called", "usage": usage}:
            status.update(describe_usage(Usage(**usage)))
        case {"event": "tool_started", "name": name, "args": args}:
            say("call", shorten(f"{name} {as_text(args)}", 300))
        case {"event": "tool_finished", "ok": ok, "preview": preview}:
            say("result" if ok else "failed", preview, "green" if ok else "red")
        case {"event": "planned", "steps": steps}:
            say("plan", "\n".join(map(describe_step, steps)))
        case {"event": "thought_scored", "path": path, "score": score}:
            say(f"{score:.2f}", "  " * (len(path) - 1) + shorten(path[-1], 200))
        case {"event": "answer_checked", "passed": passed, "feedback": feedback}:
            say("passed" if passed else "refused", feedback, "green" if passed else "red")
        case {"event": "lesson_learned", "lesson": lesson}:
            say("lesson", lesson, "magenta")
        case {"event": name} if name in _UNSHOWN:
            pass
        case _:
            _show_other(event)


def _show_other(event: object) -> None:
    say("event", shorten(as_text(event), 300), "dim")


def describe_usage(usage: Usage) -> str:
    return f"{usage.steps} steps, {usage.tokens:,} tokens, {dollars(usage.usd)}, {usage.seconds:.1f} s"


def show_outcome(outcome: Mapping[str, Any]) -> None:
    if outcome["answer"] is not None:
        say("answer", as_text(outcome["answer"]), "bold")
    spent = describe_usage(Usage(**outcome["usage"]))
    style = "bold green" if outcome["status"] == "completed" else "bold yellow"
    say(outcome["status"], f"{outcome['reason']} ({spent})" if outcome["reason"] else spent, style)


def _show_thinking(updates: Mapping[str, Any]) -> None:
    for message in (m for update in updates.values() for m in messages_in(update)):
        for block in message.content_blocks:
            if isinstance(reasoning := block.get("reasoning"), str) and reasoning:
                say("thinking", reasoning, "dim")
        if getattr(message, "tool_calls", None) and message.text:
            say("model", message.text, "dim")

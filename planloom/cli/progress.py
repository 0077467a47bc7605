"""Showing a run as it goes."""

from collections.abc import Mapping
from typing import Any

from pydantic import ValidationError

from planloom.agents.agent import Agent
from planloom.cli.terminal import CONSOLE, say
from planloom.errors import InputError
from planloom.plumbing.data import as_text, shorten
from planloom.runtime.approvals.requests import Request
from planloom.state.budget import Usage


def follow(agent: Agent[Any], given: Any, thread_id: str) -> list[Request]:
    """Stream the run until it ends or pauses, and return what it waits for."""
    pending = []
    config: Any = {"configurable": {"thread_id": thread_id}}
    with CONSOLE.status("working") as status:
        for mode, chunk in agent.stream(given, config, stream_mode=["custom", "updates"]):
            if mode == "updates":
                pending += [_request(pause.value, thread_id) for pause in chunk.get("__interrupt__", ())]
                _show_thinking(chunk)
            elif isinstance(chunk, dict) and chunk.get("event") == "model_called":
                status.update(describe_usage(Usage(**chunk["usage"])))
            else:
                show_event(chunk)
    return pending


def _request(value: Any, thread_id: str) -> Request:
    try:
        return Request.model_validate(value)
    except ValidationError:
        raise InputError(
            f"A tool paused thread {thread_id!r} with its own interrupt(). Answer it from Python."
        ) from None


def show_event(event: Mapping[str, Any]) -> None:
    match event:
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


def describe_step(step: Mapping[str, Any]) -> str:
    work = f"{step['tool']} {as_text(step.get('args', {}))}" if "tool" in step else step["goal"]
    return f"{step['id']}: {work}"


def describe_usage(usage: Usage) -> str:
    return f"{usage.steps} steps, {usage.tokens:,} tokens, ${usage.usd:.4f}, {usage.seconds:.1f} s"


def show_outcome(outcome: Mapping[str, Any]) -> None:
    if outcome["answer"] is not None:
        say("answer", as_text(outcome["answer"]), "bold")
    spent = describe_usage(Usage(**outcome["usage"]))
    style = "bold green" if outcome["status"] == "completed" else "bold yellow"
    say(outcome["status"], f"{outcome['reason']} ({spent})" if outcome["reason"] else spent, style)


def _show_thinking(updates: Mapping[str, Any]) -> None:
    for message in (
        m for update in updates.values() if isinstance(update, dict) for m in update.get("messages", ())
    ):
        for block in message.content_blocks:
            if block.get("reasoning"):
                say("thinking", block["reasoning"], "dim")
        if getattr(message, "tool_calls", None) and message.text:
            say("model", message.text, "dim")

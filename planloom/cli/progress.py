"""Showing a run as it goes."""

from collections.abc import Mapping
from typing import Any

from planloom.agents.agent import Agent
from planloom.cli.terminal import say
from planloom.plumbing.data import as_text, shorten
from planloom.state.budget import Usage
from planloom.state.requests import Request


def follow(agent: Agent[Any], given: Any, thread_id: str) -> list[Request]:
    """Stream the run until it ends or pauses, and return what it waits for."""
    pending = []
    config: Any = {"configurable": {"thread_id": thread_id}}
    for mode, chunk in agent.stream(given, config, stream_mode=["custom", "updates"]):
        if mode == "custom":
            show_event(chunk)
            continue
        pending += [Request(**pause.value) for pause in chunk.get("__interrupt__", ())]
        for update in chunk.values():
            if isinstance(update, dict):
                _show_thinking(update)
    return pending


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


def show_outcome(outcome: Mapping[str, Any]) -> None:
    usage = Usage(**outcome["usage"])
    if outcome["answer"] is not None:
        say("answer", as_text(outcome["answer"]), "bold")
    spent = f"{usage.steps} steps, {usage.tokens:,} tokens, ${usage.usd:.4f}, {usage.seconds:.1f} s"
    style = "bold green" if outcome["status"] == "completed" else "bold yellow"
    say(outcome["status"], f"{outcome['reason']} ({spent})" if outcome["reason"] else spent, style)


def _show_thinking(update: Mapping[str, Any]) -> None:
    for message in update.get("messages", ()):
        for block in message.content_blocks:
            if block.get("reasoning"):
                say("thinking", block["reasoning"], "dim")
        if getattr(message, "tool_calls", None) and message.text:
            say("model", message.text, "dim")

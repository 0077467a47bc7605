"""Asking for a decision in the terminal."""

import json
from collections.abc import Callable
from typing import Any

import typer
from langgraph.types import Command

from planloom.agents.agent import Agent
from planloom.cli.progress import follow, show_outcome
from planloom.cli.terminal import complain, say
from planloom.errors import DecisionError
from planloom.plumbing.data import as_text
from planloom.runtime.approvals.requests import ALLOWED, Request


def show_request(request: Request) -> None:
    say("waiting", request.description, "bold yellow")
    if request.type != "plan_review":
        say("with", as_text(request.args), "yellow")
    for warning in request.warnings:
        say("warning", warning, "red")


def ask_decision(request: Request) -> dict[str, Any]:
    allowed = ALLOWED[request.type]
    while True:
        typed = (
            typer.prompt(f"{', '.join(allowed[:-1])} or {allowed[-1]}?", prompt_suffix=" ").strip().lower()
        )
        typed = {"y": "approve", "yes": "approve", "n": "reject", "no": "reject"}.get(typed, typed)
        match [kind for kind in allowed if kind.startswith(typed)]:
            case ["approve"]:
                return {"type": "approve"}
            case ["reject"]:
                return {"type": "reject"}
            case ["respond"]:
                return {"type": "respond", "message": typer.prompt("Your reply")}
            case ["edit"]:
                try:
                    args = json.loads(typer.prompt("The arguments, as JSON"))
                except ValueError as error:
                    complain(f"That is not JSON: {error}")
                else:
                    return {"type": "edit", "edited_action": {"name": request.name, "args": args}}


def converse(
    agent: Agent[Any],
    given: Any,
    thread_id: str,
    *,
    by: str,
    approve_all: bool = False,
    resumed: Callable[[], Agent[Any]] | None = None,
) -> str:
    """Show a run, ask for the decisions that it needs, and return its status."""
    pending, answered = follow(agent, given, thread_id), set()
    # A request that is still open after our answer needs a second approver.
    while request := next((request for request in pending if request.id not in answered), None):
        show_request(request)
        try:
            decision = {"type": "approve"} if approve_all else ask_decision(request)
        except typer.Abort:
            print()
            break
        try:
            agent = resumed() if resumed else agent
            pending = follow(
                agent, Command(resume={request.id: decision | {"by": by, "args": request.args}}), thread_id
            )
            answered.add(request.id)
        except DecisionError as error:
            if approve_all:
                raise
            complain(str(error))
            pending = follow(agent, None, thread_id)
    if pending:
        say("waiting", f"{len(pending)} request(s) on thread {thread_id}, still undecided", "bold yellow")
        return "waiting"
    outcome = agent.get_state({"configurable": {"thread_id": thread_id}}).values["outcome"]
    show_outcome(outcome)
    return str(outcome["status"])

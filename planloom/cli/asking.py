"""Asking for a decision in the terminal."""

import json
from typing import Any

import typer

from planloom.cli.terminal import complain, say
from planloom.plumbing.data import as_text
from planloom.state.requests import ALLOWED, Request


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

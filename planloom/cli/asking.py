"""Asking for a decision in the terminal."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import typer
from langgraph.types import Command
from pydantic import JsonValue
from pydantic_core import from_json

from planloom.agents.agent import Agent
from planloom.cli.progress import follow, show_outcome
from planloom.cli.terminal import complain, say
from planloom.errors import ConfigError, DecisionError, InputError
from planloom.plumbing.data import as_text
from planloom.runtime.approvals import inbox
from planloom.runtime.approvals.requests import StoredRequest, parse_decision
from planloom.runtime.lifecycle.inputs import as_input
from planloom.state.schemas import schema_faults

_TEXT = {"type": "string"}


def show_request(stored: StoredRequest) -> None:
    request = stored.shown
    say("waiting", request.description, "bold yellow")
    if request.type not in ("plan_review", "interrupt"):
        say("with", as_text(request.args), "yellow")
    if stored.terms.answer_schema not in (None, _TEXT):
        say("schema", as_text(stored.terms.answer_schema), "yellow")
    for warning in request.warnings:
        say("warning", warning, "red")


def json_or_text(typed: str) -> JsonValue:
    """Broken JSON is refused, since an answer or a signal cannot be taken back."""
    try:
        value: JsonValue = from_json(typed, allow_inf_nan=False)
    except ValueError as error:
        if typed.lstrip().startswith(("{", "[")):
            raise InputError(
                f"That starts like JSON, but is not: {error}. To send it as text, put it in double quotes."
            ) from None
        return typed
    return value


def read_answer(typed: str, stored: StoredRequest) -> JsonValue:
    """JSON if it is that, or else text. A schema that takes only the text settles it."""
    schema = stored.terms.answer_schema
    if not schema or schema_faults(schema, typed):
        return json_or_text(typed)
    with suppress(InputError):
        if not schema_faults(schema, value := json_or_text(typed)):
            return value
    return typed


def ask_decision(stored: StoredRequest) -> dict[str, Any]:
    request, allowed = stored.shown, stored.allowed
    question = " or ".join(filter(None, [", ".join(allowed[:-1]), allowed[-1]]))
    while True:
        typed = typer.prompt(f"{question}?", prompt_suffix=" ").strip().lower()
        typed = {"y": "approve", "yes": "approve", "n": "reject", "no": "reject"}.get(typed, typed)
        match [kind for kind in allowed if kind.startswith(typed)]:
            case ["approve"]:
                return {"type": "approve"}
            case ["reject"]:
                return {"type": "reject"}
            case ["respond"]:
                return {"type": "respond", "message": typer.prompt("Your reply")}
            case ["answer"]:
                try:
                    value = read_answer(typer.prompt("Your answer, as text or JSON"), stored)
                except InputError as error:
                    complain(str(error))
                else:
                    return {"type": "answer", "value": value}
            case ["edit"]:
                try:
                    args = json.loads(typer.prompt("The arguments, as JSON"))
                except ValueError as error:
                    complain(f"That is not JSON: {error}")
                else:
                    return {"type": "edit", "edited_action": {"name": request.name, "args": args}}


def converse(
    agent: Agent[Any],
    task: str | None,
    thread_id: str,
    *,
    by: str,
    approve_all: bool = False,
    resumed: Callable[[], Agent[Any]] | None = None,
) -> str:
    """Show a run, ask for the decisions that it needs, and return its status. With no task, it resumes."""
    given = None if task is None else as_input(task, agent.agent_config.graph)
    (pending, outcome, waits), decided = follow(agent, given, thread_id), set[str]()
    # One that holds our approval and is still open needs a second approver. Any other is asking anew.
    while stored := next((s for s in pending if not (s.approvals and s.request.id in decided)), None):
        show_request(stored)
        try:
            decision = {"type": "approve"} if approve_all else ask_decision(stored)
        except typer.Abort:
            print()
            break
        try:
            agent = resumed() if resumed else agent
            pending, outcome, waits = follow(
                agent, _handed_over(agent, stored, decision | {"by": by}), thread_id
            )
            decided.add(stored.request.id)
        except DecisionError as error:
            if approve_all:
                raise
            complain(str(error))
            pending, outcome, waits = follow(agent, None, thread_id)
    if outcome:
        show_outcome(outcome)
        return outcome["status"]
    for wait in waits:
        say("waiting", f"{wait}, on thread {thread_id}", "bold yellow")
    if pending:
        say("waiting", f"{len(pending)} request(s) on thread {thread_id}, still undecided", "bold yellow")
    elif not waits:
        say("waiting", f"at a breakpoint on thread {thread_id}; `runs resume` goes on", "bold yellow")
    return "waiting"


def _handed_over(agent: Agent[Any], stored: StoredRequest, decision: dict[str, Any]) -> Command[Any] | None:
    """What to resume with. A graph's own interrupt would take a decision for its value, so that is filed."""
    decision = decision | {"args": stored.shown.args, "version": stored.version}
    if not stored.terms.interrupt_id:
        return Command(resume={stored.request.id: decision})
    if not (db := agent.agent_config.db):
        raise ConfigError("Deciding a graph's interrupt here needs a database. Name one with --db.")
    inbox.decide(db, {stored.request.id: parse_decision(decision)})
    return None

"""`planloom inbox`."""

import json
import shlex
from typing import TYPE_CHECKING, Annotated, Any

import typer

import planloom
from planloom.cli.common import AsJson, By, Db, Limit, database, required, who
from planloom.cli.terminal import print_json, print_table, say
from planloom.errors import DecisionError

if TYPE_CHECKING:
    from planloom.runtime.approvals.requests import StoredRequest

app = typer.Typer(help="Read and decide what waits for a person.")
Id = Annotated[str, typer.Argument(metavar="ID", help="The request's id, from `planloom inbox list`.")]
Version = Annotated[
    int | None,
    typer.Option(help="The request's version as you saw it. If it has changed, nothing is decided."),
]


@app.command("list")
def list_requests(
    agent: Annotated[str | None, typer.Option(help="Only this agent's.")] = None,
    thread: Annotated[str | None, typer.Option(help="Only this thread's.")] = None,
    limit: Limit = 100,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """List the open requests, oldest first."""
    pending = planloom.Inbox(required(db)).pending(agent, thread, limit)
    if as_json:
        return print_json(pending)
    if not pending:
        return print("Nothing is waiting.")
    rows = [(r.id, r.type, r.thread_id, r.name, json.dumps(r.args, ensure_ascii=False)) for r in pending]
    return print_table(("id", "type", "thread", "name", "args"), rows, whole="id")


@app.command()
def show(id: Id, as_json: AsJson = False, db: Db = None) -> None:
    """Show a request in full, with its audit trail."""
    request = (stored := _stored(id, db)).shown
    if as_json:
        return print_json(request)
    shown = request.model_dump(
        mode="json", exclude={"warnings", "untrusted_args", "tool_call_id"}, exclude_none=True
    )
    labels = {"thread_id": "thread", "description": "about", "created_at": "opened", "expires_at": "expires"}
    for field, value in shown.items():
        say(
            labels.get(field, field),
            value if isinstance(value, str) else json.dumps(value, indent=2, ensure_ascii=False),
        )
    say("takes", ", ".join(stored.allowed))
    if stored.terms.answer_schema:
        say("schema", json.dumps(stored.terms.answer_schema, ensure_ascii=False))
    for warning in request.warnings:
        say("warning", warning, "red")
    for entry in planloom.Inbox(required(db)).audit(request_id=id)[1:]:
        say(
            entry.event,
            f"{entry.at:%Y-%m-%d %H:%M:%S} UTC {entry.by or ''} {entry.message or ''}".strip(),
            "dim",
        )
    return None


@app.command()
def approve(
    id: Id,
    args: Annotated[str | None, typer.Option(help="The arguments as you saw them, once edited.")] = None,
    version: Version = None,
    by: By = None,
    db: Db = None,
) -> None:
    """Let the call run."""
    stored = _stored(id, db)
    if stored.status == "pending" and stored.edit and args is None and version is None:
        raise DecisionError(
            f"{stored.edit.by} has edited this call. To approve it as it now is, add "
            f"--version {stored.version}, or: --args {shlex.quote(json.dumps(stored.shown.args))}"
        )
    seen = None if args is None else _parsed(args)
    planloom.Inbox(required(db)).approve(id, by=who(by), args=seen, version=version)
    _decided("approved", id)


@app.command()
def edit(
    id: Id,
    args: Annotated[str, typer.Argument(help="All the arguments, as JSON.")],
    version: Version = None,
    by: By = None,
    db: Db = None,
) -> None:
    """Let the call run with other arguments."""
    planloom.Inbox(required(db)).edit(id, _parsed(args), by=who(by), version=version)
    _decided("edited", id)


@app.command()
def reject(
    id: Id,
    message: Annotated[str | None, typer.Option(help="Why, for the model.")] = None,
    version: Version = None,
    by: By = None,
    db: Db = None,
) -> None:
    """Refuse the call. Rejecting an interrupt cancels its run."""
    planloom.Inbox(required(db)).reject(id, by=who(by), message=message, version=version)
    _decided("rejected", id)


@app.command()
def respond(id: Id, message: str, version: Version = None, by: By = None, db: Db = None) -> None:
    """Answer in place of the call."""
    planloom.Inbox(required(db)).respond(id, message, by=who(by), version=version)
    _decided("answered", id)


@app.command()
def answer(
    id: Id,
    value: Annotated[str, typer.Argument(help="JSON, or plain text.")],
    version: Version = None,
    by: By = None,
    db: Db = None,
) -> None:
    """Give a value to a graph's interrupt() or ask_person()."""
    from planloom.cli.asking import read_answer

    stored = _stored(id, db)
    planloom.Inbox(required(db)).answer(id, read_answer(value, stored), by=who(by), version=version)
    _decided("answered", id)


def _stored(request_id: str, db: str | None) -> "StoredRequest":
    from planloom.runtime.approvals import inbox

    return inbox.get(database(db), request_id)


def _decided(how: str, request_id: str) -> None:
    say(how, request_id, "green")
    say("next", "A worker takes the run on from here, or else `planloom runs resume AGENT THREAD`.", "dim")


def _parsed(args: str) -> Any:
    try:
        return json.loads(args)
    except ValueError as error:
        raise DecisionError(f"""The arguments must be JSON, as in '{{"amount": 20}}': {error}.""") from None

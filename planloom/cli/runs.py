"""`planloom runs`."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

import planloom
from planloom.cli.agents import UNSUCCESSFUL, exit_by
from planloom.cli.common import AsJson, By, Db, Limit, Target, Thread, load_agent, required, who
from planloom.cli.terminal import print_json, print_table, say

app = typer.Typer(help="See what runs did, and resume, cancel or roll them back.")
_STYLES = {"user": "bold", "model": "bold", "result": "green", "error": "red", "note": "dim"}


@app.command("list")
def list_runs(
    status: Annotated[str | None, typer.Option(help="Such as waiting, failed or completed.")] = None,
    limit: Limit = 100,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """List runs, newest first."""
    found = planloom.Threads(required(db)).runs(status=status, limit=limit)
    if as_json:
        return print_json(found)
    rows = [
        (r.thread_id, r.agent, r.status, f"{r.created_at:%m-%d %H:%M}", " ".join(r.task.split())[:60])
        for r in found
    ]
    return (
        print_table(("thread", "agent", "status", "UTC", "task"), rows, "thread")
        if rows
        else print("No runs.")
    )


@app.command()
def show(thread: Thread, as_json: AsJson = False, db: Db = None) -> None:
    """Show a thread's timeline, and how its last run stands."""
    from planloom.agents.inspection import last_run, timeline
    from planloom.cli.progress import show_outcome
    from planloom.storage.connect import connect

    run, state = last_run(connect(required(db)), thread)
    if as_json:
        return print_json(asdict(run) | {"timeline": timeline(state)})
    for moment in timeline(state):
        say(moment.kind, f"{moment.title} {moment.text[:2000]}".strip(), _STYLES.get(moment.kind, "cyan"))
    for request in planloom.Inbox(required(db)).pending(thread_id=thread):
        say("request", f"{request.id} {request.name}", "yellow")
    return show_outcome(asdict(run) | {"answer": None})


@app.command()
def resume(target: Target, thread: Thread, db: Db = None, by: By = None) -> None:
    """Carry a thread on, after a decision or a crash."""
    from planloom.cli.asking import converse

    exit_by(converse(load_agent(target, db), None, thread, by=who(by)))


@app.command()
def cancel(thread: Thread, db: Db = None) -> None:
    """Stop a thread's run, wherever it is, and close its requests."""
    from planloom.agents.threads import cancel_thread
    from planloom.storage.connect import connect

    had_begun = cancel_thread(connect(required(db)), thread)
    say(
        "cancelled",
        thread if had_begun else f"{thread} had no run under way; anything queued is withdrawn",
        "green",
    )


@app.command()
def rollback(target: Target, thread: Thread, db: Db = None) -> None:
    """Undo the writes of a thread's last run."""
    report = load_agent(target, db).rollback(thread)
    for action in report.undone:
        say("undone", f"{action.name} {json.dumps(action.args)}", "green")
    for action in report.not_undone:
        say("stands", f"{action.name} {json.dumps(action.args)}: {action.reason}", "red")
    if not (report.undone or report.not_undone):
        print("The last run made no writes.")
    raise typer.Exit(UNSUCCESSFUL if report.not_undone else 0)

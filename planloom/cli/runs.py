"""`planloom runs`."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import planloom
from planloom.cli.agents import UNSUCCESSFUL, exit_by
from planloom.cli.common import AsJson, By, Db, Limit, Target, Thread, load_agent, required, who
from planloom.cli.terminal import print_json, print_table, say
from planloom.errors import ConfigError
from planloom.plumbing.data import as_text

app = typer.Typer(help="See what runs did, and resume, cancel, roll back, export, fork or erase them.")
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
def show(
    thread: Thread,
    steps: Annotated[
        bool, typer.Option("--steps", help="Show the last run's every step, children's too.")
    ] = False,
    as_json: AsJson = False,
    db: Db = None,
) -> None:
    """Show a thread's timeline, and how its last run stands."""
    from planloom.agents.export import recording_of
    from planloom.agents.inspection import last_run, recorded_timeline, timeline
    from planloom.cli.progress import show_outcome
    from planloom.storage.connect import connect

    run, state = last_run(database := connect(required(db)), thread)
    shown = list(recorded_timeline(recording_of(database, thread))) if steps else timeline(state)
    if as_json:
        return print_json(asdict(run) | {"timeline": shown})
    if not shown:  # a graph with no messages
        say("task", run.task[:2000], "bold")
    for moment in shown:
        say(moment.kind, f"{moment.title} {moment.text[:2000]}".strip(), _STYLES.get(moment.kind, "cyan"))
    for request in planloom.Inbox(required(db)).pending(thread_id=thread):
        say("request", f"{request.id} {request.name}", "yellow")
    is_shown = any(moment.text == as_text(run.answer) for moment in shown)
    return show_outcome(asdict(run) | {"answer": None if is_shown else run.answer})


@app.command()
def resume(target: Target, thread: Thread, db: Db = None, by: By = None) -> None:
    """Carry a thread on, after a decision or a crash."""
    from planloom.cli.asking import converse

    exit_by(converse(load_agent(target, db), None, thread, by=who(by)))


@app.command()
def export(
    thread: Thread,
    out: Annotated[Path | None, typer.Option(help="The file to write. By default, THREAD.json.")] = None,
    db: Db = None,
) -> None:
    """Write a thread's last run to a file, for planloom.testing.replay."""
    file = out or Path(re.sub(r"[^\w-]", "_", thread)[:100] + ".json")
    if file.exists() and not out:
        raise ConfigError(f"{file} exists. To replace it, or to write elsewhere, name the file with --out.")
    planloom.Threads(required(db)).export(thread, file)
    say("exported", str(file), "green")


@app.command()
def fork(
    target: Target,
    thread: Thread,
    step: Annotated[int, typer.Option(help="The first step to take for real; see `runs show --steps`.")],
    message: Annotated[str | None, typer.Option(help="In place of the run's task.")] = None,
    model: Annotated[str | None, typer.Option(help="In place of the agent's own, as provider:model.")] = None,
    db: Db = None,
) -> None:
    """Play a thread's last run up to a step on a new thread, and go on from there."""
    from planloom.cli.progress import show_outcome

    run = load_agent(target, db).fork(thread, step=step, message=message, model=model)
    say("thread", run.thread_id, "dim")
    for request in run.pending:
        say("request", f"{request.id} {request.name}", "yellow")
    show_outcome(vars(run) | {"usage": vars(run.usage)})
    exit_by(run.status)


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
def erase(
    thread: Thread,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask first.")] = False,
    db: Db = None,
) -> None:
    """Remove all that was said in a thread, its forks and its memories."""
    threads = planloom.Threads(required(db))
    if not yes:
        typer.confirm(f"Erase thread {thread!r} for good?", abort=True)
    threads.erase(thread)
    say("erased", thread, "green")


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

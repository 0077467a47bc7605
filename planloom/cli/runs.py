"""`planloom runs`."""

import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

import planloom
from planloom.cli.agents import UNSUCCESSFUL, exit_by
from planloom.cli.common import AsJson, By, Db, Limit, Target, Thread, database, load_agent, required, who
from planloom.cli.terminal import print_json, print_table, say
from planloom.errors import ConfigError

app = typer.Typer(
    help="See what runs did, and resume, signal, cancel, roll back, export, fork or erase them."
)


@app.command("list")
def list_runs(
    status: Annotated[str | None, typer.Option(help="Such as waiting, failed or completed.")] = None,
    limit: Limit = 100,
    as_json: AsJson = False,
    db: Db = None,
    thread: Annotated[str | None, typer.Option(help="Only this thread's.")] = None,
) -> None:
    """List runs, newest first."""
    found = planloom.Threads(required(db)).runs(thread_id=thread, status=status, limit=limit)
    if as_json:
        return print_json(found)
    rows = [
        (
            *(r.thread_id, r.agent, "stopped" if r.is_stopped else r.status),
            *(f"{r.created_at:%m-%d %H:%M}", " ".join(r.task.split())[:60], r.id),
        )
        for r in found
    ]
    headings = ("thread", "agent", "status", "UTC", "task", "run")
    if not rows:
        return print("No runs.")
    if thread:
        return print_table(headings[1:], (row[1:] for row in rows), "run")
    return print_table(headings[:-1], (row[:-1] for row in rows), "thread")


@app.command()
def show(
    thread: Thread,
    steps: Annotated[
        bool, typer.Option("--steps", help="Show only what a fork of the last run would play.")
    ] = False,
    as_json: AsJson = False,
    db: Db = None,
    run_id: Annotated[
        str | None, typer.Option("--run", help="In place of the last; see `runs list --thread`.")
    ] = None,
) -> None:
    """Show all that a thread's last run did, and how it stands."""
    from planloom.agents.export import recording_of
    from planloom.agents.inspection import recorded_timeline
    from planloom.agents.timeline.story import story_of
    from planloom.cli.story import show_ending, show_entries, show_spans

    if steps and run_id:
        raise ConfigError("--steps is for the thread's last run. Leave it out: --run numbers the steps too.")
    story = story_of(opened := database(db), thread, run_id)
    entries = list(recorded_timeline(recording_of(opened, thread))) if steps else story.entries
    if as_json:
        return print_json(asdict(story.run) | {"timeline": entries, "spans": story.spans})
    if steps:
        show_entries(entries)
    else:
        show_spans([*story.earlier, *story.spans])
    return show_ending(story, entries)


@app.command()
def resume(target: Target, thread: Thread, db: Db = None, by: By = None) -> None:
    """Carry a thread on, after a decision or a crash."""
    from planloom.cli.asking import converse

    exit_by(converse(load_agent(target, db), None, thread, by=who(by)))


@app.command()
def signal(
    thread: Thread,
    name: str,
    value: Annotated[str, typer.Argument(help="JSON, or plain text.")] = "null",
    db: Db = None,
) -> None:
    """End a thread's wait_for_signal(), which returns the value. If it is not waiting yet, this is kept."""
    from planloom.cli.asking import json_or_text
    from planloom.runtime.lifecycle.inputs import named_thread_id
    from planloom.storage import waits

    sent = json_or_text(value)
    if waits.signal(database(db), named_thread_id(thread), name, sent):
        say("signalled", f"{name} on thread {thread}", "green")
        say("next", "A worker takes the run on, or else `planloom runs resume AGENT THREAD`.", "dim")
    else:  # which may well be a slip in the name
        say(
            "kept",
            f"Nothing on thread {thread} waits for {name!r} now. Its next such wait gets it.",
            "yellow",
        )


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

    had_begun = cancel_thread(database(db), thread)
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

"""The `planloom` command. Commands import what they need when they run, so that `--help` is quick."""

import os
import sys
from importlib import metadata

import typer

from planloom.cli import agents, approvers, db, demo, evals, inbox, init, runs, services
from planloom.cli.terminal import complain, log_to_stderr
from planloom.errors import PlanloomError

app = typer.Typer(
    help="Planning agents on LangGraph.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for command in (demo.demo, init.init, agents.run, agents.chat, agents.graph, services.serve, services.worker):
    app.command()(command)
app.command("eval")(evals.evaluate)
for group in (inbox, runs, approvers, db):
    app.add_typer(group.app, name=group.__name__.rpartition(".")[2], no_args_is_help=True)


def _print_version(asked: bool) -> None:
    if asked:
        print(metadata.version("planloom"))
        raise typer.Exit


@app.callback()
def _options(
    version: bool = typer.Option(False, "--version", callback=_print_version, is_eager=True),
) -> None:
    pass


def main() -> None:
    log_to_stderr()
    try:
        app()
    except Exception as error:
        if os.environ.get("PLANLOOM_TRACEBACK"):
            raise
        surprise = f"{type(error).__name__}: {error} (set PLANLOOM_TRACEBACK=1 to see where)"
        complain(str(error) if isinstance(error, PlanloomError) else surprise)
        sys.exit(1)

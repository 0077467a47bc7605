"""`planloom demo`."""

import tempfile
from pathlib import Path
from typing import Annotated

import typer

from planloom.cli.terminal import say
from planloom.errors import ConfigError

THREAD = "demo"


def demo(
    task: Annotated[str | None, typer.Argument(help="A task of your own. It needs a model.")] = None,
    pattern: Annotated[
        str, typer.Option(help="react, plan_execute, tree_of_thoughts, reflexion or reasoning.")
    ] = "react",
    model: Annotated[
        str | None, typer.Option(envvar="PLANLOOM_MODEL", help="Such as anthropic:claude-sonnet-4-6.")
    ] = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Approve without asking.")] = False,
) -> None:
    """Watch a pattern work. The default is a refund that pauses for your approval."""
    from planloom.agents.agent import Agent
    from planloom.cli.asking import converse
    from planloom.demo import EXAMPLES
    from planloom.plumbing.data import choices

    if not (example := EXAMPLES.get(pattern.replace("-", "_"))):
        raise ConfigError(f"Unknown pattern {pattern!r}. {choices(pattern, EXAMPLES)}")
    if task and not model:
        raise ConfigError(
            "The scripted stand-in knows only its own task. For yours, add --model provider:name."
        )

    with tempfile.TemporaryDirectory(prefix="planloom-", ignore_cleanup_errors=True) as folder:
        setting = (model, f"sqlite:///{folder}/threads.db", Path(folder))
        agent = example.agent(*setting, checked=not task)
        stand_in = "none, so a scripted stand-in plays it. All else is real. Set PLANLOOM_MODEL to use one."
        say("model", model or stand_in, "dim")
        say("task", task or example.task, "bold")

        def resumed() -> Agent:
            say("resuming", "with a new agent, from the thread that was saved in SQLite", "dim")
            return example.agent(*setting, checked=not task)

        converse(agent, task or example.task, THREAD, by="demo", approve_all=yes, resumed=resumed)

"""`planloom run`, `chat` and `graph`."""

import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated, Any

import typer

from planloom.cli.common import By, Db, Target, load_agent, who
from planloom.cli.terminal import complain, say
from planloom.errors import ConfigError, InputError, ModelCallError
from planloom.plumbing.data import escape_controls

if TYPE_CHECKING:
    from planloom.agents.agent import Agent

OnThread = Annotated[
    str | None, typer.Option("--thread", help="The thread to add to. By default, a new one.")
]
UNSUCCESSFUL = 3  # the exit status of a run that ended in any way but `completed`


def run(target: Target, task: str, thread: OnThread = None, db: Db = None, by: By = None) -> None:
    """Run a task, showing its progress and asking for decisions."""
    from planloom.cli.asking import converse

    with _saved(loaded := load_agent(target, db), thread) as (agent, thread_id):
        status = converse(agent, task, thread_id, by=who(by))
    if status == "waiting" and not loaded.agent_config.db:
        raise ConfigError("The run is waiting, and is not kept. To go on with it later, run it with --db.")
    exit_by(status)


def chat(target: Target, thread: OnThread = None, db: Db = None, by: By = None) -> None:
    """Talk to an agent on one thread. Ctrl-D ends it."""
    from planloom.cli.asking import converse

    with _saved(load_agent(target, db), thread) as (agent, thread_id):
        while True:
            try:
                said = typer.prompt("you".rjust(9), prompt_suffix=" ")
                if converse(agent, said, thread_id, by=who(by)) == "waiting":
                    return None
            except (InputError, ModelCallError) as error:
                complain(str(error))
            except typer.Abort:
                return print()


def graph(target: Target, db: Db = None) -> None:
    """Print an agent's graph as Mermaid."""
    print(escape_controls(load_agent(target, db).get_graph().draw_mermaid()))


def exit_by(status: str) -> None:
    raise typer.Exit(0 if status in ("completed", "waiting") else UNSUCCESSFUL)


@contextmanager
def _saved(agent: "Agent[Any]", thread: str | None) -> Iterator[tuple["Agent[Any]", str]]:
    """An agent with no database gets one for as long as the command runs, so that it can pause."""
    from planloom.agents.copies import with_database

    thread_id = thread or str(uuid.uuid4())
    say("thread", thread_id if agent.agent_config.db else "not kept, as there is no --db", "dim")
    with tempfile.TemporaryDirectory(prefix="planloom-", ignore_cleanup_errors=True) as folder:
        yield (
            agent if agent.agent_config.db else with_database(agent, f"sqlite:///{folder}/threads.db"),
            thread_id,
        )

"""Options that commands share, and finding what they name."""

import getpass
import importlib
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from planloom.errors import ConfigError

if TYPE_CHECKING:
    from planloom.agents.agent import Agent
    from planloom.storage.postgres.database import Postgres
    from planloom.storage.sqlite.database import Sqlite

Db = Annotated[
    str | None, typer.Option("--db", envvar="PLANLOOM_DB", help="postgresql://... or sqlite:///...")
]
By = Annotated[
    str | None, typer.Option("--by", help="Who decides, for the audit trail. By default, your login.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Limit = Annotated[int, typer.Option(min=1, help="The most to list.")]
Target = Annotated[
    str, typer.Argument(metavar="MODULE:AGENT", help="Such as app:agent, or a function that returns it.")
]
Thread = Annotated[str, typer.Argument(metavar="THREAD")]


def required(db: str | None) -> str:
    if not db:
        raise ConfigError("Name the database with --db, or set PLANLOOM_DB.")
    if db.startswith("sqlite:///") and not Path(db.removeprefix("sqlite:///")).expanduser().exists():
        print(f"Note: {db} did not exist, so it starts empty.", file=sys.stderr)
    return db


def database(db: str | None) -> "Postgres | Sqlite":
    from planloom.storage.connect import connect

    return connect(required(db))


def who(by: str | None) -> str:
    return by or getpass.getuser()


def load_agent(target: str, db: str | None) -> "Agent[Any]":
    """The agent that "module:name" or "path/to/file.py:name" names, on `db` in place of its own if given."""
    from planloom.agents.agent import Agent
    from planloom.agents.copies import with_database

    agent, found = load_name(target)
    if callable(agent) and not isinstance(agent, Agent):
        agent = agent()
    if not isinstance(agent, Agent):
        agents = ", ".join(key for key, value in found.items() if isinstance(value, Agent)) or "none"
        raise ConfigError(f"{target} is not a Planloom agent. The agents there: {agents}.")
    return with_database(agent, db) if db else agent


def load_name(target: str) -> tuple[Any, dict[str, Any]]:
    """What "module:name" names, or None, and all that its module holds."""
    source, _, name = target.rpartition(":")
    if not (source and name):
        raise ConfigError(f"Name the agent as module:agent, as in app:agent; got {target!r}.")
    folder, module = (Path(source).parent, Path(source).stem) if source.endswith(".py") else (Path(), source)
    sys.path.insert(0, str(folder.absolute()))
    try:
        found = vars(importlib.import_module(module))
    except ModuleNotFoundError as error:
        raise ConfigError(f"Cannot import {source}: {error}. Run this from your project's folder.") from None
    return found.get(name), found

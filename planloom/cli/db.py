"""`planloom db`."""

import re
from datetime import timedelta
from typing import Annotated

import typer

import planloom
from planloom.cli.common import Db, database, required
from planloom.cli.terminal import say
from planloom.errors import ConfigError

app = typer.Typer(help="Look after the database.")
_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}


@app.command()
def migrate(db: Db = None) -> None:
    """Make or update the tables now, rather than on first use."""
    from planloom.storage.migrations import applied

    opened = database(db)
    say("migrated", f"{opened.label} is at migration {applied(opened.query)}", "green")


@app.command()
def prune(older_than: Annotated[str, typer.Option(help="Such as 30d or 12h.")], db: Db = None) -> None:
    """Delete finished threads. The ledger and the audit trail stay."""
    if not (age := re.fullmatch(r"(\d{1,6})([smhd])", older_than)):
        raise ConfigError(f"--older-than takes a number and s, m, h or d, as in 30d; got {older_than!r}.")
    deleted = planloom.Threads(required(db)).prune(older_than=timedelta(**{_UNITS[age[2]]: int(age[1])}))
    say("pruned", f"{len(deleted)} thread(s)", "green")

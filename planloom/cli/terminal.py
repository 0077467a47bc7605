"""Printing. Whatever a model, a tool or a user wrote stays text: no markup, and no escape sequences."""

import json
import logging
from collections.abc import Iterable, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from planloom.plumbing.data import escape_controls

CONSOLE = Console(soft_wrap=True)


def say(label: str, text: str = "", style: str = "cyan") -> None:
    # Indenting later lines keeps the text from posing as a line of ours.
    body = escape_controls(text).replace("\n", "\n" + " " * 10)
    CONSOLE.print(Text.assemble((f"{label:>9} ", style), body))


def complain(message: str) -> None:
    Console(stderr=True, soft_wrap=True).print(
        Text.assemble(("Error: ", "bold red"), escape_controls(message))
    )


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str]], whole: str) -> None:
    """The column called `whole` holds ids, which must stay in one piece to be copied."""
    table = Table(box=None, pad_edge=False)
    for heading in headings:
        table.add_column(heading, overflow="fold", no_wrap=heading == whole)
    for row in rows:
        table.add_row(*(Text(escape_controls(cell)) for cell in row))
    console = Console()
    (console if console.is_terminal else Console(width=100_000)).print(table)


def print_json(value: Any) -> None:
    from pydantic_core import to_jsonable_python

    print(json.dumps(to_jsonable_python(value), indent=2))


class _InertFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_controls(super().format(record))


def log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_InertFormatter("%(asctime)s %(levelname)s %(message)s"))
    logging.basicConfig(handlers=[handler])

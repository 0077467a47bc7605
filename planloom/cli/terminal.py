"""Printing. Whatever a model, a tool or a user wrote stays text: no markup, and no escape sequences."""

import re

from rich.console import Console
from rich.text import Text

# Control characters, and those that reorder the text around them.
_ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def inert(text: str) -> str:
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)


def say(label: str, text: str = "", style: str = "cyan") -> None:
    # Indenting later lines keeps the text from posing as a line of ours.
    body = inert(text).replace("\n", "\n" + " " * 10)
    Console(soft_wrap=True).print(Text.assemble((f"{label:>9} ", style), body))


def complain(message: str) -> None:
    Console(stderr=True, soft_wrap=True).print(Text.assemble(("Error: ", "bold red"), inert(message)))

"""Tools whose work the runtime does itself."""

import dataclasses

from planloom.errors import ConfigError
from planloom.tools.declare import tool


def _ask_user(question: str) -> str:
    """Ask the user a question and wait for the answer. Use it only for what you cannot find out yourself."""
    raise ConfigError("ask_user pauses a run, so only an agent can call it. Put it in the agent's tools.")


def _read_result(result_id: str, offset: int = 0, search: str = "") -> str:
    """Read more of a result that was too long to show.

    Gives the page that starts at character `offset`, or with `search` the places from there on where that
    exact text occurs.
    """
    raise ConfigError("read_result reads a run's stored results, so only an agent can call it.")


ask_user = dataclasses.replace(tool(_ask_user, name="ask_user", effect="read"), run=None)
read_result = dataclasses.replace(tool(_read_result, name="read_result", effect="read"), run=None)

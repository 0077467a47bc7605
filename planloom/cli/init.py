"""`planloom init`."""

from importlib.resources import files
from pathlib import Path
from typing import Annotated

import typer

from planloom.cli.common import Db
from planloom.cli.terminal import say
from planloom.errors import ConfigError

_FILES = ("agent.py", "test_agent.py", "langgraph.json")


def init(folder: Annotated[Path, typer.Argument(help="Where to write it.")] = Path(), db: Db = None) -> None:
    """Write a small working project."""
    if taken := [name for name in _FILES if (folder / name).exists()]:
        raise ConfigError(
            f"{folder} already has {', '.join(taken)}, so nothing was written. Name another folder."
        )
    folder.mkdir(parents=True, exist_ok=True)
    for name in _FILES:
        (folder / name).write_bytes((files("planloom.cli") / "starter" / f"{name}.txt").read_bytes())
        say("wrote", str(folder / name), "green")
    # A URL may hold a password, so it is never written into the project.
    steps = [
        *([] if folder == Path() else [f"cd {folder}"]),
        f"export PLANLOOM_DB={'...' if db else 'sqlite:///agent.db'}",
        'planloom run agent:agent "Refund order 1042"',
        'pip install pytest "langgraph-cli[inmem]"  # for the next two',
        "pytest",
        "langgraph dev",
    ]
    say("next", "\n".join(steps))

"""The `planloom` command. Commands import what they need when they run, so that `--help` is quick."""

import typer

from planloom.cli.demo import demo
from planloom.cli.terminal import complain
from planloom.errors import PlanloomError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command()(demo)


@app.callback()
def planloom() -> None:
    """Planning agents on LangGraph."""


def main() -> None:
    try:
        app()
    except PlanloomError as error:
        complain(str(error))
        raise SystemExit(1) from None

"""`planloom approvers`."""

import typer

from planloom.cli.common import AsJson, Db, required
from planloom.cli.terminal import print_json, print_table, say

app = typer.Typer(help="Say who may sign in to the web inbox.")


@app.command()
def add(name: str, db: Db = None) -> None:
    """Print a new sign-in token for this person. It is shown once, and replaces any that they had."""
    from planloom.storage import approvers, connect

    print(approvers.add(connect.connect(required(db)), name))


@app.command("list")
def list_approvers(as_json: AsJson = False, db: Db = None) -> None:
    """List who has a token."""
    from planloom.storage import approvers, connect

    names = approvers.names(connect.connect(required(db)))
    if as_json:
        return print_json([{"name": name} for name in names])
    return print_table(["name"], ([name] for name in names), whole="name")


@app.command()
def revoke(name: str, db: Db = None) -> None:
    """Sign this person out everywhere, for good."""
    from planloom.storage import approvers, connect

    approvers.revoke(connect.connect(required(db)), name)
    say("revoked", name, "green")

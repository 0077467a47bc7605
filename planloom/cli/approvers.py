"""`planloom approvers`."""

import json
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from planloom.cli.common import AsJson, Db, database
from planloom.cli.terminal import print_json, print_table, say
from planloom.errors import ConfigError

if TYPE_CHECKING:
    from pydantic import JsonValue

app = typer.Typer(help="Say who may sign in to the web inbox.")


@app.command()
def add(
    name: str,
    tenant: Annotated[
        str | None, typer.Option(help="Limit them to this tenant's threads. JSON, or plain text.")
    ] = None,
    db: Db = None,
) -> None:
    """Print a new sign-in token for this person. It is shown once, and replaces any that they had."""
    from planloom.storage import approvers, owners

    limit = owners.EVERYONE if tenant is None else _read_tenant(tenant)
    print(approvers.add(opened := database(db), name, limit))
    if (kept := approvers.named(opened, name.strip()).tenant) is not None:
        print(f"It reaches only the threads of tenant={kept!r}.", file=sys.stderr)


@app.command("list")
def list_approvers(as_json: AsJson = False, db: Db = None) -> None:
    """List who has a token."""
    from planloom.storage import approvers

    listed = approvers.listed(database(db))
    if as_json:
        return print_json([{"name": a.name} if a.tenant is None else a for a in listed])
    rows = ([a.name, "" if a.tenant is None else json.dumps(a.tenant, ensure_ascii=False)] for a in listed)
    return print_table(["name", "tenant"], rows, whole="name")


@app.command()
def revoke(name: str, db: Db = None) -> None:
    """Sign this person out everywhere, for good."""
    from planloom.storage import approvers

    approvers.revoke(database(db), name)
    say("revoked", name, "green")


def _read_tenant(typed: str) -> "JsonValue":
    """`42` is a number and `"42"` is text, since to a thread they are two owners."""
    from pydantic_core import from_json

    if not typed.strip():  # as from a shell variable that is not set
        raise ConfigError("--tenant is empty. Give a tenant's id, or leave it out to reach every tenant.")
    try:
        tenant: JsonValue = from_json(typed.encode(errors="replace"), allow_inf_nan=False)
    except ValueError:
        return typed
    return typed if isinstance(tenant, float) else tenant  # an id such as 12e45

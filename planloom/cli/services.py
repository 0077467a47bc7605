"""`planloom serve` and `planloom worker`."""

import asyncio
from contextlib import nullcontext
from typing import Annotated

import typer

from planloom.cli.common import Db, database, load_agent
from planloom.cli.terminal import say
from planloom.plumbing.extras import needing

_AGENTS = "MODULE:AGENT..."


def serve(
    targets: Annotated[
        list[str] | None, typer.Argument(metavar=_AGENTS, help="Agents to run and resume here.")
    ] = None,
    host: Annotated[str, typer.Option(help="The address to listen on.")] = "127.0.0.1",
    port: int = 8400,
    allow_host: Annotated[list[str] | None, typer.Option(help="A host name that browsers will use.")] = None,
    proxy_header: Annotated[
        str | None, typer.Option(help="Take the approver's name from this header, set by a proxy you trust.")
    ] = None,
    db: Db = None,
) -> None:
    """Serve the web inbox."""
    from planloom.storage import approvers
    from planloom.workers.advance import Crew
    from planloom.workers.dispatch import working

    web, uvicorn = needing("web", "planloom.web.app"), needing("web", "uvicorn")
    crew = Crew([load_agent(target, db) for target in targets]) if targets else None
    served = crew.db if crew else database(db)
    if not (approvers.listed(served) or proxy_header):
        say(
            "sign-in",
            f"Nobody can yet. Make a token: planloom approvers add NAME --db {served.label}",
            "yellow",
        )
    app = web.build(
        served, allow_host or (), proxy_header, lambda app: working(crew) if crew else nullcontext()
    )
    say("inbox", f"http://{host}:{port}", "green")
    try:
        uvicorn.run(app, host=host, port=port, log_level="warning", server_header=False)
    except SystemExit as stop:  # uvicorn has said why, and its own status means something else here
        raise typer.Exit(1 if stop.code else 0) from None


def worker(
    targets: Annotated[list[str], typer.Argument(metavar=_AGENTS)],
    concurrency: Annotated[int, typer.Option(min=1, help="Threads to work on at once.")] = 8,
    db: Db = None,
) -> None:
    """Run submitted tasks, and resume decided ones. SIGTERM lets those under way finish."""
    from planloom.workers.advance import Crew
    from planloom.workers.process import work

    crew = Crew([load_agent(target, db) for target in targets])
    say("worker", f"{', '.join(crew.agents)} on {crew.db.label}", "green")
    asyncio.run(work(crew, concurrency))

"""An agent for workers to load, on a real provider's client. Its write waits while $DEPOT/hold exists."""

import os
from pathlib import Path

from planloom import create_agent, tool
from tests.providers.anthropic import Anthropic
from tests.support.system import wait_for


def recall(args, result):
    (Path(os.environ["DEPOT"]) / args["parcel"]).unlink()


@tool(undo=recall)
def ship(parcel: str):
    """Send a parcel."""
    depot = Path(os.environ["DEPOT"])
    wait_for(lambda: not (depot / "hold").exists())
    (depot / parcel).touch()
    return f"{parcel} is on its way"


def agent(db=None):
    return create_agent(Anthropic.connect(os.environ["PROVIDER_URL"]), [ship], name="shipper", db=db)

"""An agent for workers to load. Each thread pays into a file of its own under $BANK."""

import os
import time
from pathlib import Path

from planloom import ToolContext, react, tool
from planloom.storage.postgres import database
from tests.support.agents import one_call_model
from tests.support.bank import Bank
from tests.support.system import wait_for


@tool(approval=True)
def pay(context: ToolContext):
    folder = Path(os.environ["BANK"])
    result = Bank(folder / context.thread_id).pay(context.user)
    time.sleep(0.02)
    wait_for(lambda: not (folder / "hold").exists())
    return result


def agent(db=None):
    return react(one_call_model("pay"), [pay], name="payer", db=db)


def impatient_agent():
    """To this process a few seconds are a long outage: its statements' 30 seconds run out at once."""
    database.OUTAGE_SECONDS = 0.1
    return agent()

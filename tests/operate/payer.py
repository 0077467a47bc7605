"""An agent for workers to load. Each thread pays into a file of its own under $BANK."""

import asyncio
import os
import threading
import time
from pathlib import Path

from planloom import ToolContext, react, tool
from planloom.storage.postgres import database
from planloom.workers import advance, dispatch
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


def unpolled_agent():
    """This process polls once, as it starts. Long gaps between its sweeps are therefore no outage."""
    dispatch.POLL_SECONDS = advance.LEASE_SECONDS = 3600
    return agent()


def crowd(db=None):
    """No run ends until 40 are in sync code on the event loop's own threads."""
    everyone = threading.Barrier(40, timeout=30)

    @tool(effect="read")
    async def meet():
        await asyncio.to_thread(everyone.wait)
        Bank(Path(os.environ["BANK"]) / "met").pay("all")

    return react(one_call_model("meet"), [meet], name="crowd", db=db)

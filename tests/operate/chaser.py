"""Sends a mail, waits for a reply, and chases. Each mail is a line of the file that OUTBOX names."""

import os
import signal
from pathlib import Path

from langgraph.graph import START, MessagesState, StateGraph

from planloom import current_run, from_graph, tool

DAYS = 86400


@tool(effect="write")
def send_mail(body: str) -> str:
    """Send a mail."""
    with Path(os.environ["OUTBOX"]).open("a") as outbox:
        outbox.write(f"{body}\n")
    return "sent"


def chase(state):
    run = current_run()
    run.call_tool("send_mail", {"body": "hello"})
    try:
        reply = run.wait_for_signal("reply", timeout=3 * DAYS)
    except TimeoutError:
        reply = "no reply"
        run.call_tool("send_mail", {"body": "chasing"})
    if (fuse := Path(os.environ["OUTBOX"]).with_name("die")).exists():
        fuse.unlink()
        signal.raise_signal(signal.SIGKILL)
    return {"messages": [("ai", str(reply))]}


def agent(db=None):
    graph = StateGraph(MessagesState).add_node(chase).add_edge(START, "chase")
    return from_graph(graph, tools=[send_mail], name="chaser", db=db)


def let_time_pass(db, seconds):
    """Move all that the runs, waits and signals know of the clock into the past."""
    db.query("UPDATE planloom_waits SET created_at = created_at - ?, due_at = due_at - ?", seconds, seconds)
    db.query("UPDATE planloom_runs SET saved_at = saved_at - ?, seen_at = seen_at - ?", seconds, seconds)
    db.query("UPDATE planloom_signals SET created_at = created_at - ?", seconds)

"""The earlier turns of a thread, for patterns that read them rather than loop over them."""

from langchain_core.messages import AnyMessage, HumanMessage

from planloom.authoring import AgentState, PatternRun, Update
from planloom.nodes.loop.history import History, Window
from planloom.state.messages import conversation

ROOM = 0.4  # the share of the window that they may take; the pattern's own work needs the rest


async def condense(run: PatternRun, state: AgentState) -> Update:
    """The update that summarises older turns, if they have grown too long."""
    if not (size := run.window):
        return {}
    history = History()
    history.catch_up(conversation(state["messages"]))
    window = Window(run, history, "", state.get("summary"))
    return {"summary": window.summary} if window.tokens() > ROOM * size and await window.compact(size) else {}


def so_far(state: AgentState) -> list[AnyMessage]:
    """The conversation up to this run's task, with its summary in place of what that covers."""
    turns, summary = conversation(state["messages"]), state.get("summary")
    start = next((n for n, message in enumerate(turns) if summary and message.id == summary["until"]), 0)
    return [HumanMessage(summary["text"]), *turns[start:]] if summary and start else turns

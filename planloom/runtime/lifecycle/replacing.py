"""A new message on a thread whose last run has no outcome: whether it may replace that, and what is left."""

from collections.abc import Mapping
from itertools import takewhile

from langchain_core.messages import BaseMessage, ToolCall, ToolMessage

from planloom.errors import ThreadWaitingError
from planloom.plumbing.data import as_text
from planloom.runtime import guards
from planloom.runtime.actions.execute import PAUSED
from planloom.runtime.approvals import inbox
from planloom.runtime.calls.results import with_note
from planloom.runtime.config import AgentConfig
from planloom.runtime.lifecycle.saving import Saved
from planloom.state.messages import UNANSWERED, result_message
from planloom.storage import ledger, waits
from planloom.storage.leases import Lease


def require_nothing_open(lease: Lease, head: Saved, run_id: str, *, is_paused: bool) -> None:
    """A new message never drops a request or an action."""
    requests = inbox.current(lease.db, lease.thread_id, run_id)
    if pending := [f"{s.request.name} ({i})" for i, s in requests.items() if s.status == "pending"]:
        state = f"is waiting for a decision on {', '.join(pending)}. Decide and resume"
    elif head.interrupts and (asleep := waits.still_open(lease.db, lease.thread_id, run_id)):
        state = f"is waiting {asleep[0]}. Let that end and resume it"
    elif head.interrupts or is_paused:
        state = "is paused. Resume it"
    elif any("raised" not in (entry.result or ()) for entry in _last_actions(lease, head, run_id)):
        state = "stopped in the middle of an action. Resume it"
    else:
        return
    raise ThreadWaitingError(
        f"Thread {lease.thread_id!r} {state}, or cancel it, before you send a new message."
    )


def without_placeholders(given: object) -> object:
    """Agent Chat UI makes up a success for each call that has no result, though the call may not have run."""
    if not (isinstance(given, Mapping) and isinstance(messages := given.get("messages"), list)):
        return given
    kept = [message for message in messages if not _is_a_placeholder(message)]
    return given if len(kept) == len(messages) else {**given, "messages": kept}


def _is_a_placeholder(message: object) -> bool:
    match message:
        case {"type": "tool", "id": str(message_id), "content": "Successfully handled tool call."}:
            return message_id.startswith("do-not-render-")
    return False


def missing_results(
    config: AgentConfig, lease: Lease, head: Saved, messages: list[BaseMessage]
) -> list[BaseMessage]:
    """A result for each call of the run's last turn, since a provider refuses a history that lacks one."""
    results = list(takewhile(lambda message: isinstance(message, ToolMessage), reversed(messages)))
    calls = getattr(messages[-len(results) - 1], "tool_calls", ()) if len(messages) > len(results) else ()
    given = {getattr(result, "tool_call_id", None): result for result in results}
    actions = _last_actions(lease, head, head.run["id"]) if head.run else []
    recorded = {call["id"]: _from_the_ledger(config, call, actions) for call in calls}
    if config.graph.is_pattern and not any(recorded.values()):
        return []  # it closes such calls itself, in its prompts
    return [
        given.get(call["id"]) or recorded[call["id"]] or result_message(UNANSWERED, call["name"], call["id"])
        for call in calls
    ]


def _last_actions(lease: Lease, head: Saved, run_id: str) -> list[ledger.Entry]:
    entries = ledger.of_run(lease.db, lease.thread_id, run_id)
    return [entry for entry in entries if entry.checkpoint_id == head.id and not entry.undoes]


def _from_the_ledger(config: AgentConfig, call: ToolCall, actions: list[ledger.Entry]) -> ToolMessage | None:
    """The result of a write that finished when there was no run left to save it."""
    if not (tool := config.toolbox.get(call["name"])):
        return None
    for entry in actions:
        is_this = (
            entry.args == call["args"] if entry.tool_call_id is None else entry.tool_call_id == call["id"]
        )
        if is_this and (entry.agent, entry.name) == (config.name, tool.name):
            break
    else:
        return None
    if not entry.result or entry.result == PAUSED:
        return None
    result = entry.result.copy()
    if "aside" in result:
        result["note"] = "This is only the start of the result."
    if entry.args != call["args"]:
        result = with_note(result, f"It ran as {tool.name}({as_text(entry.args)}).")
    message = result_message(result, call["name"], call["id"] or "", f"recorded-{entry.id}")
    guards.stamp(message, guards.exposure_from(tool))
    return message

"""Making a reply fit to join the history: ids of its own, and calls that can each be answered."""

import re
import uuid

from langchain_core.messages import AIMessage
from langchain_core.messages.tool import tool_call

from planloom.models.replies import was_cut_off
from planloom.nodes.loop.history import History
from planloom.plumbing.data import shorten
from planloom.state.limits import CALLS_PER_TURN

FAULTS = "planloom_faults"  # in a reply's metadata: for each call whose arguments were unreadable, why
_ID_IN_BLOCK = {"tool_use": "id", "tool_call": "id", "function_call": "call_id"}


def why_unusable(reply: AIMessage) -> str | None:
    """What to tell the model, if nothing in this reply may be acted on."""
    calls = len(reply.tool_calls) + len(reply.invalid_tool_calls)
    if was_cut_off(reply):
        return "Your reply was cut off by the token limit, and none of its calls ran. Send it again, shorter."
    if calls > CALLS_PER_TURN:
        return f"You made {calls} calls, and the limit is {CALLS_PER_TURN} a turn. None ran. Send fewer."
    if not (calls or reply.text.strip()):
        return "Your reply was empty. Call a tool, or give your answer."
    return None


def admit(reply: AIMessage, history: History) -> AIMessage:
    """Change the reply in place; it is already our own copy."""
    if not reply.id or reply.id in history.positions:
        reply.id = str(uuid.uuid4())
    faults, taken = {}, set()
    unreadable = [
        tool_call(name=bad["name"] or "unnamed", args={}, id=bad["id"]) for bad in reply.invalid_tool_calls
    ]
    raw_args = [None] * len(reply.tool_calls) + [bad["args"] or "" for bad in reply.invalid_tool_calls]
    reply.tool_calls, reply.invalid_tool_calls = [*reply.tool_calls, *unreadable], []
    blocks = [b for b in reply.content if isinstance(b, dict) and b.get("type") in _ID_IN_BLOCK]
    for call, raw in zip(reply.tool_calls, raw_args, strict=True):
        given = call["id"]
        if not given or given in taken or given in history.call_ids:
            call["id"] = f"call_{uuid.uuid4().hex[:24]}"
        taken.add(call["id"])
        if block := next((b for b in blocks if b.get(_ID_IN_BLOCK[b["type"]]) == given), None):
            block[_ID_IN_BLOCK[block["type"]]] = call["id"]
            blocks = [other for other in blocks if other is not block]
        if raw is not None:
            faults[call["id"]] = f"The arguments are not a JSON object: {shorten(raw, 200)}"
        if not re.fullmatch(r"[\w.-]+", call["name"]):  # a provider would refuse the history for it
            call["name"] = re.sub(r"[^\w.-]", "_", call["name"])[:64] or "unnamed"
    if faults:
        reply.response_metadata = reply.response_metadata | {FAULTS: faults}
    return reply

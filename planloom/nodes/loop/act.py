"""Run the calls of one turn: reads in parallel, writes in the order in which the model made them."""

from itertools import count

from langchain_core.messages import AIMessage
from langgraph.types import Send

from planloom.harness.board import PAUSED, Board
from planloom.harness.meter import Halt
from planloom.harness.scope import Scope
from planloom.harness.tool_calls import WaitTurn, call_tool
from planloom.nodes.loop.intake import FAULTS
from planloom.plumbing import pregel
from planloom.plumbing.data import digest, shorten
from planloom.state.actions import Action, Result, failure
from planloom.state.agent import Update
from planloom.state.loop import TurnCall
from planloom.state.messages import result_message
from planloom.tools.toolbox import Toolbox


def fan_out(toolbox: Toolbox, reply: AIMessage) -> list[Send]:
    writes = [toolbox.may_write(toolbox.get(call["name"])) for call in reply.tool_calls]
    ordered, turn = sum(writes) > 1, digest(reply.id)
    reason, ranks, sends = shorten(reply.text, 1000), count(), []
    for index, call in enumerate(reply.tool_calls):
        action: Action = {
            "id": digest(turn, index, call["name"], call["args"]),
            "name": call["name"],
            "args": call["args"],
            "tool_call_id": call["id"] or "",
            "reason": reason,
        }
        payload: TurnCall = {"action": action, "width": len(writes)}
        if ordered and writes[index]:
            payload["place"] = [turn, next(ranks)]
        if fault := reply.response_metadata.get(FAULTS, {}).get(call["id"]):
            payload["fault"] = fault
        sends.append(Send("act", payload))
    return sends


async def act(scope: Scope, call: TurnCall) -> Update:
    action, scope.turn_width = call["action"], call["width"]
    if "place" not in call:
        return _update(await _result(scope, call, action["id"]), action, action["id"])
    turn, rank = call["place"]
    board = await Board.open(scope, "messages", lambda written: {message.id: True for message in written})

    async def wait_turn(decided: bool) -> None:
        # A write that a person has decided on goes ahead of an earlier one that nobody has.
        for earlier in range(rank):
            if await board.wait(f"{turn}-{earlier}") is PAUSED and not decided:
                pregel.hold()

    with board.working_on(message_id := f"{turn}-{rank}"):
        result = await _result(scope, call, message_id, wait_turn)
    board.post(message_id, True)
    return _update(result, action, message_id)


async def _result(scope: Scope, call: TurnCall, message_id: str, wait_turn: WaitTurn | None = None) -> Result:
    if "fault" in call:
        return failure(
            "invalid_arguments", call["fault"], scope.harness.toolbox.usage(call["action"]["name"])
        )
    try:
        # Scoped, so that a copy of the thread shares no actions or requests with the original.
        action = call["action"] | {"id": scope.id_for(call["action"]["id"]), "shown_as": message_id}
        return await call_tool(scope, action, wait_turn)
    except Halt as halt:
        return failure(
            halt.status, f"The run stopped ({halt.reason}) before this call ended.", "It had no effect."
        )


def _update(result: Result, action: Action, message_id: str) -> Update:
    update: Update = {
        "messages": [result_message(result, action["name"], action["tool_call_id"], message_id)]
    }
    return update | {"stored_aside": True} if "aside" in result else update

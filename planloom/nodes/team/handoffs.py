"""One agent owns the conversation, until it hands it to another."""

import dataclasses
from typing import Any

from langchain_core.messages import ToolMessage

from planloom.harness.scope import Scope
from planloom.nodes.team.member import assign, conclude, describe
from planloom.state.agent import Update
from planloom.state.brief import bullets
from planloom.state.messages import conversation, with_addition
from planloom.state.team import HandoffState
from planloom.tools.declare import tool
from planloom.tools.tool import Tool
from planloom.tools.toolbox import Toolbox

_LOOPS = ("react", "reasoning", "supervisor")


def can_hand_off(agent: Any) -> bool:
    return agent.harness.pattern in _LOOPS


def with_transfer_tools(agent: Any, team: dict[str, Any]) -> Any:
    if not can_hand_off(agent):
        return agent
    transfers = [_transfer_to(other) for other in team.values() if other is not agent]
    toolbox = Toolbox([*agent.harness.toolbox, *transfers])
    return agent.copy({"harness": dataclasses.replace(agent.harness, toolbox=toolbox)})


async def own(scope: Scope, state: HandoffState, *, agent: Any, team: dict[str, Any], most: int) -> Update:
    notes = state["handoffs"]
    said = f"\n\nThis conversation was handed to you:\n{bullets(notes)}" if notes else ""
    report, update = await assign(
        scope, str(len(notes)), agent, with_addition(conversation(state["messages"]), said)
    )
    by_tool = {f"transfer_to_{name}": name for name in team}
    for message in report.messages if report.status == "completed" else ():
        called = (
            isinstance(message, ToolMessage)
            and message.status == "success"
            and agent.harness.toolbox.get(message.name)
        )
        if called and called.ends_loop:
            if len(notes) >= most:
                return update | scope.end(
                    "stalled", f"the agents passed the task on more than {most} times", None
                )
            target = by_tool[called.name]
            return update | {
                "owner": target,
                "handoffs": [*notes, f"{agent.name} to {target}: {message.text}"],
            }
    if not can_hand_off(agent) and not report.halt:  # it could never give the conversation back
        update["owner"] = next(iter(team))
    return update | await conclude(scope, report.status, report.reason, report.answer)


def _transfer_to(agent: Any) -> Tool[..., Any]:
    async def transfer(note: str = "") -> str:
        return note

    description = f"Hand the conversation to {describe(agent)}\nIn `note`, say what you have found and done."
    declared = tool(transfer, name=f"transfer_to_{agent.name}", description=description, effect="read")
    return dataclasses.replace(declared, ends_loop=True)

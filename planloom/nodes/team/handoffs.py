"""One agent owns the conversation, until it hands it to another."""

from collections.abc import Callable

from langchain_core.messages import ToolMessage

from planloom.authoring import Member, PatternRun, Update
from planloom.nodes.team.member import assign, conclude_with, describe
from planloom.state.brief import bullets
from planloom.state.messages import conversation, with_addition
from planloom.state.team import HandoffState

_LOOPS = ("react", "reasoning", "supervisor")


def can_hand_off(agent: Member) -> bool:
    return agent.pattern in _LOOPS


def with_transfer_tools(agent: Member, team: dict[str, Member]) -> Member:
    if not can_hand_off(agent):
        return agent
    return agent.with_handoffs(_transfer_to(other) for other in team.values() if other is not agent)


async def own(
    run: PatternRun, state: HandoffState, *, agent: Member, team: dict[str, Member], most: int
) -> Update:
    notes = state["handoffs"]
    said = f"\n\nThis conversation was handed to you:\n{bullets(notes)}" if notes else ""
    report, update = await assign(
        run, str(len(notes)), agent, with_addition(conversation(state["messages"]), said), speaks=True
    )
    by_tool = {f"transfer_to_{name}": name for name in team}
    for message in report.messages if report.status == "completed" else ():
        has_run = isinstance(message, ToolMessage) and message.status == "success"
        if has_run and (called := agent.toolbox.get(message.name or "")) and called.ends_loop:
            if len(notes) >= most:
                reason = f"the agents passed the task on more than {most} times"
                return update | run.end(None, status="stalled", reason=reason)
            target = by_tool[called.name]
            note = f"{agent.name} to {target}: {message.text}"
            return update | {"owner": target, "handoffs": [*notes, note]}
    if not can_hand_off(agent) and not report.halt:  # it could never give the conversation back
        update["owner"] = next(iter(team))
    return update | await conclude_with(run, agent, report)


def _transfer_to(agent: Member) -> Callable[..., object]:
    async def transfer(note: str = "") -> str:
        return note

    transfer.__name__ = f"transfer_to_{agent.name}"
    transfer.__doc__ = (
        f"Hand the conversation to {describe(agent)}\nIn `note`, say what you have found and done."
    )
    return transfer

"""Handing work to a child agent, inside this run's budget, ledger and thread."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage

from planloom.errors import BlockedError
from planloom.harness import taping
from planloom.harness.meter import Halt
from planloom.harness.scope import Errand, Scope
from planloom.plumbing import pregel
from planloom.plumbing.data import as_text, shorten
from planloom.state.agent import Status
from planloom.state.brief import Brief
from planloom.storage import ledger


@dataclass(frozen=True)
class Report:
    status: Status
    reason: str
    answer: Any
    ns: str
    messages: list[AnyMessage]
    actions: list[str]  # the writes of a child that did not complete, so that nobody repeats them
    halt: Halt | None  # set when the child stopped for its parent's limits, not for its own

    def summary(self) -> dict[str, Any]:
        told = {"status": self.status, "reason": self.reason, "answer": self.answer, "actions": self.actions}
        return {key: value for key, value in told.items() if value or key == "answer"}


async def delegate(
    scope: Scope,
    agent: Any,
    work: Brief | Sequence[AnyMessage],
    *,
    reserve: int = 1,
    escalated: bool = False,
    continues: str | None = None,
) -> Report:
    """Run a child on a brief, or on this agent's own task as a conversation, keeping `reserve` steps back."""
    session = scope.session
    messages = [HumanMessage(work.text())] if isinstance(work, Brief) else list(work)
    task = work.goal if isinstance(work, Brief) else scope.task
    errand = Errand(task=task, reserve=reserve, escalated=escalated or scope.escalated, continues=continues)
    try:
        state = await agent.ainvoke({"messages": messages}, {"configurable": {pregel.CALL: errand}})
    except BlockedError as blocked:
        return Report("incomplete", str(blocked), None, ns="never begun", messages=[], actions=[], halt=None)
    assert errand.scope
    outcome, ns = state["outcome"], errand.scope.ns
    status, reason = outcome["status"], outcome["reason"]
    if status == "budget":
        halted = bool(session.daily_ceiling_hit) or errand.scope.meter.is_bound_by_parent(reason)
    else:
        halted = status == "cancelled" and session.cancelled
    actions = (
        []
        if status == "completed"
        else await taping.fact(scope, "actions", lambda: _writes_within(scope, ns))
    )
    return Report(
        status=status,
        reason=reason,
        answer=outcome["answer"],
        ns=ns,
        messages=state["messages"][len(messages) :],
        actions=actions,
        halt=Halt(status, reason) if halted else None,
    )


async def _writes_within(scope: Scope, ns: str) -> list[str]:
    session = scope.session
    entries = await session.db.call(ledger.of_run, session.db, session.thread_id, session.run["id"], ns)
    return [shorten(f"{e.name}({as_text(e.args)})", 300) for e in entries if e.happened is not False]

"""The state of Reflexion."""

from typing import Any, NotRequired

from planloom.state.agent import AgentState
from planloom.state.evidence import Call, calls_behind
from planloom.state.structured import Answered
from planloom.state.verdict import Checked


class Trial(Answered):
    """What the actor just did."""

    ns: str
    trace: str
    calls: NotRequired[list[dict[str, Any]]]  # each a `Call`
    fault: NotRequired[str]  # why it fails without a check
    halted: NotRequired[bool]  # the run's budget cut it short


class ReflexionState(AgentState):
    trial: Trial | None
    attempts: list[Checked]
    lessons: list[str]
    reflected: int  # how many attempts have given their lesson
    standing_writes: list[str]  # from earlier attempts, and not undone


def calls_of(state: ReflexionState) -> list[Call]:
    """Those of the latest attempt."""
    return calls_behind(state["trial"] or {})

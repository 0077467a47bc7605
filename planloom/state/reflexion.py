"""The state of Reflexion."""

from typing import Any, NotRequired

from typing_extensions import TypedDict

from planloom.state.agent import AgentState
from planloom.state.verdict import Checked


class Trial(TypedDict):
    """What the actor just did."""

    answer: Any
    ns: str
    trace: str
    fault: NotRequired[str]  # why it fails without a check
    halted: NotRequired[bool]  # the run's budget cut it short


class ReflexionState(AgentState):
    trial: Trial | None
    attempts: list[Checked]
    lessons: list[str]
    reflected: int  # how many attempts have given their lesson
    standing_writes: list[str]  # from earlier attempts, and not undone

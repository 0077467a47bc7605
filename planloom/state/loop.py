"""The state of a think-and-act loop."""

import operator
from typing import Annotated, Any, NotRequired

from typing_extensions import TypedDict

from planloom.state.agent import AgentState
from planloom.state.messages import Action
from planloom.state.verdict import Checked


class LoopState(AgentState):
    checks: list[Checked]
    stored_aside: Annotated[bool, operator.or_]


class TurnCall(TypedDict):
    """The payload that sends one of a turn's calls to `act`."""

    action: Action
    width: int  # the number of calls in its turn
    place: NotRequired[list[Any]]  # among several writes: the turn's id, and how many come before this one
    fault: NotRequired[str]  # why the model's arguments could not be read

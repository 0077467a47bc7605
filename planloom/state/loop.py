"""The state of a think-and-act loop."""

import operator
from typing import Annotated, Any, NotRequired

from typing_extensions import TypedDict

from planloom.state.actions import Action
from planloom.state.agent import AgentState
from planloom.state.verdict import Checked


class Summary(TypedDict):
    """What the model reads in place of the messages before the one with id `until`."""

    text: str
    until: str


class LoopState(AgentState):
    turn: str  # new with each reply, so that its calls get ids of their own
    checks: list[Checked]
    summary: Summary | None
    stored_aside: Annotated[bool, operator.or_]


class TurnCall(TypedDict):
    """The payload that sends one of a turn's calls to `act`."""

    action: Action
    place: NotRequired[list[Any]]  # among several writes: the turn's id, and how many come before this one
    fault: NotRequired[str]  # why the model's arguments could not be read

"""The state of a team."""

from typing import Annotated, Any, NotRequired

from planloom.state.agent import AgentState, Status, deltas, merge_entries
from planloom.state.evidence import Call, calls_behind
from planloom.state.structured import Answered


class Contribution(Answered):
    """What one member gave back, for one piece of work."""

    agent: str
    status: Status
    reason: str
    resume_from: str | None  # set if the team's own limits cut it short
    calls: NotRequired[list[dict[str, Any]]]  # kept only where the team judges by them


class TeamState(AgentState):
    contributions: Annotated[dict[str, Contribution], deltas(merge_entries)]


class RouteState(TeamState):
    choice: str


class PipelineState(TeamState):
    stage: int
    tries: int
    feedback: str


class HandoffState(TeamState):
    owner: str  # kept from one run to the next
    handoffs: list[str]


class MapState(TeamState):
    items: Annotated[dict[str, Any], deltas(merge_entries)]


class AgreementState(TeamState):
    wanted: int  # the attempts asked for so far
    disagreement: str  # once set, `otherwise` answers


class DebateState(TeamState):
    round: int


def calls_of(state: TeamState) -> list[Call]:
    return [call for given in state["contributions"].values() for call in calls_behind(given)]


def owed(state: TeamState, keys: list[str]) -> list[str]:
    """The pieces of work that have no final contribution yet."""
    given = state["contributions"]
    return [key for key in keys if key not in given or given[key]["resume_from"]]

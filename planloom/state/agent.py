"""The state that every pattern shares."""

import operator
import sys
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeAlias

from langchain_core.messages import AnyMessage
from langgraph.channels.delta import DeltaChannel
from pydantic import BaseModel
from typing_extensions import TypedDict

from planloom.plumbing.pregel import merge_messages
from planloom.state.exposure import Exposure

# The version of what is stored. Node and channel names are part of it.
FORMAT = 1

Status: TypeAlias = Literal["completed", "incomplete", "budget", "stalled", "cancelled"]
Update: TypeAlias = dict[str, Any]


def merge_entries(entries: dict[Any, Any], writes: Sequence[dict[Any, Any]]) -> dict[Any, Any]:
    merged = dict(entries)
    for write in writes:
        merged.update(write)
    return merged


def deltas(reducer: Any) -> DeltaChannel[Any]:
    """A channel that stores each write once. Snapshots would store the whole value again and again."""
    return DeltaChannel(reducer, snapshot_frequency=sys.maxsize)


class RunInfo(TypedDict):
    """What a run needs in order to go on in another process."""

    id: str
    task: str
    user: Any
    tenant: Any
    context: Any
    replaces: list[str]  # failed runs that a new message cut short just before this one
    forked_from: list[str]  # threads whose writes this one must not repeat unasked
    has_old_review: bool  # a fork that has played the review of a plan, which then clears none of its writes
    first_step: int  # LangGraph's number for it
    format: int
    shape: str


class Outcome(TypedDict):
    status: Status
    reason: str
    answer: Any
    usage: dict[str, Any]


class Summary(TypedDict):
    """What the model reads in place of the messages before the one with id `until`."""

    text: str
    until: str


class AgentInput(BaseModel):
    messages: list[AnyMessage]


class AgentState(TypedDict):
    messages: Annotated[list[AnyMessage], deltas(merge_messages)]
    run: RunInfo
    outcome: Outcome | None
    summary: Summary | None
    exposure: Annotated[Exposure, operator.or_]

"""The state that every pattern shares, and the limits on its size. docs/budgets.md lists those."""

import operator
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, TypeAlias

from langchain_core.messages import AnyMessage
from langgraph.channels.delta import DeltaChannel
from pydantic import BaseModel
from typing_extensions import TypedDict

from planloom.plumbing.pregel import merge_messages
from planloom.state.structured import Answered

THREAD_ID_CHARACTERS = 255
INPUT_CHARACTERS = 4_000_000
CONTEXT_CHARACTERS = 100_000
CALLS_PER_TURN = 1_000
PLAN_STEPS = 200
MAP_ITEMS = 10_000


# The version of what is stored. Node and channel names are part of it.
FORMAT = 1

Status: TypeAlias = Literal["completed", "incomplete", "budget", "stalled", "cancelled"]
Update: TypeAlias = dict[str, Any]
Hook: TypeAlias = Callable[..., Any]
# For the Rule of Two: "untrusted" and "private", each with the tool that brought it in.
Exposure: TypeAlias = dict[str, str]


class Channels(NamedTuple):
    """Where in a graph's state the runtime keeps its own data."""

    run: str
    outcome: str
    exposure: str


PATTERN_CHANNELS = Channels("run", "outcome", "exposure")
RESERVED_CHANNELS = Channels("__planloom_run__", "__planloom_outcome__", "__planloom_exposure__")


def merge_entries(entries: dict[Any, Any], writes: Sequence[dict[Any, Any]]) -> dict[Any, Any]:
    merged = dict(entries)
    for write in writes:
        merged.update(write)
    return merged


def deltas(reducer: Any) -> DeltaChannel[Any]:
    """A channel that stores each write once. Snapshots would store the whole value again and again.

    LangGraph still takes one every 5,000 supersteps, whatever a channel asks for.
    """
    return DeltaChannel(reducer, snapshot_frequency=sys.maxsize)


def concatenate(items: list[Any], writes: Sequence[list[Any]]) -> list[Any]:
    return [
        *items,
        *(item for write in writes for item in operator.add([], write)),
    ]  # which takes only a list


def delta_channel(name: str, kind: str) -> DeltaChannel[Any]:
    """In place of a user's channel whose reducer is `add_messages` ("messages") or `operator.add` ("add")."""
    channel = deltas(merge_messages if kind == "messages" else concatenate)
    channel.key = name
    return channel


class Ownership(TypedDict):
    """Who started a thread, as JSON, and which of the two it is private to."""

    tenant: str
    user_id: str
    private_to: str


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
    called_at: NotRequired[str]  # the task that called it, for a subgraph that keeps one state across calls
    has_placeholders: NotRequired[bool]  # it, or an earlier run of its thread, had reversible redaction
    needs_context: NotRequired[bool]  # its context could not be saved
    left_over: NotRequired[list[str]]  # the ids of steers to an earlier run, which came with its input
    owner: NotRequired[Ownership]  # the thread's, where there is no database to keep it


class Outcome(Answered):
    status: Status
    reason: str
    usage: dict[str, Any]


class Summary(TypedDict):
    """What the model reads in place of the messages before the one with id `until`."""

    text: str
    until: str


class AgentInput(BaseModel):
    messages: list[AnyMessage]


class _OpenProperties(dict[str, Any]):
    """LangGraph's server drops each key of a context that is not `in` these, and a pattern takes any."""

    def __contains__(self, key: object) -> bool:
        return True


def context_jsonschema() -> dict[str, Any]:
    """A pattern's, for LangGraph's server, which copies an assistant's context to `configurable`."""
    properties = _OpenProperties(
        user={"title": "User", "type": "string", "description": "Who is asking."},
        tenant={"title": "Tenant", "type": "string", "description": "The customer whose thread it is."},
        context={"title": "Context", "type": "object", "description": "Data for the agent's tools."},
    )
    return {"title": "Context", "type": "object", "properties": properties, "additionalProperties": True}


def named_by_assistant(context: object, *, is_pattern: bool) -> dict[str, object]:
    """For `configurable`, where the server lets the thread's earlier values beat an assistant's context."""
    keys = ("user", "tenant", "context") if is_pattern else ("user", "tenant")
    named = {key: context[key] for key in keys if key in context} if isinstance(context, dict) else {}
    names_someone = is_pattern and ("user" in named or "tenant" in named)
    return {"user": None, "tenant": None} | named if names_someone else named


class AgentState(TypedDict):
    messages: Annotated[list[AnyMessage], deltas(merge_messages)]
    run: RunInfo
    outcome: Outcome | None
    summary: Summary | None
    exposure: Annotated[Exposure, operator.or_]

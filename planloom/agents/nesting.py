"""What an agent that is a node may write in its parent's state, whose keys may be named like its own."""

import functools
from contextlib import suppress
from enum import Enum
from types import NoneType, UnionType
from typing import TYPE_CHECKING, Any, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import TypeAdapter, ValidationError

from planloom.plumbing import pregel
from planloom.state.agent import AgentState

if TYPE_CHECKING:
    from planloom.agents.agent import Agent

# The public keys of the patterns' states, besides `messages`.
_RESULTS = frozenset({"outcome", "plan", "results", "tree", "best_path", "attempts", "lessons"})


def parents_own_keys(agent: "Agent[Any]", conf: dict[str, Any]) -> set[str]:
    """All but `messages`, its middleware's, and results where the parent holds nothing of another type."""
    channels, config = pregel.channels_written_by(agent, conf), agent.agent_config
    schema: type = agent.builder.state_schema if config.graph.is_pattern else AgentState
    shared = {"messages", *(config.middleware.state if config.middleware else ())}
    for key in _RESULTS & channels.keys() & schema.__annotations__.keys():
        if _is_scalar(channels[key].ValueType):
            continue
        held = channels[key].get() if channels[key].is_available() else None
        with suppress(ValidationError):
            if not (held is None or (isinstance(held, dict) and not held)):
                _adapter(schema, key).validate_python(held, strict=True)
            shared.add(key)
    return channels.keys() - shared


def _is_scalar(hint: object) -> bool:
    """No result is one."""
    if get_origin(hint) in (Union, UnionType):
        return all(map(_is_scalar, get_args(hint)))
    scalars = (str, int, float, Enum, NoneType)
    return get_origin(hint) is Literal or (isinstance(hint, type) and issubclass(hint, scalars))


@functools.cache
def _adapter(schema: type, key: str) -> TypeAdapter[object]:
    return TypeAdapter(get_type_hints(schema)[key])

"""What an agent that is a node may write in its parent's state, whose keys may be named like its own."""

import functools
from contextlib import suppress
from typing import TYPE_CHECKING, Any, get_type_hints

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
        held = channels[key].get() if channels[key].is_available() else None
        with suppress(ValidationError):
            if not (held is None or (isinstance(held, dict) and not held)):
                _adapter(schema, key).validate_python(held, strict=True)
            shared.add(key)
    return channels.keys() - shared


@functools.cache
def _adapter(schema: type, key: str) -> TypeAdapter[object]:
    return TypeAdapter(get_type_hints(schema)[key])

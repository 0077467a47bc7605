"""Telling whether an agent has changed since its unfinished trials were run."""

import dataclasses
from collections.abc import Mapping
from types import CodeType
from typing import Any

from planloom.agents.agent import Agent
from planloom.plumbing import pregel
from planloom.plumbing.data import digest


def version_of(agent: Agent[Any], *also: Any) -> str:
    """Covers options, model settings, and the bodies of tools and hooks, but not the code that those call."""
    members = [
        [
            h.graph.shape,
            h.prompt,
            h.limits,
            h.graph.settings,
            h.guards,
            h.policy and h.policy.rules,
            h.rule_of_two,
        ]
        + [(t.name, t.description, t.parameters.schema, t.conduct, t.function) for t in h.toolbox]
        for h in agent.agent_config.family()
    ]
    models = [
        (m.name, m.window, m.settings, pregel.model_parameters(m.chat)) for m in agent.agent_config.models()
    ]
    return digest(_gist([members, models, also]))


def _gist(value: Any) -> Any:
    """Plain data that is the same in another process, where a repr would hold an address."""
    match value:
        case None | str() | int() | float():
            return value
        case list() | tuple():
            return list(map(_gist, value))
        case set() | frozenset():
            return sorted(map(str, map(_gist, value)))
        case Mapping():
            return {str(key): _gist(item) for key, item in value.items()}
        case CodeType():
            return [value.co_code.hex(), value.co_names, _gist(value.co_consts)]
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _gist(vars(value))
    return _gist(getattr(value, "__code__", type(value).__name__))

"""Telling whether an agent has changed since its unfinished trials were run."""

import dataclasses
import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableBinding, RunnableSequence
from langgraph.graph.state import CompiledStateGraph

from planloom.agents.agent import Agent
from planloom.plumbing import pregel
from planloom.plumbing.data import digest


def version_of(agent: Agent[Any], *also: object) -> str:
    """Covers options, models, and the bodies of nodes, tools and hooks, but not the code that those call."""
    members: list[list[object]] = [
        [
            h.graph.shape,
            h.prompt,
            h.limits,
            h.graph.settings,
            h.guards,
            h.policy and h.policy.rules,
            h.rule_of_two,
            h.ask_after_untrusted,
        ]
        + [(t.name, t.description, t.parameters.schema, t.conduct, t.function) for t in h.toolbox]
        + list(filter(None, [h.prompts, h.per_run.prompt, h.per_run.select_tools, h.per_run.deps_factory]))
        for h in agent.agent_config.family()
    ]
    models = [
        (m.name, m.window, m.settings, getattr(m, "choose", m.chat)) for m in agent.agent_config.models()
    ]
    return digest(_gist([members, models, None if agent.agent_config.graph.is_pattern else agent, also]))


def _gist(value: Any, within: tuple[int, ...] = ()) -> Any:
    """Plain data that is the same in another process, where a repr would hold an address."""
    if id(value) in within:
        return "a cycle"

    def gist(part: object) -> Any:
        return _gist(part, (*within, id(value)))

    match value:
        case None | str() | int() | float():
            return value
        case list() | tuple():
            return list(map(gist, value))
        case set() | frozenset():
            return sorted(map(str, map(gist, value)))
        case Mapping():
            return sorted(str([gist(key), gist(item)]) for key, item in value.items())
        case CodeType():
            return [value.co_code.hex(), value.co_names, gist(value.co_consts)]
        case FunctionType():
            return gist([value.__code__, *_models_named_by(value)])
        case BaseChatModel():
            return gist([type(value).__name__, pregel.model_parameters(value)])
        case RunnableBinding():
            return gist([value.bound, value.kwargs])
        case RunnableSequence():
            return gist(value.steps)
        case CompiledStateGraph():
            return gist(_wiring(value))
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return gist({field.name: getattr(value, field.name, None) for field in dataclasses.fields(value)})
    return (
        gist(code) if isinstance(code := getattr(value, "__code__", None), CodeType) else type(value).__name__
    )


def _wiring(graph: CompiledStateGraph[Any, Any, Any, Any]) -> list[object]:
    def body(runnable: object) -> object:
        return getattr(runnable, "func", None) or getattr(runnable, "afunc", runnable)

    builder = graph.builder
    routes = {
        (source, name): [body(branch.path), branch.ends]
        for source, branches in builder.branches.items()
        for name, branch in branches.items()
    }
    nodes = {name: body(spec.runnable) for name, spec in builder.nodes.items()}
    return [nodes, builder.edges, builder.waiting_edges, routes]


def _models_named_by(function: FunctionType) -> Iterator[object]:
    """A node holds the model that it calls directly. Its other variables may change as it runs."""
    with suppress(ValueError):  # one of them is not set yet
        named = inspect.getclosurevars(function)
        for _, value in sorted({**named.globals, **named.nonlocals}.items()):
            if isinstance(value, BaseChatModel | RunnableBinding | RunnableSequence):
                yield value

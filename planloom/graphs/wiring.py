"""Fitting our nodes and routers to a `StateGraph`."""

import re
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph import END, StateGraph

from planloom.harness.finishing import finished
from planloom.harness.meter import Halt
from planloom.harness.scope import Scope
from planloom.models.structured import UnreadableError
from planloom.plumbing import pregel
from planloom.plumbing.data import digest
from planloom.state.agent import Update


@dataclass(frozen=True)
class Blueprint:
    graph: StateGraph[Any]
    fresh_state: dict[str, Any]  # what each new run starts from
    children: dict[str, list[Any]] = field(default_factory=dict)  # the agents that each node runs

    @property
    def settings(self) -> dict[str, Any]:
        """What each node was built with."""
        functions = {name: getattr(spec.runnable, "afunc", None) for name, spec in self.graph.nodes.items()}
        return {name: getattr(function, "settings", None) for name, function in functions.items()}


def node(
    work: Callable[..., Awaitable[Update]], partial: Callable[[Any], Any] | None = None, **fixed: Any
) -> Any:
    """Give `work` its scope. If it halts, or gets no usable reply, the run ends with `partial(state)`."""

    async def attempt(scope: Scope, state: Any) -> Update:
        try:
            return await work(scope, state, **fixed)
        except UnreadableError as error:
            if partial is None:
                raise
            return scope.end("incomplete", str(error), partial(state))
        except Halt as halt:
            if partial is None:
                raise
            return scope.end(halt.status, halt.reason, partial(state))

    async def run(state: Any, config: RunnableConfig) -> Update:
        scope: Scope = config["configurable"][pregel.SCOPE]
        return await finished(scope, await attempt(scope, state))

    vars(run)["settings"] = fixed
    return run


def edge(choose: Callable[[Any], Any]) -> Any:
    """A router as a coroutine: LangGraph would run a plain function on a thread, at every step."""

    async def route(state: Any) -> Any:
        return choose(state)

    route.__name__ = getattr(choose, "__name__", "route")
    return pregel.untraced(route)


def emptied(value: Any) -> dict[str, Any]:
    """Replaces a channel's value instead of passing through its reducer. This form of it can be stored."""
    return {pregel.keys.OVERWRITE: value}


def unless_ended(target: str) -> Any:
    return edge(lambda state: END if state["outcome"] else target)


def node_name(agent_name: str) -> str:
    """A name for the node that runs this agent, which cannot clash with a team's own nodes."""
    safe = re.sub(r"[^\w-]", "_", agent_name)
    return f"agent_{safe}" if safe == agent_name else f"agent_{safe}_{digest(agent_name)[:4]}"

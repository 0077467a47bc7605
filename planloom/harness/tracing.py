"""What the harness tells tracers. Nothing is sent unless the user has set one up."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeAlias

from langchain_core.tracers import LangChainTracer
from langgraph.config import get_config

from planloom.state.agent import Outcome

Facts: TypeAlias = dict[str, Any]


class Telemetry:
    """Records nothing. `planloom.otel.OpenTelemetry` records everything."""

    def span(
        self, operation: str, name: str, facts: Facts, parent: Facts | None
    ) -> AbstractContextManager[Any]:
        """Times a block, which adds to `facts` what it learns. `parent` is the enclosing agent's."""
        return nullcontext()

    def waited(self, request_type: str, decision: str, seconds: float) -> None:
        """A person took this long to decide."""


def tag_langsmith_run(outcome: Outcome) -> None:
    """Put the outcome on the agent's own run, where LangSmith can filter by it."""
    callbacks: Any = get_config().get("callbacks")
    for tracer in getattr(callbacks, "handlers", ()):
        if isinstance(tracer, LangChainTracer):
            node = tracer.run_map.get(str(callbacks.parent_run_id))
            if agent := node and tracer.run_map.get(str(node.parent_run_id)):
                agent.add_metadata({"planloom_status": outcome["status"]})

"""What the runtime tells tracers. Nothing is sent unless the user has set one up."""

from abc import ABC, abstractmethod
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

from langchain_core.callbacks import BaseCallbackManager
from langchain_core.tracers import LangChainTracer

Facts: TypeAlias = dict[str, Any]


class Telemetry(ABC):
    """`planloom.otel.OpenTelemetry` is the one kind."""

    @abstractmethod
    def span(
        self, operation: str, name: str, facts: Facts, parent: Facts | None
    ) -> AbstractContextManager[None]:
        """Times a block, which adds to `facts` what it learns. `parent` is the enclosing agent's."""

    @abstractmethod
    def waited(self, request_type: str, decision: str, seconds: float) -> None:
        """A person took this long to decide."""


def tag_langsmith_run(callbacks: BaseCallbackManager, status: str) -> None:
    """From a node's callbacks, put the status on its agent's run, where LangSmith can filter by it."""
    for tracer in callbacks.handlers:
        if isinstance(tracer, LangChainTracer):
            node = tracer.run_map.get(str(callbacks.parent_run_id))
            if agent := node and tracer.run_map.get(str(node.parent_run_id)):
                agent.add_metadata({"planloom_status": status})

"""What `run()` and `resume()` return."""

from dataclasses import dataclass, field
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from planloom.runtime.approvals.requests import Request
from planloom.state.agent import Status
from planloom.state.budget import Usage
from planloom.state.drawing import draw

T = TypeVar("T", default=str)


@dataclass(frozen=True, kw_only=True)
class Run(Generic[T]):
    """How a run stands. `answer` is None while it waits, or when there is none."""

    thread_id: str
    status: Status | Literal["waiting"]
    reason: str
    answer: T | None
    usage: Usage
    pending: list[Request]
    state: dict[str, Any] = field(repr=False)

    def draw(self) -> str:
        """The run's tree of thoughts, or its plan, as a Mermaid flowchart."""
        return draw(self.state, is_answered=self.answer is not None)

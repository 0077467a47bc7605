"""What `run()` and `resume()` return."""

from dataclasses import dataclass, field
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from planloom.errors import ConfigError
from planloom.runtime.approvals.requests import Request
from planloom.state.agent import Status
from planloom.state.budget import Usage
from planloom.state.drawing import draw_plan, draw_tree
from planloom.state.tree import best_leaf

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
        if tree := self.state.get("tree"):
            return draw_tree(
                tree, best["id"] if (best := best_leaf(tree)) and self.answer is not None else None
            )
        if "plan" in self.state:
            return draw_plan(self.state["plan"], self.state["results"])
        raise ConfigError("Only a tree_of_thoughts or plan_execute run can be drawn. Try agent.get_graph().")

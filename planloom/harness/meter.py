"""Counting what a run spends. A child's meter counts into its parent's too."""

import math
import time
from collections.abc import Iterator
from typing import Any

from planloom.state.agent import Status
from planloom.state.budget import RESOURCES, Limits, Resource, Usage

NEARLY_SPENT = 0.8


class Halt(Exception):
    """The run must stop: its budget is spent, or it was cancelled. Nodes turn this into an outcome."""

    def __init__(self, status: Status, reason: str) -> None:
        super().__init__(f"{status}: {reason}")
        self.status: Status = status
        self.reason = reason


class Meter:
    def __init__(
        self, limits: Limits, spent: dict[str, Any] | None, parent: "Meter | None" = None, reserve: int = 0
    ) -> None:
        """`reserve` is the number of steps that the parent keeps back for itself."""
        self.limits = limits
        self.parent = parent
        self.reserve = reserve
        self._spent = Usage(**spent or {})
        self._began = time.monotonic() - self._spent.seconds
        self._last_call = Usage()

    def usage(self) -> dict[str, Any]:
        return vars(self._spent) | {"seconds": self._used("seconds")}

    def left(self, resource: Resource) -> float:
        return min(self._own_left(resource), self._inherited_left(resource))

    def is_bound_by_parent(self, resource: Resource) -> bool:
        return self._inherited_left(resource) <= self._own_left(resource)

    def exhausted(self, reserve: int = 0) -> Resource | None:
        return next((r for r in RESOURCES if self.left(r) <= (reserve if r == "steps" else 0)), None)

    def last_call_by(self, reserve: int = 0) -> Resource | None:
        """The limit that the next call would reach, if it cost as much as the one before."""
        expected = {"steps": reserve + 1, "tokens": self._last_call.tokens, "usd": self._last_call.usd}
        return next((r for r in RESOURCES if self.left(r) <= expected.get(r, 0)), None)

    def is_nearly_spent(self) -> bool:
        return any(
            meter._used(resource) >= NEARLY_SPENT * (meter.limits.get(resource) or math.inf)
            for meter in self._lineage()
            for resource in RESOURCES
        )

    def add_steps(self, count: int) -> None:
        for meter in self._lineage():
            meter._spent.steps += count

    def charge(self, cost: Usage) -> None:
        for meter in self._lineage():
            meter._last_call = cost
            meter._spent.input_tokens += cost.input_tokens
            meter._spent.output_tokens += cost.output_tokens
            meter._spent.usd += cost.usd
            meter._spent.estimated |= cost.estimated

    def _own_left(self, resource: Resource) -> float:
        return (self.limits.get(resource) or math.inf) - self._used(resource)

    def _inherited_left(self, resource: Resource) -> float:
        if not self.parent:
            return math.inf
        return self.parent.left(resource) - (self.reserve if resource == "steps" else 0)

    def _used(self, resource: Resource) -> float:
        return time.monotonic() - self._began if resource == "seconds" else getattr(self._spent, resource)

    def _lineage(self) -> Iterator["Meter"]:
        meter: Meter | None = self
        while meter:
            yield meter
            meter = meter.parent

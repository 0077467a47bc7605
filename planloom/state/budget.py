"""What a run may spend, and counting what it has. A child's meter counts into its parent's too."""

import math
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias, TypedDict, Unpack

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from planloom.errors import ConfigError
from planloom.plumbing.data import explain
from planloom.state.agent import Status

Resource: TypeAlias = Literal["steps", "tokens", "usd", "seconds"]
Limits: TypeAlias = dict[str, float | None]
RESOURCES: tuple[Resource, ...] = ("steps", "tokens", "usd", "seconds")


class _Limits(TypedDict, total=False):
    steps: int | None
    tokens: int | None
    usd: float | None
    seconds: float | None


class Budget(BaseModel):
    """Limits for one run, children included. `None` lifts a limit; one left out gets the pattern's default.

    A step is one model call. Seconds spent waiting for a person do not count.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    steps: int | None = Field(default=50, gt=0)
    tokens: int | None = Field(default=2_000_000, gt=0)
    usd: float | None = Field(default=5.0, gt=0, allow_inf_nan=False)
    seconds: float | None = Field(default=900.0, gt=0, allow_inf_nan=False)

    def __init__(self, **limits: Unpack[_Limits]) -> None:
        try:
            super().__init__(**limits)
        except ValidationError as error:
            raise ConfigError(
                f"Bad Budget ({explain(error)}). It takes steps, tokens, usd and seconds, "
                "each a positive number or None."
            ) from None


def stated(budget: Budget | None) -> Limits:
    """The limits that were written out, as opposed to left to their defaults."""
    if budget is not None and not isinstance(budget, Budget):
        raise ConfigError(f"A budget must be a Budget, as in Budget(steps=20); got {budget!r}.")
    return budget.model_dump(exclude_unset=True) if budget else {}


@dataclass
class Usage:
    """What a run has spent. `estimated` says that a model reported no token counts, so they were guessed."""

    steps: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0
    seconds: float = 0.0
    estimated: bool = False

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens


def tighter(first: Limits, second: Limits) -> Limits:
    names = {name for limits in (first, second) for name, limit in limits.items() if limit}
    return {name: min(limit for limits in (first, second) if (limit := limits.get(name))) for name in names}


NEARLY_SPENT = 0.8

_counting = threading.RLock()  # models that a sync node calls are counted on its thread


class Halt(BaseException):
    """The run must stop: its budget is spent, or it was cancelled. No `except Exception` catches it."""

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
        own = self._own_left(resource)
        return min(own, self._inherited_left(resource)) if self.parent else own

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
            meter._used(resource) >= NEARLY_SPENT * limit
            for meter in self._lineage()
            for resource in RESOURCES
            if (limit := meter.limits.get(resource))
        )

    def take_step(self, reserve: int = 0) -> None:
        with _counting:
            if resource := self.exhausted(reserve):
                raise Halt("budget", resource)
            self.add_steps(1)

    def add_steps(self, count: int) -> None:
        with _counting:
            for meter in self._lineage():
                meter._spent.steps += count

    def charge(self, cost: Usage) -> None:
        with _counting:
            for meter in self._lineage():
                meter._last_call = cost
                meter._spent.input_tokens += cost.input_tokens
                meter._spent.output_tokens += cost.output_tokens
                meter._spent.usd += cost.usd
                meter._spent.estimated |= cost.estimated

    def _own_left(self, resource: Resource) -> float:
        return limit - self._used(resource) if (limit := self.limits.get(resource)) else math.inf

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

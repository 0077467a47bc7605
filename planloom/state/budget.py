"""What a run may spend, and what it has spent."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from planloom.errors import ConfigError
from planloom.plumbing.data import explain

Resource: TypeAlias = Literal["steps", "tokens", "usd", "seconds"]
Limits: TypeAlias = dict[str, float | None]
RESOURCES: tuple[Resource, ...] = ("steps", "tokens", "usd", "seconds")


class Budget(BaseModel):
    """Limits for one run, children included. `None` lifts a limit; one left out gets the pattern's default.

    A step is one model call. Seconds spent waiting for a person do not count.
    """

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True)

    steps: int | None = Field(default=50, gt=0)
    tokens: int | None = Field(default=2_000_000, gt=0)
    usd: float | None = Field(default=5.0, gt=0, allow_inf_nan=False)
    seconds: float | None = Field(default=900.0, gt=0, allow_inf_nan=False)

    def __init__(self, **limits: Any) -> None:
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

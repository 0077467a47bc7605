"""A check on the text that enters and leaves an agent."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeAlias

from planloom.errors import ConfigError
from planloom.state.verdict import Verdict

Screening: TypeAlias = str | bool | Verdict


@dataclass(frozen=True, kw_only=True, eq=False)
class Guard:
    """Up to three functions, sync or async: `task(text)`, `result(tool_name, text)` and `answer(text)`.

    Each returns True to pass the text, other text to rewrite it, or False or a failed `Verdict` to block it.
    """

    task: Callable[[str], Screening | Awaitable[Screening]] | None = None
    result: Callable[[str, str], Screening | Awaitable[Screening]] | None = None
    answer: Callable[[str], Screening | Awaitable[Screening]] | None = None

    def __post_init__(self) -> None:
        given = [check for check in vars(self).values() if check is not None]
        if not (given and all(map(callable, given))):
            raise ConfigError("A Guard takes functions as task=, result= or answer=, and needs at least one.")


@dataclass(frozen=True, kw_only=True, eq=False)
class ReversibleGuard(Guard):
    """In a run, `rewrite(text, placeholder_for)` stands in for its functions, which keep no values."""

    rewrite: Callable[[str, Callable[[str, str], str]], str]

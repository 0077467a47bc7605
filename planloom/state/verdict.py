"""What a check says of an answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from planloom.state.structured import Answered, as_written


@dataclass(frozen=True)
class Verdict:
    """The result of `verify`. The model reads `feedback`; `score` ranks failed answers, higher first."""

    passed: bool
    feedback: str = ""
    score: float | None = None

    def __bool__(self) -> bool:
        return bool(self.passed)


class Checked(Answered):
    """An answer with its verdict, as state holds it."""

    passed: bool
    feedback: str
    score: float | None


def rank(checked: Checked) -> tuple[bool, bool, float]:
    score = checked["score"]
    return checked["passed"], checked["answer"] is not None, float("-inf") if score is None else score


def best_answer(attempts: Sequence[Checked]) -> Any:
    """The answer that ranks highest. Ties go to the later one, which had more feedback."""
    return as_written(max(reversed(attempts), key=rank)) if attempts else None

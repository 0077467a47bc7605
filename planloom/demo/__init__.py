"""One example for each pattern, with real tools and checkers. `planloom demo` and Studio both run these."""

from planloom.demo import audit, game24, notice, support, trip
from planloom.demo.example import Example

EXAMPLES: dict[str, Example] = {
    "react": support.EXAMPLE,
    "plan_execute": trip.EXAMPLE,
    "tree_of_thoughts": game24.EXAMPLE,
    "reflexion": notice.EXAMPLE,
    "reasoning": audit.EXAMPLE,
}

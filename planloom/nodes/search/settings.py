"""How a search is set up."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from planloom.harness.hooks import Hook

Strategy: TypeAlias = Literal["beam", "dfs", "best_first", "mcts"]
Scoring: TypeAlias = Literal["value", "vote"]


@dataclass(frozen=True, kw_only=True)
class Search:
    strategy: Strategy
    breadth: int
    beam: int
    depth: int
    scoring: Scoring
    samples: int
    threshold: float | None
    rollouts: int
    propose: Hook | None
    evaluate: Hook | None
    key: Hook | None
    verify: Hook | None
    acts: bool  # LATS: a thought may be a tool call
    researcher: Any  # the agent that proposes, where proposing may use tools

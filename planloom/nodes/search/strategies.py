"""How a search is set up, and which thoughts it expands next. A strategy returns none when it is over."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, TypeAlias

from planloom.authoring import Member
from planloom.state.agent import Hook
from planloom.state.tree import ROOT, Thought, Tree, children_by_parent, ranked, score_of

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
    researcher: Member | None  # the agent that proposes, where proposing may use tools


def beam(tree: Tree, search: Search) -> list[Thought]:
    """Level by level, keeping the best few."""
    deepest = max(thought["depth"] for thought in tree.values())
    level = [t for t in tree.values() if t["depth"] == deepest and not _is_refuted(t)]
    kept = _promising(level, search)[: search.beam]
    return [] if kept and _settles(kept[0], search) else [thought for thought in kept if is_open(thought)]


def dfs(tree: Tree, search: Search) -> list[Thought]:
    """Down the best child, and back up from a dead end, a low score or a failed check."""
    children = children_by_parent(tree)
    stack = [tree[ROOT]]
    while stack and not _settles(thought := stack.pop(), search):
        if is_open(thought):
            return [thought]
        stack += reversed(_promising(children[thought["id"]], search))
    return []


def best_first(tree: Tree, search: Search) -> list[Thought]:
    """Always the best thought anywhere in the tree. Ties go to the deeper one."""
    deepest_first = sorted(tree.values(), key=lambda thought: -thought["depth"])
    for thought in _promising(deepest_first, search):
        if _settles(thought, search):
            break
        if is_open(thought):
            return [thought]
    return []


STRATEGIES: dict[str, Callable[[Tree, Search], list[Thought]]] = {
    "beam": beam,
    "dfs": dfs,
    "best_first": best_first,
}


def is_open(thought: Thought) -> bool:
    return not (thought.get("expanded") or thought.get("final") or "error" in thought)


def _is_refuted(thought: Thought) -> bool:
    return thought.get("final", False) and thought.get("passed") is False


def _settles(thought: Thought, search: Search) -> bool:
    """With no checker, the search takes the first complete path that it would choose."""
    return search.verify is None and thought.get("final", False)


def _promising(thoughts: list[Thought], search: Search) -> list[Thought]:
    return [t for t in ranked(thoughts) if search.threshold is None or score_of(t) >= search.threshold]

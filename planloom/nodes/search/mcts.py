"""Monte Carlo tree search as in LATS: select by UCT, roll out greedily, and back the reward up."""

import math
from collections.abc import Callable

from planloom.nodes.search.strategies import Search, is_open
from planloom.state.tree import ROOT, Thought, Tree, children_by_parent, lineage, ranked

EXPLORATION = 1.0


def rollout_tip(tree: Tree, last_expanded: str) -> Thought:
    """Where the rollout stands: on the best new child, or on the thought that had none."""
    return next(iter(ranked(children_by_parent(tree)[last_expanded])), tree[last_expanded])


def reward_at(tree: Tree, tip: Thought, search: Search) -> float:
    """From 0 to 1. Under a checker, a path that ends without stopping the search has failed."""
    return _scale(tree)(tip) if tip.get("final") and search.verify is None else 0.0


def back_up(tree: Tree, tip: Thought, reward: float) -> Tree:
    return {
        thought["id"]: thought
        | {"visits": thought.get("visits", 0) + 1, "reward": thought.get("reward", 0) + reward}
        for thought in (tree[ROOT], *lineage(tree, tip["id"]))
    }


def select_leaf(tree: Tree) -> Thought | None:
    children, prior = children_by_parent(tree), _scale(tree)
    has_work: dict[str, bool] = {}
    for thought in reversed(tree.values()):  # children come after their parents
        has_work[thought["id"]] = is_open(thought) or any(has_work[c["id"]] for c in children[thought["id"]])
    if not has_work[ROOT]:
        return None

    def uct(child: Thought) -> float:
        # The evaluator's score counts as a first visit, so it guides the search until rewards outweigh it.
        visits = child.get("visits", 0) + 1
        parent_visits = tree[child["parent"] or ROOT].get("visits", 0) + 1
        value = (prior(child) + child.get("reward", 0)) / visits
        return value + EXPLORATION * math.sqrt(math.log(parent_visits) / visits)

    thought = tree[ROOT]
    while not is_open(thought):
        thought = max((child for child in children[thought["id"]] if has_work[child["id"]]), key=uct)
    return thought


def _scale(tree: Tree) -> Callable[[Thought], float]:
    """A hook may score on any scale; UCT needs 0 to 1."""
    scores = [score for t in tree.values() if math.isfinite(score := t.get("score", 0.0))]
    low, high = min([0.0, *scores]), max([1.0, *scores])
    return lambda thought: min(max((thought.get("score", low) - low) / (high - low), 0.0), 1.0)

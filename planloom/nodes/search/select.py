"""Choose where the search goes next, or end it."""

from planloom.authoring import PatternRun, Update
from planloom.nodes.conversation import condense
from planloom.nodes.search import mcts
from planloom.nodes.search.grow import conclude, grow
from planloom.nodes.search.strategies import STRATEGIES, Search, is_open
from planloom.state.tree import ROOT, Tree, TreeState, best_leaf

FAILED_BELOW = 0.5


async def select(run: PatternRun, state: TreeState, *, search: Search) -> Update:
    update = await grow(run, state, search=search)
    if "outcome" in update:
        return update
    tree: Tree = state["tree"] | update["tree"]
    if is_open(tree[ROOT]):
        return update | {"frontier": [ROOT]} | await condense(run, state)
    if search.strategy == "mcts":
        update |= _next_in_mcts(state, tree, update["tree"], search)
    else:
        update["frontier"] = [thought["id"] for thought in STRATEGIES[search.strategy](tree, search)]
    if update["frontier"]:
        return update
    errors = next((f" ({thought['error']})" for thought in tree.values() if "error" in thought), "")
    best = best_leaf(tree)
    if search.verify:
        return update | await conclude(run, tree, "incomplete", f"no path passed the check{errors}")
    if best is None or not (best.get("final") or (search.propose and not errors)):
        return update | await conclude(run, tree, "incomplete", f"no path reached an answer{errors}")
    return update | await conclude(run, tree, "completed", "")


def _next_in_mcts(state: TreeState, tree: Tree, changed: Tree, search: Search) -> Update:
    tip = mcts.rollout_tip(tree, state["frontier"][0])
    if is_open(tip):
        return {"frontier": [tip["id"]]}
    reward = mcts.reward_at(tree, tip, search)
    visited = mcts.back_up(tree, tip, reward)
    rollouts = state["rollouts"] + 1
    leaf = mcts.select_leaf(tree | visited) if rollouts < search.rollouts else None
    # A hook would never read the reflection.
    reflects = leaf and reward < FAILED_BELOW and not search.propose
    return {
        "tree": changed | visited,
        "rollouts": rollouts,
        "frontier": [leaf["id"]] if leaf else [],
        "failed_path": tip["id"] if reflects else None,
    }

"""Add what the parallel branches found to the tree."""

from collections.abc import Hashable
from typing import Any, cast

from planloom.authoring import PatternRun, Update
from planloom.errors import HookError
from planloom.nodes.checks import reshape
from planloom.nodes.search.strategies import Search
from planloom.plumbing.arguments import wrong_shape
from planloom.state.agent import Status
from planloom.state.tree import Thought, Tree, TreeState, best_leaf, path


async def grow(run: PatternRun, state: TreeState, *, search: Search) -> Update:
    tree = dict(state["tree"])
    proposed: dict[str, list[dict[str, Any]]] = {}
    halted = None
    for finding in state.get("findings", ()):
        if "halted" in finding:
            halted = finding["halted"]
        elif "children" in finding:
            proposed.setdefault(finding["id"], []).extend(finding["children"])
        else:
            tree[finding["id"]] = thought = cast(Thought, tree[finding["id"]] | finding.get("facts", {}))
            if "sample" in finding:
                thought["samples"] = samples = [*thought.get("samples", ()), finding["sample"]]
                if len(samples) >= search.samples:
                    thought["score"] = score = sum(samples) / len(samples)
                    steps = path(tree, thought["id"])
                    run.publish({"event": "thought_scored", "path": steps, "score": score})
    for parent, children in proposed.items():
        await _add_children(run, tree, parent, children, search)

    changed = {i: thought for i, thought in tree.items() if thought is not state["tree"].get(i)}
    update: Update = {"tree": changed}
    if any(thought.get("passed") for thought in changed.values()):
        return update | await conclude(run, tree, "completed", "")
    if halted:
        return update | await conclude(run, tree, cast(Status, halted[0]), halted[1])
    return update


async def conclude(run: PatternRun, tree: Tree, status: Status, reason: str) -> Update:
    if (best := best_leaf(tree)) is None:
        return run.end(None, status=status, reason=reason)
    answer = await reshape(run, best["text"], may_ask=status == "completed")
    if answer is None and status == "completed":
        status, reason = "incomplete", "the best path does not give the form that output= asks for"
    return {"best_path": path(tree, best["id"])} | run.end(answer, status=status, reason=reason)


def partial_answer(state: TreeState) -> str | None:
    best = best_leaf(state["tree"])
    return best["text"] if best else None


async def _add_children(
    run: PatternRun, tree: Tree, parent: str, children: list[dict[str, Any]], search: Search
) -> None:
    tree[parent] = tree[parent] | {"expanded": True}
    depth, above = tree[parent]["depth"] + 1, path(tree, parent)
    seen = await _known_keys(run, tree, search) if search.key else set()
    room = search.breadth
    for child in children:
        if not room:
            break
        try:
            key = await _key(run, search, [*above, child["text"]]) if search.key else child["text"]
        except HookError as error:
            key, child = object(), child | {"error": str(error)}
        if key in seen:
            continue
        seen.add(key)
        room -= 1
        thought = {"id": str(len(tree)), "parent": parent, "depth": depth} | child
        tree[str(len(tree))] = cast(Thought, thought | {"final": True} if depth == search.depth else thought)


async def _known_keys(run: PatternRun, tree: Tree, search: Search) -> set[Hashable]:
    """The keys of the thoughts in the tree. They need not be plain data, so a resume computes them again."""
    if not (keys := run.memo(set[Hashable])):
        paths = [
            [*path(tree, parent), thought["text"]]
            for thought in tree.values()
            if (parent := thought["parent"]) is not None and "error" not in thought
        ]
        keys.update([await _key(run, search, thoughts) for thoughts in paths])
    return keys


async def _key(run: PatternRun, search: Search, thoughts: list[str]) -> Hashable:
    assert search.key
    if not isinstance(key := await run.call_hook("key", search.key, run.task, thoughts), Hashable):
        raise wrong_shape("key", "a hashable", key)
    return key

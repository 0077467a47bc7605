"""Where a plan's steps and a tree's thoughts are drawn."""

from collections import Counter
from typing import Any

from planloom.state.plan import Step, dependencies, in_order
from planloom.state.tree import best_leaf, children_by_parent, lineage

BOX_WIDTH, BOX_HEIGHT, GAP = 168, 52, 28


def plan_layout(plan: list[Step]) -> dict[str, Any]:
    """A box for each step, one row below the lowest of its inputs."""
    boxes: dict[str, dict[str, Any]] = {}
    in_row: Counter[int] = Counter()
    for step in in_order(plan):
        inputs = [boxes[needed] for needed in dependencies(step) if needed in boxes]
        row = max((box["row"] + 1 for box in inputs), default=0)
        place = {"x": 2 + in_row[row] * (BOX_WIDTH + GAP), "y": 2 + row * (BOX_HEIGHT + GAP)}
        boxes[step["id"]] = {"step": step, "row": row, "inputs": inputs, **place}
        in_row[row] += 1
    width, height = max(in_row.values()) * (BOX_WIDTH + GAP), len(in_row) * (BOX_HEIGHT + GAP)
    return {
        "boxes": boxes.values(),
        "width": width,
        "height": height - GAP + 4,
        "w": BOX_WIDTH,
        "h": BOX_HEIGHT,
    }


def tree_layout(tree: Any) -> dict[str, Any]:
    best = best_leaf(tree)
    return {
        "children": children_by_parent(tree),
        "best": {t["id"] for t in lineage(tree, best["id"])} if best else (),
    }

"""Where a plan's steps and a tree's thoughts are drawn, and how each is marked."""

from collections import defaultdict
from dataclasses import dataclass
from itertools import pairwise
from statistics import fmean
from typing import Any

from planloom.agents.timeline.record import PlanRound
from planloom.plumbing.data import as_text
from planloom.state.messages import failure_in, result_text
from planloom.state.plan import Step, StepResult, dependencies, in_order
from planloom.state.references import substitute
from planloom.state.tree import ROOT, Thought, Tree, best_leaf, children_by_parent, lineage

BOX_WIDTH, BOX_HEIGHT, ROW_GAP, GAP = 184, 66, 40, 18


@dataclass(eq=False)
class Slot:
    """A step's box; or, with no step, a lane in which an edge passes this row clear of its boxes."""

    row: int
    step: Step | None
    inputs: list["Slot"]
    x: float = 0

    @property
    def width(self) -> int:
        return BOX_WIDTH if self.step else 0

    @property
    def middle(self) -> float:
        return self.x + self.width / 2

    @property
    def y(self) -> int:
        return 2 + self.row * (BOX_HEIGHT + ROW_GAP)


@dataclass(frozen=True)
class Edge:
    source: str
    target: str
    path: str
    x: float  # of its arrow's tip
    y: float


@dataclass(frozen=True)
class PlanLayout:
    boxes: list[Slot]
    edges: list[Edge]
    width: float
    height: int
    w: int = BOX_WIDTH
    h: int = BOX_HEIGHT


def plan_layout(plan: list[Step]) -> PlanLayout:
    """A box for each step, one row below the lowest of its inputs."""
    boxes, rows = dict[str, Slot](), defaultdict[int, list[Slot]](list)
    routes = dict[tuple[str, str], list[Slot]]()
    for step in in_order(plan):
        needed = [name for name in dependencies(step) if name in boxes]
        box = boxes[step["id"]] = Slot(max((boxes[name].row + 1 for name in needed), default=0), step, [])
        rows[box.row].append(box)
        for name in needed:
            route = routes[name, step["id"]] = [boxes[name]]
            for row in range(route[0].row + 1, box.row):
                route.append(lane := Slot(row, None, [route[-1]]))
                rows[row].append(lane)
            box.inputs.append(route[-1])
            route.append(box)
    width = max(map(_width_of, rows.values())) + 4
    for _, slots in sorted(rows.items()):
        x = (width - _width_of(slots)) / 2
        for slot in sorted(slots, key=lambda slot: fmean([above.middle for above in slot.inputs] or [0])):
            slot.x, x = x, x + slot.width + GAP
    edges = [_edge(source, target, route) for (source, target), route in routes.items()]
    return PlanLayout([*boxes.values()], edges, width, len(rows) * (BOX_HEIGHT + ROW_GAP) - ROW_GAP + 4)


def _width_of(row: list[Slot]) -> int:
    return sum(slot.width + GAP for slot in row) - GAP


def _edge(source: str, target: str, route: list[Slot]) -> Edge:
    """Edges into one box arrive side by side, so that none seems to lead into another."""
    box, inputs = route[-1], sorted(route[-1].inputs, key=lambda above: above.middle)
    end = round(box.x + box.width * (inputs.index(route[-2]) + 1) / (len(inputs) + 1))
    path = f"M{route[0].middle:g} {route[0].y + BOX_HEIGHT}"
    for above, below in pairwise(route):
        x, bend = end if below is box else below.middle, below.y - ROW_GAP // 2 - 3
        path += f" C{above.middle:g} {bend} {x:g} {bend} {x:g} {below.y - 6}"
        path += "" if below is box else f" V{below.y + BOX_HEIGHT}"
    return Edge(source, target, path, end, box.y)


@dataclass(frozen=True)
class Standing:
    """`status` is done, failed, not run, unfinished, or kept from an earlier plan."""

    step: Step
    status: str
    args: dict[str, Any]  # with the references filled in, once their steps have finished
    text: str = ""


def progress_of(plan: PlanRound) -> dict[str, Standing]:
    """By id, and in order. It includes the earlier plans' steps that this one draws on."""
    own = {step["id"]: step for step in plan.steps}
    needed = (name for step in plan.steps for name in dependencies(step))
    earlier = {name: plan.kept[name]["step"] for name in needed if name in plan.kept and name not in own}
    # Their own inputs belong to their own plan, where an id may have named another step.
    roots = [_without_inputs(step) for step in earlier.values()]
    values = {name: result["value"] for name, result in (plan.kept | plan.results).items() if result["ok"]}
    progress = {}
    for step in in_order([*roots, *plan.steps]):
        name = step["id"]
        kept = plan.kept.get(name)
        kept = kept if kept and (name in earlier or kept["step"] == step) else None
        if result := plan.results.get(name) or kept:
            status = "kept" if result is kept else _status_of(result)
            args = result.get("args") or _filled_in(result["step"], values)
            progress[name] = Standing(step, status, args, _said_by(result))
        else:
            progress[name] = Standing(step, "unfinished", _filled_in(step, values))
    return progress


def _without_inputs(step: Step) -> Step:
    if "tool" in step:
        return {"id": step["id"], "tool": step["tool"]}
    return {"id": step["id"], "goal": step["goal"].replace("${", "$${")}


def _status_of(result: StepResult) -> str:
    if result["ok"]:
        return "done"
    if "halted" in result:
        return "unfinished"
    return "not run" if failure_in(result).get("type") == "skipped" else "failed"


def _said_by(result: StepResult) -> str:
    return result_text(result) if result["ok"] else as_text(failure_in(result).get("error", result["value"]))


def _filled_in(step: Step, values: dict[str, Any]) -> dict[str, Any]:
    args = step.get("args", {})
    try:
        return dict(substitute(args, values))
    except LookupError:
        return args


@dataclass(frozen=True)
class TreeLayout:
    children: dict[str | None, list[Thought]]
    best: set[str]
    marks: dict[str, str]


def tree_layout(tree: Tree, *, may_go_on: bool) -> TreeLayout:
    """A thought is pruned if the search ended without going on from it."""
    leaf, children = best_leaf(tree), children_by_parent(tree)
    best = {thought["id"] for thought in lineage(tree, leaf["id"])} if leaf else set()
    marks = {}
    for name, thought in tree.items():
        is_refuted = thought.get("final") and thought.get("passed") is False
        if "error" in thought or thought.get("ok") is False or is_refuted:
            marks[name] = "failed"
        elif thought.get("passed"):
            marks[name] = "passed"
        elif thought.get("expanded") and not children[name]:
            marks[name] = "dead end"
        elif not (may_go_on or name in (ROOT, *best) or thought.get("expanded") or thought.get("final")):
            marks[name] = "pruned"
    return TreeLayout(children, best, marks)

"""A plan or a tree of thoughts as a Mermaid flowchart."""

from collections.abc import Mapping
from typing import Any

from planloom.errors import ConfigError
from planloom.plumbing.data import shorten
from planloom.state.plan import Step, StepResult, dependencies
from planloom.state.tree import Tree, best_leaf, lineage


def draw(state: Mapping[str, Any], *, is_answered: bool) -> str:
    if tree := state.get("tree"):
        return draw_tree(tree, best["id"] if is_answered and (best := best_leaf(tree)) else None)
    if "plan" in state:
        return draw_plan(state["plan"], state["results"])
    raise ConfigError("Only a tree_of_thoughts or plan_execute run can be drawn. Try agent.get_graph().")


def draw_tree(tree: Tree, best: str | None) -> str:
    """Each thought with its score, and the winning path in bold."""
    winning = {thought["id"] for thought in lineage(tree, best)} if best else set()
    lines = ["flowchart TD", '    t0(["task"])']
    for thought in tree.values():
        if thought["parent"] is not None:
            score = f"<br>{thought['score']:.3g}" if "score" in thought else ""
            mark = "<br>passed" if thought.get("passed") else ""
            arrow = "==>" if thought["id"] in winning else "-->"
            lines.append(
                f'    t{thought["parent"]} {arrow} t{thought["id"]}["{_label(thought["text"])}{score}{mark}"]'
            )
    return "\n".join([*lines, *(f"    style t{i} stroke-width:4px" for i in tree if i in winning)])


def draw_plan(plan: list[Step], results: dict[str, StepResult]) -> str:
    """Each step with how it went, and an arrow from each of its inputs."""
    steps = {i: result["step"] for i, result in results.items() if result["ok"]} | {s["id"]: s for s in plan}
    numbers = {step_id: n for n, step_id in enumerate(steps)}
    lines = ["flowchart TD"]
    for step_id, step in steps.items():
        mark = "" if step_id not in results else "<br>done" if results[step_id]["ok"] else "<br>failed"
        label = _label(f"{step_id}: {step.get('tool') or step.get('goal')}")
        lines.append(f'    s{numbers[step_id]}["{label}{mark}"]')
        lines += (f"    s{numbers[i]} --> s{numbers[step_id]}" for i in dependencies(step) if i in numbers)
    return "\n".join(lines)


def _label(text: str) -> str:
    """Anything that Mermaid or a browser could act on becomes a character code."""
    flat = shorten(" ".join(text.split()), 80)
    return "".join(c if c.isalnum() or c in " .,:=+-/" else f"#{ord(c)};" for c in flat)

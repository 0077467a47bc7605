"""The manual's diagrams are the real graphs. `python -m tests.test_diagrams` draws them again."""

import re

from planloom.testing import ScriptedModel
from tests.support.agents import PATTERNS, build
from tests.support.system import ROOT

PAGE = ROOT / "docs/patterns.md"
OPTIONS = {
    "react": {"verify": print},
    "tree_of_thoughts": {"verify": print},
    "plan_execute": {"review": True},
}


def diagram(pattern):
    def name(node):
        return {"__start__": "START((start))", "__end__": "END((end))"}.get(node, node)

    edges = build(pattern, ScriptedModel(), **OPTIONS.get(pattern, {})).get_graph().edges
    lines = sorted(
        f"    {name(e.source)} {'-.->' if e.conditional else '-->'} {name(e.target)}" for e in edges
    )
    return "\n".join(
        [f"<!-- graph: {pattern} -->", "```mermaid", "flowchart LR", *lines, "```", "<!-- end -->"]
    )


def test_each_patterns_diagram_is_current():
    assert [pattern for pattern in PATTERNS if diagram(pattern) not in PAGE.read_text()] == []


if __name__ == "__main__":
    PAGE.write_text(
        re.sub(r"<!-- graph: (\w+) -->.*?<!-- end -->", lambda m: diagram(m[1]), PAGE.read_text(), flags=re.S)
    )

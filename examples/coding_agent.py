"""A coding agent that mends a failing test under Reflexion: `python -m examples.coding_agent`.

PLANLOOM_MODEL chooses the model, or else a scripted stand-in plays it. The check runs the code that the model
has edited, outside any sandbox: with a real model, run this in a container.
"""

import os
import sys
import tempfile
from pathlib import Path
from typing import Any

from planloom import Agent, checks, reflexion
from planloom.kits import code_tool, file_tools, skills_tool, todo_tool
from planloom.testing import ScriptedModel, call

TASK = "test_prices.py fails. Mend the code, and leave the test as it is."
SOURCE = "def discounted(cents, percent):\n    return cents - percent\n"
TEST = """import unittest

from prices import discounted


class Prices(unittest.TestCase):
    def test_a_discount_is_rounded_down(self):
        self.assertEqual(discounted(999, 10), 899)
"""
FIX = "cents * (100 - percent) // 100"


def build(model: Any, project: Path) -> Agent:
    tools = [*file_tools(project), skills_tool(Path(__file__).with_name("skills")), todo_tool(), code_tool()]
    tests_pass = checks.command([sys.executable, "-B", "-m", "unittest"], cwd=project)
    # A failed attempt's edits are undone before the next one starts.
    return reflexion(model, tools, verify=tests_pass)


def write_project(project: Path) -> None:
    (project / "prices.py").write_text(SOURCE)
    (project / "test_prices.py").write_text(TEST)


def stand_in() -> ScriptedModel:
    def attempt(fix: str) -> list[Any]:
        return [
            [
                call("load_skill", name="mend-a-test"),
                call("write_todos", items=[{"text": "Mend discounted"}]),
            ],
            call("run_python", code="{name: read_file(name) for name in list_files()}"),
            call("edit_file", path="prices.py", old="cents - percent", new=fix),
            f"discounted() now returns {fix}.",
        ]

    lesson = "The test wants whole cents, rounded down."
    return ScriptedModel([*attempt("cents * (1 - percent / 100)"), lesson, *attempt(FIX)])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder))
        run = build(os.environ.get("PLANLOOM_MODEL") or stand_in(), Path(folder)).run(TASK)
        print(f"{run.status}, after {len(run.state['attempts'])} attempt(s): {run.answer}")
        print(Path(folder, "prices.py").read_text())

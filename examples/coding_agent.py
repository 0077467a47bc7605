"""A coding agent that mends a failing test in a sandbox: `python -m examples.coding_agent`.

It needs Linux and bubblewrap. PLANLOOM_MODEL chooses the model, or else a scripted stand-in plays it.
"""

import json
import os
import shlex
import sys
import tempfile
from pathlib import Path

from langchain_core.language_models import BaseChatModel

from planloom import Agent, Verdict, current_run, reflexion
from planloom.kits import Bubblewrap, code_tool, file_tools, shell_tool, skills_tool
from planloom.testing import ScriptedModel, Sent, call

RUN_TESTS = "python3 -B -m unittest"
TASK = f"`{RUN_TESTS}` fails. Mend the code, and leave the test as it is."
SOURCE = "def discounted(cents, percent):\n    return cents - percent\n"
TEST = """import unittest

from prices import discounted


class Prices(unittest.TestCase):
    def test_a_discount_is_rounded_down(self):
        self.assertEqual(discounted(999, 10), 899)
"""
FIX = "cents * (100 - percent) // 100"


def build(model: str | BaseChatModel, project: Path, db: str | None = None) -> Agent:
    python = sys.base_prefix  # it may be outside /usr, where the sandbox would not see it
    sandbox = Bubblewrap(project, read_only=[python], env={"PATH": f"{python}/bin:/usr/bin:/bin"})
    shell = shell_tool(sandbox, seconds=30, output_kb=3)  # short enough to come whole, for the check to read
    skills = skills_tool(Path(__file__).with_name("skills"))
    tools = [*file_tools(project), shell, code_tool(parallel=True), skills]
    # A failed attempt's edits are undone before the next. One tool runs at a time, since they share a folder.
    return reflexion(model, tools, verify=tests_pass, concurrency=1, db=db)


def tests_pass(task: str, answer: object) -> Verdict:
    """The model's word is not taken for it. The test is written afresh, in case the model has changed it."""
    command = f"printf %s {shlex.quote(TEST)} > test_prices.py && {RUN_TESTS}"
    ran = current_run().call_tool("run_command", {"command": command})
    return Verdict(ran.status == "success" and json.loads(ran.text)["exit_code"] == 0, ran.text)


def write_project(project: Path) -> None:
    (project / "prices.py").write_text(SOURCE)
    (project / "test_prices.py").write_text(TEST)


def stand_in(sent: Sent) -> object:
    """Plays the model: its first fix is wrong, and with the lesson from that it gets it right."""
    lesson = "The test wants whole cents, rounded down."
    fix = FIX if lesson in sent.text else "cents * (1 - percent / 100)"
    steps = [
        call("load_skill", name="mend-a-test"),
        call("run_python", code="parallel([('read_file', {'path': path}) for path in list_files()])"),
        call("edit_file", path="prices.py", old="cents - percent", new=fix),
        call("run_command", command=RUN_TESTS),
        f"discounted() now returns {fix}.",
    ]
    return steps[sum(message.type == "tool" for message in sent.messages)] if sent.tools else lesson


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        write_project(Path(folder))
        run = build(os.environ.get("PLANLOOM_MODEL") or ScriptedModel(stand_in), Path(folder)).run(TASK)
        print(f"{run.status}, after {len(run.state['attempts'])} attempt(s): {run.answer}")

"""GPT-4's HumanEval attempts from the LATS paper, through `reflexion`, with each test really run."""

import asyncio
import sys

from planloom import checks, reflexion
from planloom.testing import ScriptedModel
from tests.support.recordings import recording


async def replay(problem):
    python = checks.command([sys.executable, "-I", "-S", "-"], timeout=20)

    async def passes_its_test(task, answer):
        # The prompt comes first, as in HumanEval's own runner: it defines helpers that the tests use.
        parts = [task, answer, problem["test"], f"check({problem['entry_point']})"]
        return await python(task, "\n".join(parts))

    model = ScriptedModel([problem["first_code"], problem["first_reflection"], problem["final_code"]])
    return await reflexion(model, verify=passes_its_test, attempts=2).arun(problem["prompt"])


def test_goes_from_36_to_44_of_49():
    runs = [asyncio.run(replay(problem)) for problem in recording("lats-humaneval/problems.jsonl")]
    solved_at = [len(run.state["attempts"]) for run in runs if run.status == "completed"]

    assert (solved_at.count(1), len(solved_at), len(runs)) == (36, 44, 49)

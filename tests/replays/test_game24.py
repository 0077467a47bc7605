"""GPT-4's proposals and values from the Tree of Thoughts paper, through `tree_of_thoughts`."""

import pytest

from planloom import tree_of_thoughts
from planloom.demo.game24 import makes_24
from planloom.testing import ScriptedModel
from tests.support.recordings import recording


def is_solution(puzzle, answer):
    return makes_24(puzzle, answer.lower().replace("answer: ", "")).passed


def replay(record, verify):
    children = {
        tuple(expansion["path"]): expansion["children"] for expansion in reversed(record["expansions"])
    }

    async def propose(task, path):
        return [child["thought"] for child in children[tuple(path)]]

    async def evaluate(task, path):
        return next(child["value"] for child in children[tuple(path[:-1])] if child["thought"] == path[-1])

    agent = tree_of_thoughts(
        ScriptedModel(), breadth=100, beam=5, depth=4, propose=propose, evaluate=evaluate, verify=verify
    )
    return agent.run(record["puzzle"])


@pytest.mark.parametrize(("verify", "expected"), [(None, 38), (is_solution, 42)])
def test_solves_as_many_as_the_paper_did(verify, expected):
    runs = {record["puzzle"]: replay(record, verify) for record in recording("tot-game24/runs.jsonl")}
    solved = {puzzle for puzzle, run in runs.items() if is_solution(puzzle, run.answer)}

    assert (len(solved), len(runs)) == (expected, 66)
    assert not any("error" in thought for run in runs.values() for thought in run.state["tree"].values())
    if verify:
        assert solved == {puzzle for puzzle, run in runs.items() if run.status == "completed"}

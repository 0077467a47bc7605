"""Runs that today's patterns would judge otherwise still replay as they went.

The fixtures were written by running this file at commit 306596f. Never rewrite them.
"""

import tempfile
from pathlib import Path

import pytest

from planloom import Threads, plan_execute, react, reflexion, tool, tree_of_thoughts
from planloom.testing import ReplayError, ScriptedModel, call, replay

FOLDER = Path(__file__).parents[1] / "fixtures/first-release"


@tool(effect="read")
def search(query: str) -> list[str]:
    """Search."""
    return ["x" * 3000 + query] if query.startswith("page") else []


def send(to: str) -> dict[str, str]:
    """Send."""
    return {"error": "refused"}


STEPS = [
    {"id": "a", "tool": "search", "args": {"query": "ann"}},
    {"id": "b", "tool": "send", "args": {"to": "${a} "}},
    {"id": "c", "goal": "Sum up.", "after": ["b"], "done_when": "It is short."},
]
WORDINGS = ["refunds", "money back", "returns", "the policy", "rules", "terms"]
CASES = {
    "empty-input": (plan_execute, {}, [{"steps": []}, {"steps": STEPS}, "I could not.", {"passed": True}]),
    "ready-made-executor": (
        lambda model, tools, **options: plan_execute(model, executor=react(model, tools), **options),
        {},
        [
            {"steps": [{"id": "a", "goal": "Look."}, {"id": "b", "goal": "Send ${a}."}]},
            "[]",
            call("send", to="ann"),
            "Sent.",
        ],
    ),
    "reworded-calls": (react, {}, [call("search", query=query) for query in WORDINGS]),
    "long-attempt": (
        reflexion,
        {},
        [
            *(call("search", query=f"page {n}") for n in range(3)),
            "No.",
            {"passed": False},
            "Lesson.",
            "Done.",
            {"passed": True},
        ],
    ),
    "final-answer": (
        lambda model, tools, **options: tree_of_thoughts(model, **options),
        {"verify": lambda task, answer: answer == "Done.", "breadth": 2},
        [
            {"thoughts": ["Answer: no", "Final answer: 1"]},
            {"score": 5},
            {"score": 5},
            {"thoughts": ["Answer: Done."]},
        ],
    ),
}


def agent(name, prompt="Be exact.", **more):
    build, options, script = CASES[name]
    return build(ScriptedModel([*script, "Done."]), [search, send], prompt=prompt, **options, **more)


@pytest.mark.parametrize("name", CASES)
def test_it_replays_and_still_notices_a_change_to_the_users_prompt(name):
    assert replay(FOLDER / f"{name}.json", agent(name)).answer == "Done."
    with pytest.raises(ReplayError, match="Be brief"):
        replay(FOLDER / f"{name}.json", agent(name, "Be brief."))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        for case in CASES:
            if not (FOLDER / f"{case}.json").exists():
                agent(case, db=(db := f"sqlite:///{folder}/threads.db")).run("Go.", thread_id=case)
                Threads(db).export(case, FOLDER / f"{case}.json")

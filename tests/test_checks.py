import asyncio
import functools
import sys

import pytest
from pydantic import BaseModel

from planloom import checks, react, teams
from planloom.errors import ConfigError
from planloom.testing import ScriptedModel
from tests.support.agents import PATTERNS, build


class Point(BaseModel):
    x: int


@pytest.mark.parametrize(
    ("checker", "wrong", "right", "feedback"),
    [
        (checks.exact("Paris"), "paris", " Paris\n", "not the expected answer"),
        (checks.exact("Paris", ignore_case=True), "Lyon", "PARIS", "not the expected answer"),
        (checks.schema(Point), '{"x": "one"}', 'Here: {"x": 1}', "x: Input should be a valid integer"),
        (
            checks.command([sys.executable, "-"]),
            "assert 1 > 2, 'no'",
            "Try:\n```python\npass\n```",
            "AssertionError: no",
        ),
    ],
)
def test_a_checker_fails_with_feedback_and_then_passes(checker, wrong, right, feedback):
    model = ScriptedModel([wrong, right])

    assert react(model, verify=checker).run("Go.").answer == right
    assert feedback in model.calls[1].messages[-1].text


def test_a_command_that_hangs_is_killed():
    verdict = asyncio.run(checks.command([sys.executable, "-"], timeout=0.1)("", "while True: pass"))

    assert (verdict.passed, verdict.feedback) == (False, "The check was still running after 0.1 seconds.")


def test_a_rubric_is_judged_in_a_fresh_context_under_the_budget():
    judge = ScriptedModel([{"passed": False, "feedback": "Say please."}, {"passed": True}])
    run = react(
        ScriptedModel(["Go away.", "Please go."]), verify=checks.rubric("It is polite."), judge=judge
    ).run("Ask.")

    assert (run.answer, run.usage.steps) == ("Please go.", 4)
    assert "It is polite." in judge.calls[1].text
    assert "Go away." not in judge.calls[1].text


def checked_by(taker, verify):
    if taker == "pipeline":
        return teams.pipeline([react(ScriptedModel()), verify])
    if taker == "best_of":
        return teams.best_of(react(ScriptedModel()), verify=verify)
    return build(taker, ScriptedModel(), verify=verify)


@pytest.mark.parametrize("taker", [*PATTERNS, "best_of", "pipeline"])
@pytest.mark.parametrize("name", checks.__all__)
def test_a_check_without_its_parentheses_is_refused_when_the_agent_is_built(taker, name):
    with pytest.raises(ConfigError, match=rf"checks\.{name} makes one, so call it: checks\.{name}\(\w*\)"):
        checked_by(taker, getattr(checks, name))


def test_so_is_any_function_that_cannot_take_a_task_and_an_answer():
    def is_short(answer): ...

    with pytest.raises(ConfigError, match=r"function of \(task, answer\)\. is_short takes \(answer\)"):
        checked_by("react", is_short)


def test_a_decorator_may_adapt_one():
    def is_short(answer):
        return len(answer) < 5

    adapted = functools.wraps(is_short)(lambda task, answer: is_short(answer))

    assert react(ScriptedModel(["Too long.", "Hi."]), verify=adapted).run("Go.").answer == "Hi."

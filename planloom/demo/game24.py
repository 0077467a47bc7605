"""Tree of Thoughts: the Game of 24, with an exact checker."""

import re
from collections.abc import Iterator
from contextlib import suppress
from itertools import permutations
from typing import Any

from planloom.agents.agent import Agent
from planloom.demo.arithmetic import value_of
from planloom.demo.example import Example, Setting
from planloom.graphs.tree_of_thoughts import tree_of_thoughts
from planloom.state.verdict import Verdict
from planloom.testing.scripted import Sent

TASK = "Make 24 from 4 9 10 13"
_PROMPT = (
    "In the Game of 24, use each of four numbers once, with + - * /. A step combines two of the numbers "
    "left, as in '13 - 9 = 4 (left: 4, 4, 10)'. The answer is one expression, as in '(1 + 2 + 3) * 4'."
)


def numbers_in(task: str) -> list[str]:
    return re.findall(r"\d+", task)[-4:]


def makes_24(task: str, answer: str) -> Verdict:
    expression = answer.partition("=")[0]
    if sorted(re.findall(r"\d+", expression)) != sorted(numbers_in(task)):
        return Verdict(False, "Use each of the four numbers exactly once.")
    try:
        value = value_of(expression)
    except ValueError as error:
        return Verdict(False, str(error))
    return Verdict(value == 24, f"It comes to {value}.")


def build(setting: Setting) -> Agent:
    prompt, verify = (_PROMPT, makes_24) if setting.checked else ("", None)
    return tree_of_thoughts(setting.model, name="game24", prompt=prompt, verify=verify, db=setting.db)


def stand_in(sent: Sent) -> Any:
    """Plays by brute force, listing the terms left after each step."""
    question = sent.messages[-1].text
    left = re.findall(r"^\d+\. .*left: (.*)$", question, re.MULTILINE)
    terms = (
        left[-1].split(", ")
        if left
        else numbers_in(question.rpartition("Task:\n")[2].partition("\n\nSteps")[0])
    )
    if "Propose up to" not in question:
        return {"score": 9 if left and _is_solvable(terms) else 1}
    moves = sorted(_moves(terms), key=_is_solvable, reverse=True)
    some = [*moves[-1:], *moves[:2]]
    return {"thoughts": [f"Answer: {m[0][1:-1]}" if len(m) == 1 else f"left: {', '.join(m)}" for m in some]}


def _moves(terms: list[str]) -> Iterator[list[str]]:
    for i, j in permutations(range(len(terms)), 2):
        rest = [term for k, term in enumerate(terms) if k not in (i, j)]
        yield from ([f"({terms[i]} {sign} {terms[j]})", *rest] for sign in ("+-*/" if i < j else "-/"))


def _is_solvable(terms: list[str]) -> bool:
    if len(terms) > 1:
        return any(map(_is_solvable, _moves(terms)))
    with suppress(ValueError):
        return value_of(terms[0]) == 24
    return False


EXAMPLE = Example(TASK, build, stand_in)

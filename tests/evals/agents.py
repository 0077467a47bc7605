"""Agents for the command line's evals."""

import os
import time
from pathlib import Path

from planloom import Model, react
from planloom.testing import ScriptedModel


def adding(sent):
    task = sent.messages[-1].text
    if log := os.environ.get("EVAL_LOG"):
        with Path(log).open("a") as file:
            file.write(f"{task}\n")
    if task == os.environ.get("HANG_AT"):
        time.sleep(600)
    return "0" if task == os.environ.get("WRONG_AT") else str(sum(map(int, task.split("+"))))


good = react(Model(ScriptedModel(adding), price={"input": 3, "output": 15}))
lazy = react(ScriptedModel(lambda sent: "2"))


def is_even(case, trial):
    return int(trial.answer) % 2 == 0

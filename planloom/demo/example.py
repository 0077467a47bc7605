"""What an example consists of."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from planloom.agents.agent import Agent
from planloom.models.model import ModelLike
from planloom.testing.scripted import ScriptedModel, Sent


@dataclass(frozen=True)
class Setting:
    model: ModelLike
    db: str
    folder: Path  # for the example's own data
    checked: bool  # False for a task of the user's own, which the example's checker would not fit


@dataclass(frozen=True)
class Example:
    task: str
    build: Callable[[Setting], Agent]
    stand_in: Callable[[Sent], Any]  # plays the model when there is none

    def agent(self, model: ModelLike | None, db: str, folder: Path, *, checked: bool = True) -> Agent:
        return self.build(Setting(model or ScriptedModel(self.stand_in), db, folder, checked))


def last_request(sent: Sent) -> str:
    return next(message.text for message in reversed(sent.messages) if message.type == "human")


def off_script(task: str) -> str:
    return f'I am a scripted stand-in, and know only tasks like "{task}" Set PLANLOOM_MODEL for a real model.'

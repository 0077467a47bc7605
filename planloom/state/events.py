"""Progress events, sent on LangGraph's `custom` stream. Each says which agent sent it."""

from typing import Any, Literal, TypeAlias

from typing_extensions import TypedDict

from planloom.state.plan import Step


class ModelCalled(TypedDict):
    event: Literal["model_called"]
    role: str
    usage: dict[str, Any]  # the whole run's, so far


class ToolStarted(TypedDict):
    event: Literal["tool_started"]
    name: str
    args: dict[str, Any]


class ToolFinished(TypedDict):
    event: Literal["tool_finished"]
    name: str
    ok: bool
    preview: str


class Planned(TypedDict):
    event: Literal["planned"]
    steps: list[Step]


class StepFinished(TypedDict):
    event: Literal["step_finished"]
    id: str
    ok: bool


class ThoughtScored(TypedDict):
    event: Literal["thought_scored"]
    path: list[str]
    score: float


class AnswerChecked(TypedDict):
    event: Literal["answer_checked"]
    passed: bool
    feedback: str


class LessonLearned(TypedDict):
    event: Literal["lesson_learned"]
    lesson: str


Event: TypeAlias = (
    ModelCalled
    | ToolStarted
    | ToolFinished
    | Planned
    | StepFinished
    | ThoughtScored
    | AnswerChecked
    | LessonLearned
)

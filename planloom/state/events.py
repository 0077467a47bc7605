"""Progress events, sent on LangGraph's `custom` stream. Each says which agent sent it."""

from typing import Any, Literal, NotRequired, TypeAlias

from typing_extensions import TypedDict

from planloom.state.plan import Step


class _Sent(TypedDict):
    agent: NotRequired[str]  # filled in as it is sent


class ModelCalled(_Sent):
    event: Literal["model_called"]
    role: str
    usage: dict[str, Any]  # the whole run's, so far


class ToolStarted(_Sent):
    event: Literal["tool_started"]
    name: str
    args: dict[str, Any]


class ToolFinished(_Sent):
    event: Literal["tool_finished"]
    name: str
    ok: bool
    preview: str


class Planned(_Sent):
    event: Literal["planned"]
    steps: list[Step]


class StepFinished(_Sent):
    event: Literal["step_finished"]
    id: str
    ok: bool


class ThoughtScored(_Sent):
    event: Literal["thought_scored"]
    path: list[str]
    score: float


class AnswerChecked(_Sent):
    event: Literal["answer_checked"]
    passed: bool
    feedback: str


class LessonLearned(_Sent):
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

"""A run's events, on LangGraph's `custom` stream and from `join_stream`. Each says which agent sent it."""

from typing import Any, Literal, NotRequired, TypeAlias, get_args

from typing_extensions import TypedDict

from planloom.state.plan import Step


class _Sent(TypedDict):
    agent: NotRequired[str]  # filled in as it is sent
    seq: NotRequired[int]  # these two, by `join_stream`
    run_id: NotRequired[str]


class ModelCalled(_Sent):
    event: Literal["model_called"]
    role: str
    usage: dict[str, Any]  # the whole run's, so far


class ToolStarted(_Sent):
    event: Literal["tool_started"]
    tool_call_id: str
    name: str
    args: dict[str, Any]


class ToolFinished(_Sent):
    event: Literal["tool_finished"]
    tool_call_id: str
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


class Text(_Sent):
    """More of a message to the user. Only `join_stream` has these; `stream` has its `messages` mode."""

    event: Literal["text"]
    message_id: str
    text: str


class TextDiscarded(_Sent):
    """That message broke off or was not whole. Take back what was shown of it."""

    event: Literal["text_discarded"]
    message_id: str


class RequestOpened(_Sent):
    event: Literal["request_opened"]
    request: dict[str, Any]  # a `Request`, as plain data


class RequestDecided(_Sent):
    event: Literal["request_decided"]
    request_id: str
    tool_call_id: str
    decision: dict[str, Any]  # a `Decision`, as plain data


class RunEnded(_Sent):
    """The last event. A run that waits, or has failed, has more once it is resumed."""

    event: Literal["run_ended"]
    status: str
    reason: str
    answer: Any


Event: TypeAlias = (
    ModelCalled
    | ToolStarted
    | ToolFinished
    | Planned
    | StepFinished
    | ThoughtScored
    | AnswerChecked
    | LessonLearned
    | Text
    | TextDiscarded
    | RequestOpened
    | RequestDecided
    | RunEnded
)
BUILT_IN_EVENTS = frozenset(get_args(kind.__annotations__["event"])[0] for kind in get_args(Event))

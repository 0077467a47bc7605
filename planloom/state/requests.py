"""Questions for people, and their answers."""

from datetime import datetime
from typing import Any, Literal, Self, TypeAlias

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from planloom.errors import DecisionError
from planloom.plumbing.data import explain, plain, shorten

RequestType: TypeAlias = Literal["tool_approval", "plan_review", "question", "unknown_outcome"]
DecisionType: TypeAlias = Literal["approve", "edit", "reject", "respond"]

ALLOWED: dict[RequestType, tuple[DecisionType, ...]] = {
    "tool_approval": ("approve", "edit", "reject", "respond"),
    "plan_review": ("approve", "edit", "reject", "respond"),
    "unknown_outcome": ("approve", "reject", "respond"),
    "question": ("respond", "reject"),
}


class Request(BaseModel):
    """Something a run waits for a person to decide. `reason` is the model's own account of the call."""

    model_config = ConfigDict(frozen=True)

    id: str
    type: RequestType
    thread_id: str
    agent: str
    name: str
    args: dict[str, Any]
    tool_call_id: str
    description: str
    task: str
    reason: str
    warnings: list[str]
    created_at: datetime
    expires_at: datetime | None


class EditedAction(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str
    args: dict[str, Any]


class Decision(BaseModel):
    """A person's answer to a request."""

    model_config = ConfigDict(extra="forbid")

    type: DecisionType
    message: str | None = None
    edited_action: EditedAction | None = None
    by: str | None = Field(default=None, pattern=r"\S")
    request: str | None = None
    args: dict[str, Any] | None = None  # as the person saw them

    @model_validator(mode="after")
    def _is_whole(self) -> Self:
        if (self.type == "edit") != (self.edited_action is not None):
            raise ValueError("`edited_action` goes with type 'edit', which needs it")
        if self.type == "respond" and self.message is None:
            raise ValueError("type 'respond' needs a `message`")
        return self


DECISION_SCHEMA = Decision.model_json_schema()


def parse_decision(value: object) -> Decision:
    try:
        return Decision.model_validate(plain(value))
    except ValidationError as error:
        raise DecisionError(
            f"{shorten(repr(value), 200)} is not a decision ({explain(error)}). Send {{'type': 'approve'}}, "
            "{'type': 'reject', 'message': ...}, {'type': 'respond', 'message': ...} or "
            "{'type': 'edit', 'edited_action': {'name': ..., 'args': {...}}}."
        ) from None

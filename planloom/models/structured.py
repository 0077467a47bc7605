"""Asking for JSON, and reading it. No tool is forced, so this works together with thinking."""

from collections.abc import Iterable
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from planloom.models.replies import json_values
from planloom.plumbing.data import as_text, explain

M = TypeVar("M", bound=BaseModel)


class UnreadableError(ValueError):
    """The text holds nothing of the shape that was asked for."""


def json_instruction(shape: type[BaseModel]) -> str:
    schema = as_text(shape.model_json_schema())
    return f"Give your final answer as one JSON object, and nothing else. It must fit this schema:\n{schema}"


def read_as(shape: type[M], text: str, also: Iterable[Any] = ()) -> M:
    fault = "it holds no JSON object"
    for value in [*json_values(text), *also]:
        try:
            return shape.model_validate_json(as_text(value))
        except ValidationError as error:
            fault = explain(error)
    raise UnreadableError(fault)

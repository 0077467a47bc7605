"""Asking for JSON, and reading it. No tool is forced, so this works together with thinking."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from planloom.plumbing.data import as_text, explain

_MOST_JSON_STARTS = 200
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


def json_values(text: str) -> Iterator[Any]:
    """Each JSON object or array in `text`, whatever prose or code fence surrounds it."""
    decoder = json.JSONDecoder(strict=False)
    position = 0
    for _ in range(_MOST_JSON_STARTS):
        if not (start := re.compile(r"[{\[]").search(text, position)):
            return
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            position = _end_of_broken(text, start.start())
        else:
            yield value


def _end_of_broken(text: str, start: int) -> int:
    """Where to look next. A whole part of a broken object must not pass for the reply."""
    if not re.compile(r"""[\[\s]*\{\s*["']""").match(text, start):
        return start + 1
    depth = 0
    for token in re.compile(r'"(?:[^"\\]|\\.)*"|[{}\[\]]').finditer(text, start):
        depth += (token[0] in "{[") - (token[0] in "}]")
        if not depth:
            return token.end()
    return len(text)


def fits(output: type[BaseModel], answer: Any) -> bool:
    try:
        output.model_validate_json(json.dumps(answer))
    except ValidationError:
        return False
    return True


def as_json_data(instance: BaseModel) -> Any:
    return instance.model_dump(mode="json", by_alias=True, round_trip=True)

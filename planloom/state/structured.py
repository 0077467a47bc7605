"""Asking for a value of any type that pydantic takes, and reading it out of a reply."""

import functools
import json
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from typing import Any, Generic, NotRequired, TypeAlias, TypeVar, cast, get_args, get_origin

from cachetools import LRUCache, cached
from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from typing_extensions import TypedDict, TypeForm

from planloom.errors import ConfigError
from planloom.plumbing.data import as_text, explain, plain, shorten

T = TypeVar("T")
Shape: TypeAlias = TypeForm[Any]

_MOST_JSON_STARTS = 200
_THINKING = "(?:think|thinking|thought|reasoning)"  # the tags of models that reason in their text
_START_OF_THINKING = re.compile(rf"\s*<{_THINKING}>", re.IGNORECASE)
_END_OF_THINKING = re.compile(rf"</{_THINKING}>", re.IGNORECASE)
_JSON_OR_END = re.compile(rf"[{{\[]|</{_THINKING}>", re.IGNORECASE)


class UnreadableError(ValueError):
    """The text holds nothing of the shape that was asked for."""


class Answered(TypedDict):
    """An answer as plain data. Validators that change a value must not be run on their own result."""

    answer: Any
    source: NotRequired[Any]  # what they were given, if `answer` would not read back as itself


def as_written(record: Answered) -> Any:
    """The data from which `output=` makes this answer."""
    return record.get("source", record["answer"])


@dataclass(frozen=True)
class Reading(Generic[T]):
    shape: TypeForm[T]
    written: object
    value: T

    def as_data(self) -> Answered:
        answer = as_json_data(self.value, self.shape)
        with suppress(ValidationError):
            if answer == self.written or validated(self.shape, answer) == self.value:
                return {"answer": answer}
        return {"answer": answer, "source": plain(self.written)}


def check_shape(shape: Shape) -> None:
    try:
        schema_of(shape)
    except (PydanticUserError, TypeError, NameError, SyntaxError) as error:
        raise ConfigError(
            "output= must be a type that pydantic can read from JSON, such as a model class or list[Order]; "
            f"got {shorten(repr(shape), 200)}."
        ) from error


def name_of(shape: Shape) -> str:
    return shape.__name__ if isinstance(shape, type) else re.sub(r"[\w<>]+\.", "", str(shape))


def schema_of(shape: Shape) -> dict[str, Any]:
    return _compiled(shape).schema


def json_instruction(shape: Shape) -> str:
    kind, schema = "object" if _is_object(shape) else "value", as_text(schema_of(shape))
    return f"Give your final answer as one JSON {kind}, and nothing else. It must fit this schema:\n{schema}"


def _is_object(shape: Shape) -> bool:
    return (schema := schema_of(shape)).get("type") == "object" or "$ref" in schema


def read(shape: TypeForm[T], text: str, also: Iterable[object] = ()) -> Reading[T]:
    """The one value of this shape in the text, or else in `also`. Drafts in its reasoning do not count."""
    values, said = _after_thinking(text)
    fault = "it holds no JSON object" if _is_object(shape) else "it is empty"
    for candidates in (values, also, () if _is_object(shape) else _scalars(said)):
        readings: list[Reading[T]] = []
        for written in {as_text([each]): each for each in candidates}.values():
            try:
                readings.append(Reading(shape, written, validated(shape, written)))
            except ValidationError as error:
                fault = explain(error) if not values or candidates is values else fault
        if any(other.value != readings[0].value for other in readings[1:]):
            raise UnreadableError("it holds several different answers, and must hold one")
        if readings:
            return readings[0]
    raise UnreadableError(fault)


def read_as(shape: TypeForm[T], text: str) -> T:
    return read(shape, text).value


def validated(shape: TypeForm[T], data: object) -> T:
    value: T = _compiled(shape).adapter.validate_json(json.dumps(plain(data)))
    return value


def fits(shape: Shape, data: object) -> bool:
    try:
        validated(shape, data)
    except ValidationError:
        return False
    return True


def is_instance_of(shape: Shape, value: object) -> bool:
    """Whether it is a model or a dataclass of this shape, or a list of them: its validators have then run."""
    if get_origin(shape) is list and isinstance(value, list):
        return all(is_instance_of(get_args(shape)[0], item) for item in value)
    is_class = isinstance(shape, type) and (issubclass(shape, BaseModel) or is_dataclass(shape))
    return is_class and isinstance(value, cast(type, shape))


def as_json_data(value: object, shape: Shape = Any) -> Any:
    dump = _compiled(shape).adapter.dump_python
    return plain(dump(value, mode="json", by_alias=True, round_trip=True))


class _Compiled:
    def __init__(self, shape: Shape) -> None:
        self.shape = shape  # held, so that its id lasts
        self.adapter = TypeAdapter[Any](shape)

    @functools.cached_property
    def schema(self) -> dict[str, Any]:
        return self.adapter.json_schema()


@cached(LRUCache(256), key=id, lock=threading.Lock())  # a type with annotations may have no hash
def _compiled(shape: Shape) -> _Compiled:
    return _Compiled(shape)


def json_values(text: str) -> list[Any]:
    """Each JSON object or array in `text`, whatever prose or fence surrounds it, but for its reasoning."""
    return _after_thinking(text)[0]


def without_thinking(text: str) -> str:
    return _after_thinking(text)[1]


def _after_thinking(text: str) -> tuple[list[Any], str]:
    """The JSON values after the reasoning, and the text there. A tag inside a JSON string is text."""
    decoder, values = json.JSONDecoder(strict=False), list[Any]()
    position = said_from = starts = 0
    while found := (_JSON_OR_END if starts < _MOST_JSON_STARTS else _END_OF_THINKING).search(text, position):
        if found[0] not in "{[":  # the chat template may have opened it, so all before this is reasoning
            values, starts, position = [], 0, (said_from := found.end())
            continue
        starts += 1
        try:
            value, position = decoder.raw_decode(text, found.start())
            values.append(value)
        except (ValueError, RecursionError):
            position = _end_of_broken(text, found.start())
            if closing := _END_OF_THINKING.search(text, found.start(), position):
                position = closing.start()
    is_still_thinking = _START_OF_THINKING.match(text, said_from)
    return ([], "") if is_still_thinking else (values, text[said_from:])


def _scalars(text: str) -> Iterator[object]:
    """A number, a quoted string or a bare word, perhaps in a code fence."""
    if bare := re.sub(r"^```(?:\w*\n)?|```$", "", text.strip()).strip():
        try:
            yield json.loads(bare)
        except (ValueError, RecursionError):
            yield bare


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

"""From the arguments that a model sent to the call of a tool's function."""

import inspect
import math
import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Set
from dataclasses import dataclass, field, is_dataclass
from decimal import Decimal
from functools import cached_property
from typing import Any, TypeAlias

from langgraph.prebuilt import ToolRuntime
from pydantic import BaseModel, ValidationError

from planloom.plumbing import threads
from planloom.plumbing.data import MOST_ITEMS, Reading, as_text, explain, plain, shorten, text_of
from planloom.state.schemas import schema_faults
from planloom.tools.context import ToolContext
from planloom.tools.exact_schema import exact_schema
from planloom.tools.json_text import without_json_text

KEY = "idempotency_key"
MOST_DEPTH = 100  # less than `plain` keeps, so that arguments which it has cut never run
_NAN = re.compile(r"\s*[+-]?nan\s*", re.IGNORECASE)
_NUMBER = re.compile(r"\s*[+-]?(\d[\d_]*(\.\d*)?|\.\d+)(e[+-]?\d{1,15})?\s*", re.IGNORECASE)

Injector: TypeAlias = Callable[[ToolRuntime[Any, Any]], object]


class InvalidArgumentsError(ValueError):
    pass


@dataclass(frozen=True)
class Parameters:
    schema: dict[str, Any]
    validate: Callable[[dict[str, Any]], dict[str, Any]]
    keyed: bool = False
    context_names: list[str] = field(default_factory=list)
    injected: dict[str, Injector] = field(default_factory=dict)  # LangChain's hidden parameters
    bound: Set[str] = frozenset()  # by a partial
    bound_values: Mapping[str, object] = field(default_factory=dict, repr=False)
    key_was_listed: bool = False  # in the JSON schema that the tool came with
    is_from_signature: bool = False
    takes_any_name: bool = False  # for its one input
    model: Callable[[], type[BaseModel]] | None = None  # if pydantic checks the arguments

    @cached_property
    def schema_for_edits(self) -> dict[str, Any]:
        """What a person's edit must fit, and a form is made from."""
        if not self.model:
            return self.schema
        exact, shown = exact_schema(self.model()), self.schema["properties"]
        properties = {name: exact["properties"].get(name, part) for name, part in shown.items()}
        return exact | {"properties": properties, "required": self.schema.get("required", [])}

    @property
    def was_shown_otherwise(self) -> bool:
        """By the first release, whose exports must still replay."""
        return bool(self.bound or self.key_was_listed or self.takes_any_name)

    def hidden(self, key: str, context: ToolContext) -> dict[str, Any]:
        return dict.fromkeys(self.context_names, context) | ({KEY: key} if self.keyed else {})

    def check(self, sent: dict[str, Any], *, decodes: bool = True) -> tuple[dict[str, Any], dict[str, Any]]:
        """The arguments as a person is to see them, and as the tool is to get them. The two share nothing."""
        try:
            return sent, self._validated(sent)
        except InvalidArgumentsError:
            if not decodes or (decoded := self.decoded(sent)) == sent:
                raise
        return decoded, self._validated(decoded)

    def decoded(self, args: dict[str, Any]) -> dict[str, Any]:
        decoded: dict[str, Any] = without_json_text(args, [self.schema], self.schema)
        return decoded

    def _validated(self, args: dict[str, Any]) -> dict[str, Any]:
        for name in self.bound & args.keys():
            # A stored call may repeat a bound value, which the first release showed as a default.
            if name not in self.bound_values or plain(self.bound_values[name]) != args[name]:
                raise InvalidArgumentsError(f"{name}: Extra inputs are not permitted")
        validated = self.validate(copied({name: args[name] for name in args if name not in self.bound}))
        _require_the_numbers_as_sent(args, validated)
        return validated


def copied(value: Any, depth: int = 0) -> Any:
    """For code that may change it, while the history and the ledger keep what was sent."""
    if depth > MOST_DEPTH:
        raise InvalidArgumentsError(f"they are nested more than {MOST_DEPTH} levels deep")
    if type(value) is dict:
        return {key: copied(item, depth + 1) for key, item in value.items()}
    return [copied(item, depth + 1) for item in value] if type(value) is list else value


def _leaves(value: object) -> Iterator[str | float]:
    waiting, seen = [value], set[int]()  # what a validator has looked up may be circular
    for each in waiting:
        if isinstance(each, str | int | float):
            yield each
        elif id(each) not in seen:
            seen.add(id(each))
            is_record = isinstance(each, BaseModel) or is_dataclass(type(each))
            parts = getattr(each, "__dict__", {}) if is_record else each
            if isinstance(parts, dict | list | tuple | set):
                waiting += parts.values() if isinstance(parts, dict) else parts


def _require_the_numbers_as_sent(args: dict[str, Any], validated: dict[str, Any]) -> None:
    """A float rounds a long integer, and NaN would slip past an approval rule such as `amount > 100`."""
    doubtful = list(filter(_is_doubtful, _leaves(args)))
    got = set(_leaves(validated)) if doubtful else set()
    if any(isinstance(number, float) and math.isnan(number) for number in got):
        raise InvalidArgumentsError("NaN is not a finite number")
    for sent in doubtful:
        rounded = float(number := Decimal(sent))
        if rounded in got and got.isdisjoint([sent, number]) and Decimal(repr(rounded)) != number:
            said = shorten(str(sent), 100)
            raise InvalidArgumentsError(f"{said} has more digits than a float holds: it would be {rounded}")


def _is_doubtful(leaf: str | float) -> bool:
    if isinstance(leaf, str):
        return bool(_NAN.fullmatch(leaf) or (_NUMBER.fullmatch(leaf) and Decimal(leaf).copy_abs() > 2**53))
    return isinstance(leaf, int) and abs(leaf) > 2**53


def is_strict(model: type[BaseModel]) -> bool:
    def has_strict_part(schema: object) -> bool:
        if isinstance(schema, dict):
            parts = (part for key, part in schema.items() if key not in ("default", "strict_schema"))
            return schema.get("strict") is True or any(map(has_strict_part, parts))
        return isinstance(schema, list | tuple) and any(map(has_strict_part, schema))

    return has_strict_part(model.__pydantic_core_schema__)


def validator(model: type[BaseModel]) -> Callable[[dict[str, Any]], BaseModel]:
    # A strict model takes a date or an enum from JSON, but from Python only as an instance.
    wants_json = is_strict(model)

    def validate(args: dict[str, Any]) -> BaseModel:
        try:
            made = _from_json(model, args) if wants_json else model.model_validate(args)
            for name, value in vars(made).items():
                if isinstance(value, Iterator):  # an `Iterable` is checked as it is read, and reads once
                    vars(made)[name] = list(value)
        except ValidationError as error:
            raise InvalidArgumentsError(explain(error)) from None
        except Exception as error:  # a validator that did not expect what the model sent
            raise InvalidArgumentsError(f"{type(error).__name__}: {shorten(text_of(error), 500)}") from None
        return made

    return validate


def _from_json(model: type[BaseModel], args: dict[str, Any]) -> BaseModel:
    try:
        return model.model_validate_json(as_text(args))
    except ValidationError as error:
        # Behind a "before" validator, pydantic no longer knows that the text of a date came from JSON.
        is_only_text = all(isinstance(finding["input"], str | list) for finding in error.errors())
        if not is_only_text or schema_faults(model.model_json_schema(), plain(args)):
            raise
    return model.model_validate(args, strict=False)


def by_parameter(
    model: type[BaseModel], fields: Mapping[str, str]
) -> Callable[[dict[str, Any]], dict[str, Any]]:
    """A check by a model that stands for a signature. `fields` gives each parameter's field."""
    as_model = validator(model)

    def validate(args: dict[str, Any]) -> dict[str, Any]:
        made = as_model(args)
        named = {name: vars(made)[each] for name, each in fields.items()}
        return named | {key: value for key, value in (made.model_extra or {}).items() if key not in named}

    return validate


async def call_with_validated(
    function: Callable[..., Any], sent: dict[str, Any], validated: dict[str, Any], hidden: dict[str, Any]
) -> object:
    if inspect.isclass(function):  # it fills in its own defaults
        validated = {name: value for name, value in validated.items() if name in sent}
    args = validated | hidden
    if inspect.iscoroutinefunction(function):
        return await read_out_async(await function(**args))
    return await read_out_async(await threads.call(lambda: read_out(function(**args))))


def read_out(result: object) -> object:
    """As part of the call: a generator works as it is read, and a cursor only on its own thread."""
    if isinstance(result, AsyncIterator):
        return result
    reading = Reading(result)
    for each in reading.iterators():
        reading.keep(each, each if isinstance(each, Iterator) else threads.run_sync(_items_of(each)))
    return reading.value()


async def read_out_async(result: object) -> object:
    reading = Reading(result)
    for each in reading.iterators():
        reading.keep(each, each if isinstance(each, Iterator) else await _items_of(each))
    return reading.value()


async def _items_of(iterator: AsyncIterator[object]) -> list[object]:
    items = []
    async for item in iterator:
        items.append(item)
        if len(items) > MOST_ITEMS:
            break
    return items

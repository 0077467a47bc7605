"""What is wrong with a person's edit, field by field. It is found without the tool's code."""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from ipaddress import IPv4Address, IPv6Address
from typing import Annotated, Any, NamedTuple, TypeAlias
from uuid import UUID

import pydantic
from jsonschema import Draft202012Validator, ValidationError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable

from planloom.plumbing.data import choices, shorten
from planloom.state.plan import plan_faults, read_steps
from planloom.state.references import references
from planloom.state.schemas import Schema
from planloom.state.validator import Validator

Place: TypeAlias = tuple[str | int, ...]

# Read as pydantic reads them, since that is how most tools will.
_FORMATS: dict[str, object] = {
    "date": date,
    "date-time": datetime,
    "time": time,
    "duration": timedelta,
    "uri": pydantic.AnyUrl,
    "ipv4": IPv4Address,
    "ipv6": IPv6Address,
    **dict.fromkeys(["uuid", "uuid4"], UUID),
}
_NAMES_MORE = {"anyOf", "oneOf", "$ref", "if", "dependentSchemas", "unevaluatedProperties"}
_MOMENTS = {"date": "2026-01-31", "date-time": "2026-01-31T09:30:00Z"}


class Fault(NamedTuple):
    place: Place
    message: str

    def __str__(self) -> str:
        return f"{'.'.join(map(str, self.place))}: {self.message}" if self.place else self.message


def answer_faults(schema: Schema, value: object) -> list[Fault]:
    """As in an edit, a key that the schema does not name is a fault, since a model would drop it unsaid."""

    def closed(part: Schema) -> Schema:
        names_all = isinstance(part, dict) and "properties" in part and not part.keys() & _NAMES_MORE
        return {"additionalProperties": False} | part if names_all else part

    if '"allOf"' in json.dumps(schema):  # each of its parts names only some of the keys
        return value_faults(schema, value)
    definitions = {name: closed(part) for name, part in schema.get("$defs", {}).items()}
    return value_faults(closed(schema) | {"$defs": definitions}, value)


def argument_faults(
    schema: Schema, edited: object, original: object, *, in_a_plan: bool = False
) -> list[Fault]:
    """Those that the edit brings in. A tool takes some of what its schema does not, such as "5" for 5."""
    before = value_faults(schema, original, in_a_plan) if original is not None else []
    return [fault for fault in value_faults(schema, edited, in_a_plan) if fault not in before]


def step_faults(
    edited: object,
    original: object,
    schemas: Mapping[str, Schema],
    tools: Collection[str],
    done: Collection[str],
) -> list[Fault]:
    """Of a plan as a whole, or else of each step's arguments."""
    if faults := plan_faults(edited, tools, done):
        return [Fault((), fault) for fault in faults]
    planned = {(step["id"], step.get("tool")): step.get("args", {}) for step in read_steps(original)}
    return [
        Fault(("steps", number, "args", *fault.place), fault.message)
        for number, step in enumerate(read_steps(edited))
        if (tool := step.get("tool")) in schemas and tool
        for fault in argument_faults(
            schemas[tool], step.get("args", {}), planned.get((step["id"], tool)), in_a_plan=True
        )
    ]


def value_faults(schema: Schema, value: object, in_a_plan: bool = False) -> list[Fault]:
    validator = _Validator(schema, registry=Registry())  # an empty registry fetches no $ref
    counts = partial(_counts_in_a_plan, validator) if in_a_plan else None
    try:
        errors = [cause for error in validator.iter_errors(value) for cause in _causes(error)]
    except Unresolvable as error:
        return [Fault((), f"the schema refers to {error.ref}, which is not part of it")]
    return [fault for error in filter(counts, errors) for fault in _at_its_fields(error)]


def _counts_in_a_plan(validator: Draft202012Validator, error: ValidationError) -> bool:
    """A reference has no value yet, and a step's arguments are read as loosely as a model's."""
    if not isinstance(text := error.instance, str):
        return True
    with suppress(ValueError, RecursionError):
        if validator.evolve(schema=error.schema).is_valid(json.loads(text)):
            return False
    return not any(references(text))


def _causes(error: ValidationError) -> Iterable[ValidationError]:
    """For a union, those of the alternative that the value comes closest to."""
    by_alternative = defaultdict[str | int, list[ValidationError]](list)
    for each in error.context:
        by_alternative[each.relative_schema_path[0]] += _causes(each)
    depth = len(error.absolute_path)
    meant = [
        errors
        for errors in by_alternative.values()
        if not any(
            (each.validator, len(each.absolute_path) - depth) in (("type", 0), ("const", 1))
            for each in errors
        )
    ]
    return min(meant, key=len, default=[error])


def _at_its_fields(error: ValidationError) -> Iterator[Fault]:
    place, message = tuple(error.absolute_path), shorten(error.message, 300)
    given: Any = error.instance
    schema: Any = error.schema
    if error.validator == "required":
        yield from (
            Fault((*place, key), message) for key in schema["required"] if error.message.startswith(repr(key))
        )
    elif error.validator == "additionalProperties" and "patternProperties" not in schema:
        known = schema.get("properties", {})
        for key in (key for key in given if key not in known):
            yield Fault((*place, key), f"there is no such field. {choices(key, known)}")
    else:
        yield Fault(place, message)


def _refusals(kind: Any, value: object) -> Iterator[ValidationError]:
    try:
        pydantic.TypeAdapter(kind).validate_python(value)
    except pydantic.ValidationError as error:
        yield ValidationError(f"{value!r}: {error.errors()[0]['msg']}")


def _format(validator: object, name: str, value: object, schema: Schema) -> Iterator[ValidationError]:
    if not isinstance(value, str):
        return
    if name in _MOMENTS and re.fullmatch(r"[\s+-]*[\d_.]+(e[+-]?\d+)?\s*", value, re.IGNORECASE):
        # Pydantic would read 2025, or 20250131, as seconds since 1970.
        yield ValidationError(f"{value!r} is only a number. Write it as {_MOMENTS[name]}")
    elif name in _FORMATS:
        yield from _refusals(_FORMATS[name], value)


def _decimal(
    validator: object, limits: dict[str, str], value: object, schema: Schema
) -> Iterator[ValidationError]:
    """The keyword of `exact_schema`."""
    read: dict[str, Any] = {
        name: int(limit) if name in ("max_digits", "decimal_places") else Decimal(limit)
        for name, limit in limits.items()
    }
    yield from _refusals(Annotated[Decimal, pydantic.Field(**read)], value)


_Validator = validators.extend(Validator, {"format": _format, "decimal": _decimal})  # type: ignore[no-untyped-call]

"""Checking a value against a JSON Schema."""

import re
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any

from jsonschema import Draft202012Validator, ValidationError, validators
from pydantic_core import SchemaError, SchemaValidator, core_schema
from referencing import Registry
from referencing.exceptions import Unresolvable

from planloom.plumbing.data import shorten
from planloom.state.schemas import Schema, item_schemas

_KEYWORDS: dict[str, Any] = Draft202012Validator.VALIDATORS


def _pattern(validator: object, pattern: str, value: object, schema: Schema) -> Iterator[ValidationError]:
    if isinstance(value, str) and not _matches(pattern, value):
        yield ValidationError(f"{value!r} does not match {pattern!r}")


def _matches(pattern: str, text: str) -> bool:
    """Pydantic's engine reads much that Python's cannot, such as `\\p{L}`. The rest is left to the tool."""
    with suppress(re.error):
        return bool(re.search(pattern, text))
    with suppress(SchemaError):
        return SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python(text)
    return True


def _items(validator: object, items: object, value: object, schema: Schema) -> Iterator[ValidationError]:
    first, rest = item_schemas(schema)
    if isinstance(items, list):
        yield from _KEYWORDS["prefixItems"](validator, first, value, schema)
    yield from _KEYWORDS["items"](validator, rest, value, {"prefixItems": first})


def _exclusive(
    keyword: str, validator: object, limit: object, value: object, schema: Schema
) -> Iterator[ValidationError]:
    """In draft 4 and OpenAPI 3.0 it is a flag on `minimum` or `maximum`."""
    if isinstance(limit, bool):
        limit = schema.get(keyword.removeprefix("exclusive").lower()) if limit else None
    if limit is not None:
        yield from _KEYWORDS[keyword](validator, limit, value, schema)


# It also takes the spellings of earlier drafts, which MCP servers and OpenAPI documents still use.
Validator = validators.extend(  # type: ignore[no-untyped-call]
    Draft202012Validator,
    {"pattern": _pattern, "items": _items}
    | {keyword: partial(_exclusive, keyword) for keyword in ("exclusiveMinimum", "exclusiveMaximum")},
)


def faults(schema: Schema, value: Any) -> list[str]:
    validator = Validator(schema, registry=Registry())  # an empty registry fetches no $ref
    try:
        errors = list(islice(validator.iter_errors(value), 10))
    except Unresolvable as error:
        return [f"the schema refers to {error.ref}, which is not part of it"]
    findings = ((".".join(map(str, error.absolute_path)), error.message) for error in errors)
    return [shorten(f"{place}: {message}" if place else message, 300) for place, message in findings]

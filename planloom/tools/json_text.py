"""Models often send a list or an object as JSON text. Where the schema wants no text, that is undone."""

import json
import math
from contextlib import suppress
from decimal import Decimal
from typing import Any

from planloom.plumbing.data import plain
from planloom.state.schemas import Schema, alternatives, schema_of_index, schema_of_key


def without_json_text(value: Any, schemas: list[Any], root: Schema) -> Any:
    """The value, with such text parsed at any depth. It is meant to fit one of `schemas`."""
    options = [option for schema in schemas for option in alternatives(schema, root)]
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        kinds = {kind for option in options for kind in _kinds(option)}
        if "string" not in kinds and kinds & {"array", "object"}:
            with suppress(ValueError, RecursionError, ArithmeticError):
                return plain(without_json_text(json.loads(value, parse_float=Decimal), schemas, root))
    if isinstance(value, Decimal):  # digits that a float would lose are kept as text, where text will do
        takes_text = any("type" in option and "string" in _kinds(option) for option in options)
        is_kept = Decimal(repr(number := float(value))) == value
        return number if is_kept or (math.isfinite(number) and not takes_text) else str(value)
    if isinstance(value, dict):
        inside = [option for option in options if "object" in _kinds(option)]
        return {
            key: without_json_text(item, [schema_of_key(each, key) for each in inside], root)
            for key, item in value.items()
        }
    if isinstance(value, list):
        inside = [option for option in options if "array" in _kinds(option)]
        return [
            without_json_text(item, [schema_of_index(each, index) for each in inside], root)
            for index, item in enumerate(value)
        ]
    return value


def _kinds(schema: Schema) -> list[str]:
    if "type" not in schema:
        return ["object"] if "properties" in schema else ["string", "array", "object"]
    kind = schema["type"]
    return kind if isinstance(kind, list) else [kind]

"""JSON Schema, as people write it."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, TypeAlias

from jsonschema import Draft202012Validator
from referencing import Registry
from referencing.exceptions import Unresolvable

from planloom.plumbing.data import shorten

Schema: TypeAlias = dict[str, Any]

_JSON_TYPES = {"object", "array", "string", "number", "integer", "boolean", "null"}
_SPELLINGS = {
    "dict": "object",
    "list": "array",
    "tuple": "array",
    "str": "string",
    "float": "number",
    "int": "integer",
    "bool": "boolean",
}
_ONE_SCHEMA = ("items", "additionalProperties", "not")
_SCHEMA_LISTS = ("anyOf", "oneOf", "allOf", "prefixItems")
_SCHEMA_MAPS = ("properties", "$defs", "definitions")


def standard(schema: Any) -> Any:
    """Respell Python's type names (`dict`, `float`, `any`) as JSON Schema's, which providers insist on."""
    if not isinstance(schema, dict):
        return schema
    schema = dict(schema)
    if isinstance(kind := schema.get("type"), str):
        schema["type"] = _SPELLINGS.get(kind.lower(), kind.lower())
        if schema["type"] not in _JSON_TYPES:
            del schema["type"]
    if not isinstance(schema.get("required", []), list):
        del schema["required"]
    if schema.get("type") == "array":
        schema.setdefault("items", {})
        # A list of scalars under an array's `enum` can only be meant for its items.
        if any(not isinstance(option, list) for option in schema.get("enum", ())):
            schema["items"] = {**schema["items"], "enum": schema.pop("enum")}
    schema |= {key: standard(schema[key]) for key in _ONE_SCHEMA if key in schema}
    schema |= {key: [standard(part) for part in schema[key]] for key in _SCHEMA_LISTS if key in schema}
    for key in _SCHEMA_MAPS:
        if key in schema:
            schema[key] = {name: standard(part) for name, part in schema[key].items()}
    return schema


def schema_faults(schema: dict[str, Any], value: Any) -> list[str]:
    validator = Draft202012Validator(schema, registry=Registry())  # an empty registry fetches no $ref
    try:
        errors = list(islice(validator.iter_errors(value), 10))
    except Unresolvable as error:
        return [f"the schema refers to {error.ref}, which is not part of it"]
    places = (".".join(map(str, error.absolute_path)) for error in errors)
    return [
        shorten(f"{place}: {error.message}" if place else error.message, 300)
        for place, error in zip(places, errors, strict=True)
    ]


def alternatives(schema: object, root: Schema, followed: tuple[str, ...] = ()) -> Iterator[Schema]:
    """The schemas that references and unions come down to."""
    if not isinstance(schema, dict):
        yield from [{}] if schema else []
        return
    parts = [part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ())]
    if isinstance(reference := schema.get("$ref"), str) and reference not in followed:
        parts, followed = [*parts, referred_to(reference, root)], (*followed, reference)
    if "type" in schema or not parts:
        yield schema
    for part in parts:
        yield from alternatives(part, root, followed)


def referred_to(reference: str, root: Schema) -> object:
    target: object = root
    for key in reference.split("/")[1:]:
        target = target.get(key) if isinstance(target, dict) else None
    return target


def schema_of_key(schema: Schema, key: str) -> object:
    return schema.get("properties", {}).get(key, schema.get("additionalProperties", True))


def schema_of_index(schema: Schema, index: int) -> object:
    first = schema.get("prefixItems", ())
    return first[index] if index < len(first) else schema.get("items", True)

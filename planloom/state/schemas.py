"""JSON Schema, as people write it."""

from collections.abc import Iterator
from functools import reduce
from typing import Any, TypeAlias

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
    for key in schema.keys() & _SCHEMA_MAPS:
        schema[key] = {name: standard(part) for name, part in schema[key].items()}
    return schema


def schema_faults(schema: Schema, value: object) -> list[str]:
    from planloom.state.validator import faults  # jsonschema is slow to import, and most tools need none

    return faults(schema, value)


def alternatives(schema: object, root: Schema, followed: tuple[str, ...] = ()) -> Iterator[Schema]:
    """The schemas that references and unions come down to."""
    if not isinstance(schema, dict):
        yield from [{}] if schema else []
        return
    joined = [list(alternatives(part, root, followed)) for part in schema.get("allOf", ())]
    if joined and all(len(options) == 1 for options in joined):
        own = {key: value for key, value in schema.items() if key != "allOf"}
        schema = reduce(_both, [*(options[0] for options in joined), own])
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


def _both(one: Schema, other: Schema) -> Schema:
    """Two parts of an `allOf`, as one."""
    both = one | other
    if "properties" in one and "properties" in other:
        both["properties"] = one["properties"] | {
            name: {"allOf": [one["properties"][name], part]} if name in one["properties"] else part
            for name, part in other["properties"].items()
        }
    if "required" in one and "required" in other:
        both["required"] = list(dict.fromkeys([*one["required"], *other["required"]]))
    return both


def schema_of_key(schema: Schema, key: str) -> object:
    return schema.get("properties", {}).get(key, schema.get("additionalProperties", True))


def item_schemas(schema: Schema) -> tuple[list[object], object]:
    """Those of a list's first items, and that of the rest. Up to draft 7, a tuple's were under `items`."""
    if isinstance(items := schema.get("items", True), list):
        return items, schema.get("additionalItems", True)
    return schema.get("prefixItems", []), items


def schema_of_index(schema: Schema, index: int) -> object:
    first, rest = item_schemas(schema)
    return first[index] if index < len(first) else rest

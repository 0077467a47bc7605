"""The checks that several providers make. Each yields the text of what a request does wrong."""

import re
from functools import cache
from itertools import pairwise
from typing import get_args

from typing_extensions import get_type_hints, is_typeddict

TOOL_NAME = r"[\w-]{1,64}"


def malformed(what, values, pattern):
    return (f"a bad {what}: {value!r}" for value in values if not re.fullmatch(pattern, value, re.ASCII))


def unknown(what, values, known):
    return (f"an unknown {what}: {value!r}" for value in values if value not in known)


def unsupported(what, value, supported, model):
    if value is not None and value not in supported:
        yield f"{model} does not take the {what} {value!r}"


def unmatched(turns):
    """Each turn is (calls, results), and its results must answer the calls of the turn before."""
    for (calls, _), (_, results) in pairwise([((), ()), *turns, ((), ())]):
        if sorted(calls) != sorted(results):
            yield "calls and results do not match"


def repeated(what, values):
    return (f"a repeated {what}: {value!r}" for value in set(values) if values.count(value) > 1)


def blocks(content):
    return [{"type": "text", "text": content}] if isinstance(content, str) else content or []


def version(pattern, model):
    """The numbers that follow the pattern in a model's name, or None for another family."""
    found = re.search(rf"{pattern}(\d+)(?:[.-](\d)\b)?", model)
    return found and (int(found[1]), int(found[2] or 0))


def fields(shape):
    """The keys of one of an SDK's typed dicts."""
    return shape.__required_keys__ | shape.__optional_keys__


@cache
def variants(union):
    """The keys of each member of an SDK's union of typed dicts, by its `type`."""
    shapes = [shape for shape in get_args(union) if is_typeddict(shape) and "type" in fields(shape)]
    return {get_args(get_type_hints(shape)["type"])[0]: fields(shape) for shape in shapes}


def subschemas(schema):
    if isinstance(schema, dict):
        yield schema
        named = [s for key in ("properties", "$defs", "definitions") for s in schema.get(key, {}).values()]
        listed = [s for key in ("anyOf", "allOf", "oneOf", "prefixItems") for s in schema.get(key, ())]
        for child in [*named, *listed, schema.get("items")]:
            yield from subschemas(child)


def root_faults(schema):
    if schema.get("type") != "object" or {"anyOf", "oneOf", "allOf"} & schema.keys():
        yield "a schema's root must be an object"


def strict_faults(schema, refused):
    for part in subschemas(schema):
        yield from (f"a strict schema cannot have {keyword}" for keyword in refused if keyword in part)
        if part.get("type") == "object" and part.get("additionalProperties") is not False:
            yield "a strict schema needs additionalProperties: false"
        if not {"type", "$ref", "anyOf", "allOf", "oneOf", "enum", "const"} & part.keys():
            yield "a strict schema needs a type"

"""What OpenAI's models refuse, on Chat Completions and on Responses."""

import re

from tests.providers.rules import (
    TOOL_NAME,
    malformed,
    root_faults,
    strict_faults,
    subschemas,
    unsupported,
    version,
)

_KEYWORDS = ("oneOf", "allOf", "not", "if", "dependentRequired", "dependentSchemas", "uniqueItems")


def release(model):
    return version("^gpt-", model) or (0, 0)


def effort_faults(model, effort):
    number = release(model)
    if number == (0, 0) and not re.match(r"o\d", model):
        return  # a deployment's name, or another maker's model
    efforts = ["low", "medium", "high"] * (not (0, 0) < number < (5, 0)) + ["minimal"] * (number == (5, 0))
    efforts += ["none"] * (number >= (5, 1)) + ["xhigh"] * (number >= (5, 2)) + ["max"] * (number >= (5, 6))
    yield from unsupported("effort", effort, efforts, model)


def format_faults(format):
    yield from malformed("schema name", [format.get("name", "")], TOOL_NAME)
    yield from schema_faults(format["schema"], format.get("strict"))


def schema_faults(schema, strict):
    yield from root_faults(schema)
    if strict:
        yield from strict_faults(schema, _KEYWORDS)
        for part in subschemas(schema):
            if set(part.get("required", ())) != set(part.get("properties", ())):
                yield "a strict schema must require every property"
            if "$ref" in part and part.keys() - {"$ref", "$defs"}:
                yield "a strict schema cannot have keywords beside $ref"

"""What Claude's models refuse, whether Anthropic or Bedrock serves them."""

import json

from tests.providers.rules import strict_faults, subschemas, unsupported, version
from tests.providers.wire import sign

CALL_ID = r"[\w-]+"
_NEVER_FORCED = ("fable-5-1", "fable-5-2", "mythos-5-2", "opus-5-5", "opus-5-6", "sonnet-5-5", "sonnet-5-6")
_KEYWORDS = """oneOf not minimum maximum exclusiveMinimum exclusiveMaximum multipleOf minLength maxLength
    maxItems uniqueItems"""


def release(model):
    return version("claude-(?:[a-z]+-)?", model)


def setting_faults(model, settings, forced):
    """`settings` has the Messages API's names."""
    thinking, number = settings.get("thinking") or {}, release(model)
    modes = ["enabled"] * (number < (4, 7)) + ["adaptive"] * (number >= (4, 6))
    if thinking.get("type") in ("enabled", "adaptive"):
        yield from unsupported("thinking", thinking["type"], modes, model)
        yield from unsupported("temperature, when it thinks,", settings.get("temperature"), [1], model)
    if thinking.get("type") == "enabled":
        if not 1024 <= thinking.get("budget_tokens", 0) < (settings.get("max_tokens") or float("inf")):
            yield "budget_tokens must be at least 1024 and less than max_tokens"
        if forced:  # adaptive thinking allows it
            yield "a forced tool with thinking"
    if forced and any(name in model for name in _NEVER_FORCED):
        yield f"{model} does not take a forced tool"
    efforts = ["low", "medium", "high"] * (number >= (4, 6) or "opus-4-5" in model)
    efforts += ["max"] * (number >= (4, 6)) + ["xhigh"] * (number >= (4, 7))
    yield from unsupported("effort", settings.get("output_config", {}).get("effort"), efforts, model)


def order_faults(model, roles):
    for before, role in zip([None, *roles], roles, strict=False):
        if role == "system" and (release(model) < (4, 8) or before is None):
            yield "a system message among the messages"
    if roles[-1:] == ["assistant"] and release(model) >= (4, 6):
        yield "the conversation must end with a user message"


def signature_faults(thinking, signature):
    if signature != sign("claude", thinking):
        yield "a thinking signature is missing or changed"


def cache_faults(body, marker):
    if json.dumps(body).count(f'"{marker}": {{') > 4:
        yield "more than four cache markers"


def schema_faults(schema):
    yield from strict_faults(schema, _KEYWORDS.split())
    if any(part.get("minItems", 0) > 1 for part in subschemas(schema)):
        yield "a strict schema cannot have minItems above 1"
    if _recurs(schema, schema.get("$defs", {}), {"#"}):
        yield "a strict schema cannot be recursive"


def _recurs(schema, definitions, entered):
    names = {part["$ref"].split("/")[-1] for part in subschemas(schema | {"$defs": {}}) if "$ref" in part}
    return any(n in entered or _recurs(definitions.get(n, {}), definitions, entered | {n}) for n in names)

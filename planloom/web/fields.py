"""A request's arguments as form fields, and back."""

import json
import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pydantic import JsonValue
from pydantic_core import from_json

from planloom.errors import DecisionError
from planloom.plumbing.data import escape_controls


@dataclass(frozen=True)
class Field:
    name: str
    kind: str  # string, number, integer, or json for all else
    text: str
    required: bool
    options: list[str]
    help: str


def fields(schema: Mapping[str, Any] | None, args: Mapping[str, Any]) -> list[Field]:
    properties, required = (schema or {}).get("properties", {}), (schema or {}).get("required", ())
    made = []
    for name in dict.fromkeys([*properties, *args]):
        spec = properties[name] if isinstance(properties.get(name), dict) else {}
        kinds = [part.get("type") for part in spec.get("anyOf", [spec]) if part.get("type") != "null"]
        kind = kinds[0] if kinds in (["string"], ["number"], ["integer"]) else "json"
        if isinstance(value := args.get(name), str) and escape_controls(value) != value:
            kind = "json"  # a text box would not give its control characters back
        options = [True, False] if kinds == ["boolean"] else spec.get("enum", ())
        text = "" if args.get(name) is None else _text(args[name], kind)
        listed = [_text(option, kind) for option in options]
        made.append(Field(name, kind, text, name in required, listed, spec.get("description", "")))
    return made


def read(shown: list[Field], args: Mapping[str, Any], form: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments as edited. A field that was left alone keeps its value exactly."""
    edited = dict(args)
    for number, field in enumerate(shown):
        text = str(form.get(f"arg{number}", "")).replace("\r\n", "\n")  # browsers send CRLF
        if text == field.text:
            continue
        if text or (field.required and field.kind == "string"):
            edited[field.name] = text if field.kind == "string" else _parsed(field, text)
        else:
            edited.pop(field.name, None)
    return edited


def read_answer(form: Mapping[str, Any]) -> JsonValue:
    text = str(form.get("value", "")).replace("\r\n", "\n")
    try:
        value: JsonValue = from_json(text, allow_inf_nan=False) if form.get("as") == "JSON" else text
    except ValueError as error:
        raise DecisionError(f"The answer is not JSON: {error}. Nothing was sent.") from None
    return value


def _text(value: Any, kind: str) -> str:
    if isinstance(value, str) and kind != "json":
        return value
    readable = json.dumps(value, indent=2, ensure_ascii=False)
    return readable if escape_controls(readable) == readable else json.dumps(value, indent=2)


def _parsed(field: Field, text: str) -> Any:
    try:
        if field.kind == "json":
            return json.loads(text)
        if math.isfinite(number := float(text)):
            return int(text) if text.strip().lstrip("+-").isdecimal() else number
    except (ValueError, RecursionError):
        pass
    wanted = "JSON" if field.kind == "json" else "a number, such as 1250.5"
    raise DecisionError(f"{field.name} must be {wanted}. Nothing was changed.")

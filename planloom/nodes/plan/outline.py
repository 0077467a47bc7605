"""A schema drawn as the value that it describes. A small model copies JSON Schema itself into `args`."""

import json
from collections import Counter
from dataclasses import dataclass, field

from planloom.plumbing.data import as_text
from planloom.state.schemas import Schema, referred_to

_DRAWN = {"type", "properties", "required", "items", "anyOf", "oneOf", "$ref", "enum", "const"}
_UNSAID = {"$defs", "definitions", "$schema", "title", "discriminator"}


def outline(schema: Schema) -> str:
    """As in `{"to": string, "cc": [string] (optional)}`. A keyword that has no drawing stands in brackets."""
    drawing = _Outline(schema, Counter(as_text(schema).split('"'))).of(schema)
    return as_text(schema) if '"$ref"' in drawing else drawing  # which would lack the definition


@dataclass
class _Outline:
    root: Schema
    mentions: Counter[str]
    drawn: set[str] = field(default_factory=set)

    def of(self, schema: object, *, is_optional: bool = False) -> str:
        if not isinstance(schema, dict):
            return "any" if schema is True else as_text(schema)
        notes = ["optional"] * is_optional + [
            str(value) if key == "description" else f"{key}: {as_text(value)}"
            for key, value in schema.items()
            if key not in _DRAWN | _UNSAID and (key, value) != ("additionalProperties", False)
        ]
        return self._shape(schema) + (f" ({'; '.join(notes)})" if notes else "")

    def _shape(self, schema: Schema) -> str:
        match schema:
            case {"$ref": str(reference)}:
                return self._definition(reference)
            case {"const": value}:
                return json.dumps(value, ensure_ascii=False)
            case {"enum": list(values)}:
                return " | ".join(json.dumps(value, ensure_ascii=False) for value in values)
            case {"properties": dict(properties)}:
                required = schema.get("required", ())
                fields = (
                    f'"{k}": {self.of(v, is_optional=k not in required)}' for k, v in properties.items()
                )
                return "{" + ", ".join(fields) + "}"
            case {"anyOf": list(options)} | {"oneOf": list(options)}:
                return " | ".join(map(self.of, options))
            case {"items": item}:
                return f"[{self.of(item)}]"
            case {"type": list(kinds)}:
                return " | ".join(kinds)
            case _:
                return str(schema.get("type", "any"))

    def _definition(self, reference: str) -> str:
        """One that is used again, or holds itself, is drawn once and then named."""
        name = reference.rpartition("/")[2]
        if reference in self.drawn:
            return name
        self.drawn.add(reference)
        drawing = self.of(referred_to(reference, self.root) or {})
        return f"{name} = {drawing}" if self.mentions[reference] > 1 else drawing

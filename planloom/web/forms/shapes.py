"""What a schema allows at one place in a value."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, TypeAlias

from pydantic import JsonValue

from planloom.state.schemas import Schema, alternatives, item_schemas, schema_of_index, schema_of_key

Kind: TypeAlias = Literal["text", "number", "decimal", "choice", "null", "list", "object"]

_KINDS: dict[str, Kind] = {
    "string": "text",
    "number": "number",
    "integer": "number",
    "boolean": "choice",
    "null": "null",
    "array": "list",
    "object": "object",
}
_ANY = ["string", "number", "boolean", "null", "array", "object"]
_TYPES = {str: "string", int: "number", float: "number", bool: "boolean", list: "array", dict: "object"}


@dataclass(frozen=True)
class Shape:
    """One form that a value may take, with one kind of control."""

    kind: Kind
    schema: Schema
    root: Schema  # where its references point

    @classmethod
    def of_type(cls, name: str) -> "Shape":
        return cls(_KINDS[name], {"type": name}, {})

    @classmethod
    def of_value(cls, value: JsonValue) -> "Shape":
        return cls.of_type(_TYPES.get(type(value), "null"))

    @property
    def label(self) -> str:
        plain = {"text": "text", "choice": "a choice", "null": "null", "list": "a list", "object": "fields"}
        return str(self.schema.get("title") or self.schema.get("format") or plain.get(self.kind, "a number"))

    @property
    def options(self) -> list[JsonValue]:
        return [self.schema["const"]] if "const" in self.schema else self.schema.get("enum", [True, False])

    @property
    def keys(self) -> list[str]:
        return list(self.schema.get("properties", ()))

    @property
    def required(self) -> list[str]:
        return list(self.schema.get("required", ()))

    @property
    def fixed_length(self) -> int:
        """Of a tuple."""
        return len(item_schemas(self.schema)[0])

    @property
    def takes_other_keys(self) -> bool:
        others = self.schema.get("additionalProperties", "properties" not in self.schema)
        return others is not False or "patternProperties" in self.schema

    @cached_property
    def other_names(self) -> dict[str, str]:
        """Each with the key of the field that it fills. It is a keyword of `exact_schema`."""
        parts = {
            key: part for key, part in self.schema.get("properties", {}).items() if isinstance(part, dict)
        }
        return {name: key for key, part in parts.items() for name in part.get("other_names", ())}

    def slot(self, step: str | int) -> "Slot":
        if isinstance(step, int):
            return Slot.of(schema_of_index(self.schema, step), self.root)
        return Slot.of(schema_of_key(self.schema, self.other_names.get(step, step)), self.root)

    def distance(self, value: JsonValue) -> int | None:
        """How far the value is from this shape. None if its control could not hold the value."""
        match self.kind, value:
            case "choice", _:
                return 0 if json.dumps(value) in map(json.dumps, self.options) else None
            case "object", dict(given):
                tags = {key: self.slot(key).constant for key in self.keys if key in given}
                if any(tag and tag != [given[key]] for key, tag in tags.items()):
                    return None
                return len({*self.required} - given.keys()) + len(given.keys() - tags.keys())
            case "number" | "decimal", str():
                return 1
            case "decimal", _:
                return 0 if Shape.of_value(value).kind == "number" else None
            case _:
                return 0 if Shape.of_value(value).kind == self.kind else None


@dataclass(frozen=True)
class Slot:
    schema: Schema
    root: Schema

    @classmethod
    def of(cls, schema: object, root: Schema | None = None) -> "Slot":
        own = schema if isinstance(schema, dict) else {}
        return cls(own, own if root is None or "$id" in own else root)

    @cached_property
    def shapes(self) -> list[Shape]:
        found = [shape for each in alternatives(self.schema, self.root) for shape in self._shapes_of(each)]
        if (
            self.schema.get("type") == "string"
            and len(found) > 1
            and all(s.kind == "choice" for s in found[1:])
        ):
            del found[0]  # a `oneOf` of constants, as MCP spells a choice with titles
        if len(found) > 1 and all(shape.kind in ("choice", "null") for shape in found):
            options = [option for s in found for option in (s.options if s.kind == "choice" else [None])]
            return [Shape("choice", {"enum": options}, self.root)]
        return found or list(map(Shape.of_type, _ANY))

    @property
    def help(self) -> str:
        return str(self.schema.get("description", ""))

    @property
    def default(self) -> list[JsonValue]:
        """In a list, since it may be null."""
        options = list(alternatives(self.schema, self.root))
        stated = [self.schema, *options] if len(options) == 1 else [self.schema]  # perhaps behind a `$ref`
        return [schema["default"] for schema in stated if "default" in schema][:1]

    @property
    def constant(self) -> list[JsonValue]:
        """The one value that it allows, if so, in a list."""
        shape, *others = self.shapes
        return shape.options if not others and shape.kind == "choice" and len(shape.options) == 1 else []

    def closest(self, value: JsonValue) -> int | None:
        """Which of its shapes."""
        fitting = [
            (far, n) for n, shape in enumerate(self.shapes) if (far := shape.distance(value)) is not None
        ]
        return min(fitting)[1] if fitting else None

    def _shapes_of(self, schema: Schema) -> Iterator[Shape]:
        if "const" in schema or schema.get("enum"):
            yield Shape("choice", schema, self.root)
        elif "decimal" in schema:
            yield Shape("decimal", schema, self.root)
        else:
            types = schema.get("type", ["object"] if "properties" in schema else [])
            for name in [types] if isinstance(types, str) else types:
                if name in _KINDS:
                    yield Shape(_KINDS[name], schema, self.root)

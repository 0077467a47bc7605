"""A pydantic model's schema for people, with what the one for models leaves out."""

import math
from typing import Any

from pydantic import AliasChoices, BaseModel
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema

from planloom.state.schemas import Schema

_DECIMAL_LIMITS = ("gt", "ge", "lt", "le", "multiple_of", "max_digits", "decimal_places")


class _Exact(GenerateJsonSchema):
    def decimal_schema(self, schema: core_schema.DecimalSchema) -> Schema:
        """Pydantic's is any number or any text."""
        limits = {name: str(limit) for name, limit in schema.items() if name in _DECIMAL_LIMITS}
        return {"type": ["string", "number"], "decimal": limits}

    def model_schema(self, schema: core_schema.ModelSchema) -> Schema:
        """A field may be read under more names than the one that pydantic lists."""
        made, model = super().model_schema(schema), schema["cls"]
        config, properties = model.model_config, made.get("properties", {})
        for name, field in model.model_fields.items():
            alias = field.validation_alias
            aliases = alias.choices if isinstance(alias, AliasChoices) else [alias]
            names = [each for each in aliases if isinstance(each, str)]
            if config.get("populate_by_name") or config.get("validate_by_name"):
                names.append(name)
            if len(names) > 1 and names[0] in properties:
                properties[names[0]]["other_names"] = names[1:]
        return made

    def encode_default(self, dft: Any) -> Any:
        """JSON has no infinity, and pydantic would show it as null."""
        return str(dft) if isinstance(dft, float) and not math.isfinite(dft) else super().encode_default(dft)

    def get_default_value(self, schema: core_schema.WithDefaultSchema) -> Any:
        """Any other factory may make something else when the tool runs."""
        if schema.get("default_factory") in (list, set, tuple):
            return []
        return {} if schema.get("default_factory") is dict else super().get_default_value(schema)


def exact_schema(model: type[BaseModel]) -> Schema:
    """It refuses the keys that the model would drop without a word."""
    schema = model.model_json_schema(schema_generator=_Exact)
    definitions = schema.get("$defs", {})
    if reference := schema.pop("$ref", None):
        schema |= definitions[reference.rpartition("/")[2]]
    for part in (schema, *definitions.values()):
        if "properties" in part:
            part.setdefault("additionalProperties", False)
    return schema

"""A tool's parameters: the schema that the model sees, and the check on what it sends."""

import inspect
import typing
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Annotated, Any

from langchain_core.tools import BaseTool
from langchain_core.utils.json_schema import dereference_refs
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model

from planloom.errors import ConfigError
from planloom.plumbing.data import explain
from planloom.state.schemas import schema_faults, standard
from planloom.tools.context import ToolContext

KEY = "idempotency_key"


class InvalidArgumentsError(ValueError):
    pass


@dataclass(frozen=True)
class Parameters:
    schema: dict[str, Any]
    validate: Callable[[dict[str, Any]], dict[str, Any]]
    keyed: bool = False
    context_names: list[str] = field(default_factory=list)

    def hidden(self, key: str, context: ToolContext) -> dict[str, Any]:
        return dict.fromkeys(self.context_names, context) | ({KEY: key} if self.keyed else {})


def of_function(function: Callable[..., Any], name: str, schema: dict[str, Any] | None) -> Parameters:
    try:
        parameters = list(inspect.signature(function, eval_str=True).parameters.values())
    except (NameError, ValueError) as error:
        raise ConfigError(
            f"Cannot read the signature of tool {name!r}: {error}. Define its types at module level."
        ) from error
    if any(p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in parameters):
        raise ConfigError(f"Tool {name!r} has positional-only parameters or *args; a model sends names.")
    keyed = any(p.name == KEY for p in parameters)
    context_names = [p.name for p in parameters if _is_context(p.annotation)]
    if schema is not None:
        return of_schema(schema, keyed, context_names)
    shown = [p for p in parameters if p.name not in (KEY, *context_names) and p.kind != p.VAR_KEYWORD]
    open_ended = any(p.kind == p.VAR_KEYWORD for p in parameters)
    # Fields are numbered and aliased, since a parameter may be called `schema`, `json` or `_id`.
    fields: dict[str, Any] = {
        f"field_{i}": (
            Annotated[Any if p.annotation is p.empty else p.annotation, Field(alias=p.name)],
            ... if p.default is p.empty else p.default,
        )
        for i, p in enumerate(shown)
    }
    # NaN would slip past an approval rule such as `amount > 100`.
    config = ConfigDict(extra="allow" if open_ended else "forbid", allow_inf_nan=False)
    try:
        model = create_model(name, __config__=config, **fields)
        shown_schema = _schema(model)
    except PydanticUserError as error:
        raise ConfigError(
            f"Tool {name!r} has a parameter that JSON cannot express ({error.message.splitlines()[0]}). "
            "Use plain types or pydantic models, and ToolContext for what the model must not set."
        ) from error
    names = {f"field_{i}": p.name for i, p in enumerate(shown)}

    def validate(args: dict[str, Any]) -> dict[str, Any]:
        return {names.get(key, key): value for key, value in _validated(model, args)}

    return Parameters(shown_schema, validate, keyed, context_names)


def of_schema(schema: dict[str, Any], keyed: bool = False, contexts: list[str] | None = None) -> Parameters:
    schema = _hide({"type": "object", "properties": {}} | standard(schema), [KEY] if keyed else [])
    optional = schema["properties"].keys() - set(schema.get("required", ()))

    def validate(args: dict[str, Any]) -> dict[str, Any]:
        # Models write null for "left out".
        given = {key: value for key, value in args.items() if value is not None or key not in optional}
        if faults := schema_faults(schema, given):
            raise InvalidArgumentsError("; ".join(faults))
        return args

    return Parameters(schema, validate, keyed, contexts or [])


def of_model(model: type[BaseModel]) -> Parameters:
    keyed = KEY in model.model_fields
    context_names = [name for name, info in model.model_fields.items() if _is_context(info.annotation)]
    stand_ins: dict[str, Any] = dict.fromkeys(context_names, ToolContext()) | ({KEY: "key"} if keyed else {})

    def validate(args: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in _validated(model, args | stand_ins) if key not in stand_ins}

    return Parameters(_hide(_schema(model), list(stand_ins)), validate, keyed, context_names)


def of_langchain_tool(tool: BaseTool) -> Parameters:
    shown = tool.tool_call_schema
    if isinstance(shown, dict):
        return of_schema(shown, KEY in shown.get("properties", {}))
    whole = tool.get_input_schema()
    if not (issubclass(shown, BaseModel) and issubclass(whole, BaseModel)):
        return of_schema(shown.schema(), KEY in tool.args)
    injected = whole.model_fields.keys() - shown.model_fields.keys()
    if injected := {n for n in injected if n != KEY and not _is_context(whole.model_fields[n].annotation)}:
        raise ConfigError(
            f"Tool {tool.name!r} has injected parameters ({', '.join(sorted(injected))}), which Planloom "
            "does not fill. Take a parameter typed ToolContext instead."
        )
    return of_model(whole)


def _is_context(annotation: Any) -> bool:
    return annotation is ToolContext or ToolContext in typing.get_args(annotation)


def _validated(model: type[BaseModel], args: dict[str, Any]) -> BaseModel:
    try:
        return model.model_validate(args)
    except ValidationError as error:
        raise InvalidArgumentsError(explain(error)) from None


def _schema(model: type[BaseModel]) -> dict[str, Any]:
    """The model's schema without the titles that pydantic makes up, which only cost tokens."""
    schema = model.model_json_schema()
    if "$ref" in schema:
        schema = dereference_refs(schema)
    properties = {
        name: {key: value for key, value in part.items() if key != "title"}
        for name, part in schema.get("properties", {}).items()
    }
    kept = {key: value for key, value in schema.items() if key not in ("title", "description")}
    return kept | {"properties": properties}


def _hide(schema: dict[str, Any], names: list[str]) -> dict[str, Any]:
    schema = schema | {"properties": {k: v for k, v in schema["properties"].items() if k not in names}}
    if "required" in schema:
        schema["required"] = [name for name in schema["required"] if name not in names]
    schema.get("$defs", {}).pop(ToolContext.__name__, None)
    return schema

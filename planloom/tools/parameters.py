"""A tool's parameters: the schema that the model sees, and the check on what it sends."""

import inspect
import operator
import types
import typing
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, TypeAlias

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId
from langchain_core.tools.base import get_all_basemodel_annotations
from langchain_core.utils.function_calling import convert_to_openai_tool
from langchain_core.utils.json_schema import dereference_refs
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import SkipJsonSchema

from planloom.errors import ConfigError
from planloom.plumbing import threads
from planloom.plumbing.data import explain
from planloom.state.schemas import schema_faults, standard
from planloom.tools.context import ToolContext
from planloom.tools.json_text import without_json_text

KEY = "idempotency_key"
# Among a LangChain tool's hidden arguments: it wants a whole tool call, with this id.
CALL_ID = "tool call id"

Injector: TypeAlias = Callable[[ToolRuntime[Any, Any]], object]


class InvalidArgumentsError(ValueError):
    pass


@dataclass(frozen=True)
class Parameters:
    schema: dict[str, Any]
    validate: Callable[[dict[str, Any]], dict[str, Any]]
    keyed: bool = False
    context_names: list[str] = field(default_factory=list)
    injected: dict[str, Injector] = field(default_factory=dict)  # LangChain's hidden parameters

    def hidden(self, key: str, context: ToolContext) -> dict[str, Any]:
        return dict.fromkeys(self.context_names, context) | ({KEY: key} if self.keyed else {})

    def decoded(self, args: dict[str, Any]) -> dict[str, Any]:
        decoded: dict[str, Any] = without_json_text(args, [self.schema], self.schema)
        return decoded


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
    injected = _injectors({p.name: p.annotation for p in parameters})
    if schema is not None:
        return replace(of_schema(schema, keyed, context_names), injected=injected)
    shown = [
        p for p in parameters if p.name not in (KEY, *context_names, *injected) and p.kind != p.VAR_KEYWORD
    ]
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

    return Parameters(shown_schema, validate, keyed, context_names, injected)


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
    hints = _hints_of(tool)
    # The tool fills these two in itself, once it is called with a whole tool call.
    own = {
        name for name, hint in hints.items() if hint is RunnableConfig or _marker(hint, InjectedToolCallId)
    }
    injected = {name: fill for name, fill in _injectors(hints).items() if name not in own}
    if tool.response_format == "content_and_artifact" or any(
        hints[name] is not RunnableConfig for name in own
    ):
        injected[CALL_ID] = lambda runtime: runtime.tool_call_id
    return replace(_shown_by(tool, {*injected, *own}), injected=injected)


def as_it_comes(tool: BaseTool) -> Parameters:
    """For a tool that checks its own arguments, and whose graph fills in its hidden ones."""
    try:
        schema = convert_to_openai_tool(tool)["function"]["parameters"]
    except (PydanticUserError, ValueError, KeyError):  # only a model that is shown it needs a schema
        schema = {}
    return Parameters({"properties": {}} | schema, dict)


def asks_for_the_runtime(tool: object) -> bool:
    """Whether a function or a LangChain tool takes a parameter that only Planloom fills."""
    hints = _hints_of(tool) if isinstance(tool, BaseTool) else {}
    if inspect.isroutine(tool):
        with suppress(NameError, ValueError):
            hints = {
                name: p.annotation for name, p in inspect.signature(tool, eval_str=True).parameters.items()
            }
    return KEY in hints or any(map(_is_context, hints.values()))


def mark_hidden(wrapper: Callable[..., object], parameters: Parameters) -> None:
    """So that a user's own `model.bind_tools([it])` leaves out what the runtime fills."""
    hidden = dict.fromkeys(parameters.hidden("", ToolContext()), SkipJsonSchema[object])
    wrapper.__annotations__ = getattr(wrapper, "__annotations__", {}) | hidden


def _shown_by(tool: BaseTool, filled: set[str]) -> Parameters:
    shown = tool.tool_call_schema
    if isinstance(shown, dict):
        return of_schema(shown, KEY in shown.get("properties", {}))
    whole = tool.get_input_schema()
    if not (issubclass(shown, BaseModel) and issubclass(whole, BaseModel)):
        return of_schema(shown.schema(), KEY in tool.args)
    hidden = whole.model_fields.keys() - shown.model_fields.keys() - filled
    if unknown := {n for n in hidden if n != KEY and not _is_context(whole.model_fields[n].annotation)}:
        raise ConfigError(
            f"Tool {tool.name!r} has injected parameters ({', '.join(sorted(unknown))}), which "
            "nothing fills. "
            "Take a parameter typed ToolRuntime or ToolContext instead."
        )
    if not (unchecked := filled & whole.model_fields.keys()):
        return of_model(whole)
    left_out: dict[str, Any] = dict.fromkeys(unchecked, (SkipJsonSchema[object], None))
    checked = of_model(create_model(whole.__name__, __base__=whole, **left_out))

    def validate(args: dict[str, Any]) -> dict[str, Any]:
        sent = {name: value for name, value in args.items() if name not in unchecked}
        return {name: value for name, value in checked.validate(sent).items() if name not in unchecked}

    return replace(checked, validate=validate)


def _hints_of(tool: BaseTool) -> dict[str, Any]:
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    of_function: dict[str, Any] = {}
    with suppress(NameError, TypeError):
        of_function = typing.get_type_hints(function, include_extras=True)
    return of_function | get_all_basemodel_annotations(tool.get_input_schema())


def _injectors(hints: dict[str, Any]) -> dict[str, Injector]:
    return {name: fill for name, hint in hints.items() if (fill := _injector(hint))}


def _injector(hint: Any) -> Injector | None:
    if state := _marker(hint, InjectedState):
        key = getattr(state, "field", None)
        if not key:
            return lambda runtime: runtime.state
        return lambda runtime: (
            runtime.state.get(key) if isinstance(runtime.state, dict) else getattr(runtime.state, key)
        )
    if _marker(hint, ToolRuntime):
        return lambda runtime: runtime
    fields = {InjectedStore: "store", InjectedToolCallId: "tool_call_id", RunnableConfig: "config"}
    return next((operator.attrgetter(name) for kind, name in fields.items() if _marker(hint, kind)), None)


def _marker(hint: Any, kind: type) -> Any:
    """The class itself or an instance of it, wherever it stands in an `Annotated` or a union."""
    if hint is kind or typing.get_origin(hint) is kind or type(hint) is kind:
        return hint
    is_wrapped = typing.get_origin(hint) in (Annotated, typing.Union, types.UnionType)
    return (
        next(filter(None, (_marker(part, kind) for part in typing.get_args(hint))), None)
        if is_wrapped
        else None
    )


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


async def call_with_validated(
    function: Callable[..., Any], sent: dict[str, Any], validated: dict[str, Any], hidden: dict[str, Any]
) -> Any:
    return await threads.call(function, **validated | hidden)

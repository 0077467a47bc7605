"""Reading a tool's parameters: the schema that the model sees, and those that are hidden from it."""

import inspect
import operator
import types
import typing
from collections.abc import Callable, Collection, Set
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId
from langchain_core.tools.base import get_all_basemodel_annotations
from langchain_core.utils.json_schema import dereference_refs
from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, create_model
from pydantic.json_schema import SkipJsonSchema

from planloom.errors import ConfigError
from planloom.plumbing.data import digest
from planloom.state.schemas import schema_faults, standard
from planloom.tools import signatures
from planloom.tools.arguments import (
    KEY,
    Injector,
    InvalidArgumentsError,
    Parameters,
    by_parameter,
    validator,
)
from planloom.tools.context import ToolContext
from planloom.tools.tool import Tool


def of_function(function: Callable[..., Any], name: str, schema: dict[str, Any] | None) -> Parameters:
    parameters, bound = _named_parameters(function, name), signatures.bound_names(function)
    open_ended = any(p.kind == p.VAR_KEYWORD for p in parameters)
    keyed = any(p.name == KEY for p in parameters)
    context_names = [p.name for p in parameters if is_context(p.annotation)]
    injected = injectors({p.name: p.annotation for p in parameters})
    values, inner = signatures.bound_values(function), signatures.declared_in(function)
    if schema is None and inner and not inner.parameters.is_from_signature:
        schema = _with_its_key(inner.parameters)
    if schema is not None:
        keyed |= open_ended and KEY not in bound and _takes_our_key(schema)
        checked = of_schema(_hide(schema, bound), keyed, context_names)
        return replace(checked, injected=injected, bound=bound, bound_values=values)
    shown = [
        p for p in parameters if p.name not in (KEY, *context_names, *injected) and p.kind != p.VAR_KEYWORD
    ]
    # Fields are numbered and aliased, since a parameter may be called `schema`, `json` or `_id`.
    fields: dict[str, Any] = {
        f"field_{i}": (
            Annotated[Any if p.annotation is p.empty else p.annotation, Field(alias=p.name)],
            _default_of(p, function),
        )
        for i, p in enumerate(shown)
    }
    config = ConfigDict(extra="allow" if open_ended else "forbid", allow_inf_nan=False)
    try:
        # Its module is where a type in quotes, as in `list["Order"]`, is looked for.
        module = getattr(signatures.labelled(function), "__module__", None) or __name__
        model = create_model(name, __config__=config, __module__=module, **fields)
        shown_schema = _schema(model)
    except PydanticUserError as error:
        raise ConfigError(
            f"Tool {name!r} has a parameter that JSON cannot express ({error.message.splitlines()[0]}). "
            "Use plain types or pydantic models, and ToolContext for what the model must not set."
        ) from error
    names = {p.name: each for p, each in zip(shown, fields, strict=True)}
    validate = by_parameter(model, names)
    return Parameters(
        shown_schema,
        validate,
        keyed,
        context_names,
        injected,
        bound,
        values,
        is_from_signature=True,
        model=lambda: model,
    )


def _with_its_key(parameters: Parameters) -> dict[str, Any]:
    key = {KEY: {"type": "string"}} if parameters.keyed else {}
    return parameters.schema | {"properties": parameters.schema["properties"] | key}


def _takes_our_key(schema: dict[str, Any]) -> bool:
    """One of another form, such as an integer, stays the model's to give."""
    wanted = schema.get("properties", {}).get(KEY)
    return wanted is not None and not schema_faults(standard(wanted), digest("any action"))


def _default_of(parameter: inspect.Parameter, function: object) -> object:
    """A class's signature has only a marker for what a factory makes. The class fills that in itself."""
    if inspect.isclass(function) and repr(parameter.default) == "<factory>":
        return Field(default_factory=lambda: None)
    return ... if parameter.default is parameter.empty else parameter.default


def _named_parameters(function: Callable[..., Any], name: str) -> list[inspect.Parameter]:
    try:
        parameters = signatures.open_parameters(function)
    except Exception as error:  # an annotation in quotes can raise anything
        said = "it is a builtin, and has none" if type(error) is ValueError else error
        raise ConfigError(
            f"Cannot read the signature of tool {name!r}: {said}. Define its types at module level, "
            "or call it from a function of your own."
        ) from None
    if signatures.makes_a_context_manager(function):
        raise ConfigError(
            f"Tool {name!r} makes a context manager, which nothing would enter. Use it in a tool."
        )
    if any(p.kind in (p.POSITIONAL_ONLY, p.VAR_POSITIONAL) for p in parameters):
        raise ConfigError(
            f"Tool {name!r} has positional-only parameters or *args; a model sends names. Call it from a "
            "function that names each, or if a decorator hides them, give that functools.wraps."
        )
    return parameters


def of_schema(schema: dict[str, Any], keyed: bool = False, contexts: list[str] | None = None) -> Parameters:
    key_was_listed = keyed and KEY in schema.get("properties", {})
    schema = _hide({"type": "object", "properties": {}} | standard(schema), [KEY] if keyed else [])
    optional = schema["properties"].keys() - set(schema.get("required", ()))

    def validate(args: dict[str, Any]) -> dict[str, Any]:
        # Models write null for "left out".
        given = {key: value for key, value in args.items() if value is not None or key not in optional}
        if key_was_listed:  # a stored call may have one that the model made up; ours takes its place
            given.pop(KEY, None)
        if faults := schema_faults(schema, given):
            raise InvalidArgumentsError("; ".join(faults))
        return args

    return Parameters(schema, validate, keyed, contexts or [], key_was_listed=key_was_listed)


def of_model(model: type[BaseModel]) -> Parameters:
    keyed = KEY in model.model_fields
    context_names = [name for name, info in model.model_fields.items() if is_context(info.annotation)]
    stand_ins: dict[str, Any] = dict.fromkeys(context_names, ToolContext()) | ({KEY: "key"} if keyed else {})

    as_model = validator(model)

    def validate(args: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in as_model(args | stand_ins) if key not in stand_ins}

    return Parameters(_hide(_schema(model), stand_ins), validate, keyed, context_names, model=lambda: model)


def asks_for_the_runtime(tool: object) -> bool:
    """Whether it wraps a declared tool, has a parameter to hide, or is a callable that LangChain refuses."""
    hints: dict[str, Any] = {}
    if isinstance(tool, BaseTool):
        given = tool.args_schema.get("properties", {}) if isinstance(tool.args_schema, dict) else {}
        hints = hints_of(tool) | dict.fromkeys(given)
        functions = functions_of(tool)
        is_refused = any(isinstance(each, partial) and not hasattr(each, "__name__") for each in functions)
        if is_refused or bound_in(tool) or signatures.declared_in(*functions):
            return True
    elif callable(tool):
        is_wrapper = any(isinstance(each, partial | Tool) for each in signatures.layers(tool))
        if is_wrapper or not hasattr(tool, "__name__"):
            return not hasattr(tool, "invoke")
        with suppress(NameError, ValueError):
            hints = {p.name: p.annotation for p in signatures.open_parameters(tool)}
    return KEY in hints or any(map(is_context, hints.values()))


def functions_of(tool: BaseTool) -> list[object]:
    return [getattr(tool, name, None) for name in ("func", "coroutine")]


def model_of(tool: BaseTool) -> type[BaseModel] | None:
    model = tool.args_schema
    return model if isinstance(model, type) and issubclass(model, BaseModel) else None


def bound_in(tool: BaseTool) -> frozenset[str]:
    """What a partial has filled, and the tool's schema would let a model see or set."""
    bound = frozenset(name for function in functions_of(tool) for name in signatures.bound_names(function))
    is_closed = model_of(tool) or not tool.args_schema
    return bound & frozenset(tool.args) if bound and is_closed else bound


def without(parameters: Parameters, bound: Set[str]) -> Parameters:
    return replace(parameters, schema=_hide(parameters.schema, bound), bound=bound)


def mark_hidden(wrapper: Callable[..., object], parameters: Parameters) -> None:
    """So that a user's own `model.bind_tools([it])` leaves out what the runtime fills."""
    hidden = dict.fromkeys([*parameters.hidden("", ToolContext()), *parameters.bound], SkipJsonSchema[object])
    wrapper.__annotations__ = getattr(wrapper, "__annotations__", {}) | hidden


def hints_of(tool: BaseTool) -> dict[str, Any]:
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None)
    of_function: dict[str, Any] = {}
    with suppress(NameError, TypeError):
        of_function = typing.get_type_hints(function, include_extras=True)
    return of_function | get_all_basemodel_annotations(tool.get_input_schema())


def injectors(hints: dict[str, Any]) -> dict[str, Injector]:
    return {name: fill for name, hint in hints.items() if (fill := _injector(hint))}


def _injector(hint: Any) -> Injector | None:
    if state := marker(hint, InjectedState):
        key = getattr(state, "field", None)
        if not key:
            return lambda runtime: runtime.state
        return lambda runtime: (
            runtime.state.get(key) if isinstance(runtime.state, dict) else getattr(runtime.state, key)
        )
    if marker(hint, ToolRuntime):
        return lambda runtime: runtime
    fields = {InjectedStore: "store", InjectedToolCallId: "tool_call_id", RunnableConfig: "config"}
    return next((operator.attrgetter(name) for kind, name in fields.items() if marker(hint, kind)), None)


def marker(hint: Any, kind: type) -> Any:
    """The class itself or an instance of it, wherever it stands in an `Annotated` or a union."""
    if hint is kind or typing.get_origin(hint) is kind or type(hint) is kind:
        return hint
    if typing.get_origin(hint) not in (Annotated, typing.Union, types.UnionType):
        return None
    return next(filter(None, (marker(part, kind) for part in typing.get_args(hint))), None)


def is_context(annotation: Any) -> bool:
    return annotation is ToolContext or ToolContext in typing.get_args(annotation)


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


def _hide(schema: dict[str, Any], names: Collection[str]) -> dict[str, Any]:
    shown = {name: part for name, part in schema.get("properties", {}).items() if name not in names}
    schema = schema | {"properties": shown}
    if isinstance(schema.get("required"), list):
        schema["required"] = [name for name in schema["required"] if name not in names]
    schema.get("$defs", {}).pop(ToolContext.__name__, None)
    return schema

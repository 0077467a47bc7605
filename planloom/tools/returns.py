"""What a tool says that it returns: for a planner that refers to its parts, and for `validate_result`."""

import functools
import json
from collections import abc
from contextlib import suppress
from types import GenericAlias, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints, is_typeddict

import typing_extensions
from langchain_core.messages import ToolMessage
from pydantic import ConfigDict, PydanticUserError, TypeAdapter, ValidationError

from planloom.errors import ConfigError
from planloom.plumbing.data import explain, plain, text_of
from planloom.state.structured import schema_of
from planloom.tools import parameters, signatures
from planloom.tools.tool import Noted, Tool

_NO_SCHEMA = (PydanticUserError, NameError, TypeError, ValueError, SyntaxError)
# The runtime reads these to their end, so the result is a list.
_ITERATORS = (
    abc.Iterator,
    abc.Iterable,
    abc.Generator,
    abc.AsyncIterator,
    abc.AsyncIterable,
    abc.AsyncGenerator,
)


class InvalidResultError(RuntimeError):
    """The tool has run, and its own client has refused the result."""


@functools.lru_cache(maxsize=1024)
def result_schema(tool: Tool[..., Any]) -> dict[str, Any] | None:
    """None if the tool does not say, or says it in a type that has no JSON schema."""
    if tool.output_schema:
        return tool.output_schema
    if tool.agent:
        return _report_schema(tool)
    with suppress(*_NO_SCHEMA):
        adapter = TypeAdapter(_for_pydantic(_declared_type(tool)))
        return _without_titles(adapter.json_schema(mode="serialization", by_alias=False)) or None
    return None


def require_a_type(tool: Tool[..., Any]) -> None:
    if not (tool.output_schema or _adapter(tool)):
        raise ConfigError(
            f"validate_result=True needs a return type that pydantic can check, and {tool.name} has none. "
            "Annotate its function, as in `-> Order`."
        )


def result_fault(tool: Tool[..., Any], value: object) -> str:
    """Why the value is not of the declared type, or "" if it is."""
    if not (adapter := _adapter(tool)) or tool.output_schema:  # MCP's client has checked what the server sent
        return ""
    value = value.value if isinstance(value, Noted) else value
    if not (tool.source and isinstance(value, ToolMessage)):
        return _fault(adapter, value)
    if value.status == "error" or not (fault := _fault(adapter, value.content)):
        return ""
    with suppress(ValueError, RecursionError):  # LangChain has written the result as JSON
        return _fault(adapter, json.loads(value.text))
    return fault


def _fault(adapter: TypeAdapter[object], value: object) -> str:
    """Strict, since nothing is converted: the model would read "5" where the type says 5."""
    try:
        with suppress(ValidationError):
            adapter.validate_python(value, strict=True)
            return ""
        adapter.validate_json(json.dumps(plain(value)), strict=True, by_name=True)  # as a dict, for a model
    except ValidationError as error:
        return explain(error)
    except Exception as error:  # a validator's own, which must not lose the record of a write
        return f"{type(error).__name__}: {text_of(error)}"
    return ""


@functools.lru_cache(maxsize=1024)
def _adapter(tool: Tool[..., Any]) -> TypeAdapter[object] | None:
    with suppress(*_NO_SCHEMA):
        if get_origin(kind := _declared_type(tool)) in _ITERATORS:
            kind = GenericAlias(list, get_args(kind)[:1] or object)
        if kind not in (Any, object):
            # Nothing has checked a plain dataclass's fields. Only through an alias does one take this config.
            alias: abc.Callable[[str, object], Any] = typing_extensions.TypeAliasType
            config = ConfigDict(revalidate_instances="always")
            return TypeAdapter(alias("Result", _for_pydantic(kind)), config=config)
    return None


def _declared_type(tool: Tool[..., Any]) -> Any:
    function: Any = tool.function
    if tool.source:
        function = next(filter(None, parameters.functions_of(tool.source)), None)
    kind = signatures.return_type(function)
    if getattr(tool.source, "response_format", "") == "content_and_artifact":
        return get_args(kind)[0] if get_origin(kind) is tuple else Any
    return kind


def _report_schema(tool: Tool[..., Any]) -> dict[str, Any]:
    """An agent's answer comes with its status, so a step must refer to `${id.answer}`."""
    output = getattr(getattr(tool.agent, "agent_config", None), "output", None)
    answer = _without_titles(schema_of(output)) if output else {"type": "string"}
    shared = {"$defs": answer.pop("$defs")} if "$defs" in answer else {}
    return shared | {"properties": {"status": {"type": "string"}, "answer": answer}, "type": "object"}


def _for_pydantic(kind: Any, within: tuple[type, ...] = ()) -> Any:
    """Before Python 3.12, pydantic refuses the `TypedDict` of `typing`, so each is made again."""
    if is_typeddict(kind):
        if kind in within:
            return dict
        hints = get_type_hints(kind, include_extras=True)
        fields = {name: _for_pydantic(hint, (*within, kind)) for name, hint in hints.items()}
        return typing_extensions.TypedDict(kind.__name__, fields, total=kind.__total__)  # type: ignore[operator]
    parts = tuple(_for_pydantic(part, within) for part in get_args(kind))
    if parts == get_args(kind):
        return kind
    origin: Any = Union if get_origin(kind) is UnionType else get_origin(kind)
    return origin[parts[0] if len(parts) == 1 else parts]


def _without_titles(schema: Any) -> Any:
    """Pydantic's only repeat the names. A property called "title" is a dict, and stays."""
    if isinstance(schema, dict):
        kept = ((key, part) for key, part in schema.items() if key != "title" or not isinstance(part, str))
        return {key: _without_titles(part) for key, part in kept}
    return list(map(_without_titles, schema)) if isinstance(schema, list) else schema

"""What a tool returns, for a planner that must refer to its parts."""

import functools
from contextlib import suppress
from types import UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints, is_typeddict

import typing_extensions
from pydantic import PydanticUserError, TypeAdapter

from planloom.state.structured import schema_of
from planloom.tools import parameters, signatures
from planloom.tools.tool import Tool


@functools.lru_cache(maxsize=1024)
def result_schema(tool: Tool[..., Any]) -> dict[str, Any] | None:
    """None if the tool does not say, or says it in a type that has no JSON schema."""
    if tool.output_schema:
        return tool.output_schema
    if tool.agent:
        return _report_schema(tool)
    function: Any = tool.function
    if tool.source:
        function = next(filter(None, parameters.functions_of(tool.source)), None)
    with suppress(PydanticUserError, NameError, TypeError, ValueError, SyntaxError):
        kind = signatures.return_type(function)
        if getattr(tool.source, "response_format", "") == "content_and_artifact":
            kind = get_args(kind)[0] if get_origin(kind) is tuple else Any
        adapter = TypeAdapter(_for_pydantic(kind))
        return _without_titles(adapter.json_schema(mode="serialization", by_alias=False)) or None
    return None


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

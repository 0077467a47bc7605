"""What a tool returns, for a planner that must refer to its parts."""

import functools
from contextlib import suppress
from typing import Any, get_args, get_origin

from pydantic import PydanticUserError, TypeAdapter

from planloom.tools import parameters, signatures
from planloom.tools.tool import Tool


@functools.lru_cache(maxsize=1024)
def result_schema(tool: Tool[..., Any]) -> dict[str, Any] | None:
    """None if the tool does not say, or says it in a type that has no JSON schema."""
    if tool.output_schema or tool.agent:
        return tool.output_schema
    function: Any = tool.function
    if tool.source:
        function = next(filter(None, parameters.functions_of(tool.source)), None)
    with suppress(PydanticUserError, NameError, TypeError, ValueError, SyntaxError):
        kind = signatures.return_type(function)
        if getattr(tool.source, "response_format", "") == "content_and_artifact":
            kind = get_args(kind)[0] if get_origin(kind) is tuple else Any
        return _without_titles(TypeAdapter(kind).json_schema(mode="serialization", by_alias=False)) or None
    return None


def _without_titles(schema: Any) -> Any:
    """Pydantic's only repeat the names. A property called "title" is a dict, and stays."""
    if isinstance(schema, dict):
        kept = ((key, part) for key, part in schema.items() if key != "title" or not isinstance(part, str))
        return {key: _without_titles(part) for key, part in kept}
    return list(map(_without_titles, schema)) if isinstance(schema, list) else schema

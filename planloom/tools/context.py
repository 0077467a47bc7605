"""What a tool may know about the run that calls it."""

from dataclasses import dataclass, field

from pydantic import JsonValue


@dataclass(frozen=True)
class ToolContext:
    """Give a tool a parameter of this type to receive it. The model can neither see nor set it."""

    user: JsonValue = None
    tenant: JsonValue = None
    context: object = None
    thread_id: str = ""
    deps: object = field(default=None, repr=False, compare=False)

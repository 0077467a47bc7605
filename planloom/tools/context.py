"""What a tool may know about the run that calls it."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class ToolContext:
    """Give a tool a parameter of this type to receive it. The model can neither see nor set it."""

    user: Any = None
    tenant: Any = None
    context: Any = None
    thread_id: str = ""

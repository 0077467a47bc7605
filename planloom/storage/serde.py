"""Reading checkpoints without running code from the database."""

import functools
from contextvars import ContextVar
from typing import Any

from langgraph.checkpoint.serde.event_hooks import SerdeEvent, register_serde_event_listener
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from planloom.errors import IncompatibleThreadError

_refused = ContextVar[list[str] | None]("planloom_refused_types", default=None)


class StrictSerializer(JsonPlusSerializer):
    """Builds only LangGraph's known-safe types. Where the library would quietly give a dict, this raises."""

    def __init__(self) -> None:
        super().__init__(pickle_fallback=False, allowed_json_modules=None, allowed_msgpack_modules=None)
        _listen()

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        refused: list[str] = []
        if data[0] in ("null", "bytes", "bytearray", "msgpack"):
            token = _refused.set(refused)
            try:
                value = super().loads_typed(data)
            finally:
                _refused.reset(token)
            if not refused:
                return value
        raise IncompatibleThreadError(
            f"A stored checkpoint holds {refused[0] if refused else f'a {data[0]} value'}, which Planloom "
            "will not load. Keep state to messages and plain data, and start a new thread."
        )


@functools.cache
def _listen() -> None:
    def collect(event: SerdeEvent) -> None:
        if (refused := _refused.get()) is not None and event["kind"].endswith("blocked"):
            refused.append(f"{event['module']}.{event['name']}")

    register_serde_event_listener(collect)

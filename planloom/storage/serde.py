"""Storing values compactly, and reading them back without running code from the database."""

import functools
import zlib
from contextvars import ContextVar
from typing import Any

from langgraph.checkpoint.serde.event_hooks import SerdeEvent, register_serde_event_listener
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer

from planloom.errors import IncompatibleThreadError

_PACKED = "msgpack+zlib"
_WORTH_PACKING = 1024  # bytes
_refused = ContextVar[list[str] | None]("planloom_refused_types", default=None)


class StrictSerializer(JsonPlusSerializer):
    """Builds only LangGraph's known-safe types. Where the library would quietly give a dict, this raises."""

    def __init__(self) -> None:
        super().__init__(pickle_fallback=False, allowed_json_modules=None, allowed_msgpack_modules=None)
        _listen()

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        kind, blob = super().dumps_typed(obj)
        # Postgres's own compression gains nothing on a few KB of varied text.
        return (
            (_PACKED, zlib.compress(blob, 1))
            if kind == "msgpack" and len(blob) > _WORTH_PACKING
            else (kind, blob)
        )

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        if data[0] == _PACKED:
            data = "msgpack", zlib.decompress(data[1])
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

"""Holding a pause back until the thread is free, so that a caller can resume from inside its own loop."""

from typing import Any

from planloom.plumbing.pregel import keys

_LIVE_MODES = ("custom", "messages")


class PauseBuffer(list[Any]):
    """From the first interrupt on, keeps every chunk except live progress."""

    def __init__(self, stream_mode: Any, subgraphs: bool, version: str) -> None:
        super().__init__()
        self._mode, self._subgraphs, self._version = stream_mode, subgraphs, version

    def keeps(self, chunk: Any) -> bool:
        mode, payload = self._unpack(chunk)
        is_pause = isinstance(payload, dict) and (
            keys.INTERRUPT in payload or bool(payload.get("interrupts"))
        )
        if mode in _LIVE_MODES or not (self or is_pause):
            return False
        self.append(chunk)
        return True

    def _unpack(self, chunk: Any) -> tuple[Any, Any]:
        if self._version == "v2":
            return chunk["type"], chunk if chunk.get("interrupts") else chunk["data"]
        if isinstance(self._mode, list):
            return chunk[-2], chunk[-1]
        return self._mode, chunk[-1] if self._subgraphs else chunk

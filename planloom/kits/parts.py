"""A remote result of several parts, as what a tool returns."""

import base64
import mimetypes
from collections.abc import Sequence
from contextlib import suppress
from typing import TypeAlias

# Text, or one of LangChain's standard content blocks.
Part: TypeAlias = str | dict[str, object]


def inline_file(data: str, mime_type: str | None, name: str = "") -> Part:
    """`data` is base64. A text file becomes text, which every model reads."""
    mime_type = mime_type or mimetypes.guess_type(name)[0] or "application/octet-stream"
    kind = mime_type.partition("/")[0]
    if kind == "text" or mime_type.partition(";")[0].endswith(("json", "xml")):
        with suppress(ValueError):
            return base64.b64decode(data).decode()
    block: dict[str, object] = {"type": kind, "base64": data, "mime_type": mime_type}
    if kind in ("image", "audio"):
        return block
    return block | {"type": "file", "extras": {"filename": name or "file"}}


def joined(parts: Sequence[Part]) -> str | list[dict[str, object]]:
    """Text, unless there are media."""
    if all(isinstance(part, str) for part in parts):
        return text_of(parts)
    return [{"type": "text", "text": p} if isinstance(p, str) else p for p in parts if p and str(p).strip()]


def text_of(parts: Sequence[Part]) -> str:
    return "\n".join(part if isinstance(part, str) else f"[File: {part['mime_type']}]" for part in parts)

"""Making outside values safe to store, send and show."""

import difflib
import hashlib
import json
import math
import re
from collections.abc import Iterable
from typing import Any

from pydantic import ValidationError
from pydantic_core import to_jsonable_python

_sorted_json = json.JSONEncoder(sort_keys=True).encode


def clean(text: str) -> str:
    """Replace lone surrogates, which no database or provider accepts."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")


def plain(value: Any) -> Any:
    """Return `value` as JSON data that a checkpoint can hold."""
    match value:
        case None | bool():
            return value
        case str():
            return clean(str.__str__(value))
        case int():
            return int(value) if -(2**63) <= value < 2**63 else str(value)
        case float():
            return float(value) if math.isfinite(value) else str(value)
        case bytes():
            return value.decode(errors="replace")
        case dict():
            return {clean(str(key)): plain(item) for key, item in value.items()}
        case list() | tuple():
            return [plain(item) for item in value]
    try:
        return plain(to_jsonable_python(value, fallback=str))
    except ValueError:
        return clean(str(value))


def as_text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(plain(value), ensure_ascii=False)


def digest(*parts: Any) -> str:
    """A stable id for plain data: 32 hex digits, which is also the form of LangGraph's interrupt ids."""
    return hashlib.sha256(_sorted_json(parts).encode()).hexdigest()[:32]


def shorten(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 1] + "…"


def choices(wrong: object, valid: Iterable[str]) -> str:
    """The second half of an error about a wrong name."""
    names = sorted(valid)
    close = difflib.get_close_matches(str(wrong), names, n=1)
    guess = f"Did you mean {close[0]!r}? " if close else ""
    return f"{guess}Valid: {shorten(', '.join(names), 2000) or 'none'}."


def explain(error: ValidationError) -> str:
    """Pydantic's findings on one line, without its links."""
    findings = [(".".join(map(str, item["loc"])), item["msg"]) for item in error.errors()[:10]]
    return "; ".join(f"{place}: {message}" if place else message for place, message in findings)


# Control characters, and those that hide text or reorder it.
_ACTIVE = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff\U000e0000-\U000e007f]"
)


def escape_controls(text: str) -> str:
    """Outside text that cannot act on the screen that shows it."""
    return _ACTIVE.sub(lambda match: ascii(match[0])[1:-1], text)

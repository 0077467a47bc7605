"""`${step.field[0]}`: how a plan's step names the result of another."""

import json
import re
from collections.abc import Iterator, Mapping
from typing import Any

from planloom.plumbing.data import as_text, shorten

_REFERENCE = re.compile(r"\$\$\{|\$\{(?P<id>[^.\[}]*)(?P<path>[^}]*)\}")
_PATH_PART = re.compile(r"\.([^.\[]+)|\[(-?\d+)\]")


class BadReferenceError(LookupError):
    """A step's result has no such field."""


def references(value: Any) -> Iterator[re.Match[str]]:
    if isinstance(value, str):
        yield from (match for match in _REFERENCE.finditer(value) if match["id"] is not None)
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from references(item)


def is_well_formed(reference: re.Match[str]) -> bool:
    return not _PATH_PART.sub("", reference["path"])


def substitute(value: Any, results: Mapping[str, Any]) -> Any:
    """Fill the references in. A whole-value reference keeps its type; inside text it becomes text."""
    if isinstance(value, dict):
        return {key: substitute(item, results) for key, item in value.items()}
    if isinstance(value, list):
        return [substitute(item, results) for item in value]
    if not isinstance(value, str):
        return value
    if (whole := _REFERENCE.fullmatch(value)) and whole["id"] is not None:
        return _look_up(whole, results)
    return _REFERENCE.sub(lambda m: "${" if m["id"] is None else as_text(_look_up(m, results)), value)


def _look_up(reference: re.Match[str], results: Mapping[str, Any]) -> Any:
    value = results[reference["id"]]
    for field, index in _PATH_PART.findall(reference["path"]):
        try:
            holder = json.loads(value) if isinstance(value, str) else value  # tools often return JSON text
            value = holder[field or int(index)]
        except (LookupError, TypeError, ValueError):
            seen = shorten(as_text(value), 300)
            raise BadReferenceError(f"{reference[0]}: there is no {field or index!r} in {seen}") from None
    return value

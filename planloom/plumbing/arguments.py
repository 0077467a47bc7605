"""Checks that many options share."""

from collections.abc import Iterable
from typing import Any

from planloom.errors import ConfigError
from planloom.plumbing.data import choices


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ConfigError(f"{name}={value!r} must be a whole number, {least} or more.")
    return value


def one_of(name: str, value: Any, valid: Iterable[str]) -> Any:
    if value not in (valid := list(valid)):
        raise ConfigError(f"Unknown {name} {value!r}. {choices(value, valid)}")
    return value

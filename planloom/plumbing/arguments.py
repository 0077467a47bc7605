"""Checks on what users pass, and on what their hooks give back."""

from collections.abc import Iterable
from typing import Any, TypeVar

from planloom.errors import ConfigError, HookError
from planloom.plumbing.data import choices, clean

F = TypeVar("F")


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ConfigError(f"{name}={value!r} must be a whole number, {least} or more.")
    return value


def one_of(name: str, value: Any, valid: Iterable[str]) -> Any:
    if value not in (valid := list(valid)):
        raise ConfigError(f"Unknown {name} {value!r}. {choices(value, valid)}")
    return value


def optional_function(name: str, value: F | None) -> F | None:
    if not (value is None or callable(value)):
        raise ConfigError(f"{name}= must be a function; got {value!r}.")
    return value


def wrong_shape(name: str, expected: str, got: object) -> HookError:
    return HookError(f"The {name} hook must return {expected}; it returned a {type(got).__name__}.")


def hook_failed(name: str, error: Exception) -> HookError:
    cause = clean(f"{type(error).__name__}: {error}")
    return HookError(f"The {name} hook raised {cause}. Mend it, then resume the thread.")

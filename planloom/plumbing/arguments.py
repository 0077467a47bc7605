"""Checks on what users pass, and on what their hooks give back."""

import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar

from planloom.errors import ConfigError, HookError
from planloom.plumbing.data import choices, clean

F = TypeVar("F")


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ConfigError(f"{name}={value!r} must be a whole number, {least} or more.")
    return value


def positive_number(name: str, value: object, *, is_whole: bool = False) -> None:
    if not (isinstance(value, int | float) and value > 0) or (is_whole and isinstance(value, float)):
        raise ConfigError(f"{name}={value!r} must be a positive {'whole ' if is_whole else ''}number.")


def one_of(name: str, value: Any, valid: Iterable[str]) -> Any:
    if value not in (valid := list(valid)):
        raise ConfigError(f"Unknown {name} {value!r}. {choices(value, valid)}")
    return value


def optional_function(name: str, value: F | None) -> F | None:
    if not (value is None or callable(value)):
        raise ConfigError(f"{name}= must be a function; got {value!r}.")
    return value


def optional_checker(value: F | None, name: str = "verify=") -> F | None:
    """One that cannot take a task and an answer would fail only after the model had done its work."""
    if value is None:
        return None
    if not callable(value):
        raise ConfigError(f"{name} must be a function; got {value!r}.")
    try:
        # A decorator may take other arguments than the function that it wraps.
        signature = inspect.signature(value, follow_wrapped=False)
    except (TypeError, ValueError):  # a builtin need not say what it takes
        return value
    try:
        signature.bind_partial("task", "answer")
    except TypeError:
        raise ConfigError(f"{name} takes a function of (task, answer). {_why_no_checker(value)}") from None
    return value


def _why_no_checker(given: Callable[..., object]) -> str:
    called, parameters = getattr(given, "__name__", type(given).__name__), inspect.signature(given).parameters
    if getattr(given, "__module__", "") == "planloom.checks":
        needed = ", ".join(name for name, each in parameters.items() if each.default is each.empty)
        return f"checks.{called} makes one, so call it: checks.{called}({needed})."
    return f"{called} takes ({', '.join(parameters)}). Change that, or call it if it makes a checker."


def function_of_the_run(name: str, value: object) -> Callable[..., object]:
    if callable(value):
        try:
            inspect.signature(value).bind("run")
            return value
        except ValueError:  # a builtin need not say what it takes
            return value
        except TypeError:
            pass
    got = "a function of other arguments" if callable(value) else f"a {type(value).__name__}"
    raise ConfigError(f"{name}= takes a function of the run alone, as in lambda run: ...; got {got}.")


def asks_for(hook: Callable[..., object], name: str, *, after: int) -> bool:
    """Whether to pass a hook this keyword, besides its `after` positional arguments.

    Only a parameter of that name, with no default and no value yet, gets it. So older hooks work as they did.
    """
    try:
        signature = inspect.signature(hook)
        bound = signature.bind_partial(*[None] * after).arguments
    except (TypeError, ValueError):
        return False
    wanted = signature.parameters.get(name)
    return bool(
        wanted
        and name not in bound
        and wanted.default is wanted.empty
        and wanted.kind in (wanted.POSITIONAL_OR_KEYWORD, wanted.KEYWORD_ONLY)
    )


def unfilled(hook: Callable[..., object], *, after: int) -> list[str]:
    """The parameters that a hook still needs, besides its `after` positional arguments."""
    try:
        names = inspect.signature(hook).parameters
    except (TypeError, ValueError):
        return []
    return [name for name in names if asks_for(hook, name, after=after)]


def unknown_parameter(name: str, parameter: str, offered: Iterable[str]) -> HookError:
    return HookError(
        f"The {name} hook has a parameter {parameter!r} that nothing fills. Further arguments go by name: "
        f"call it {' or '.join(map(repr, offered))}, or give it a default. Then resume the thread."
    )


def wrong_shape(name: str, expected: str, got: object) -> HookError:
    return HookError(f"The {name} hook must return {expected}; it returned a {type(got).__name__}.")


def hook_failed(name: str, error: Exception) -> HookError:
    cause = clean(f"{type(error).__name__}: {error}")
    return HookError(f"The {name} hook raised {cause}. Mend it, then resume the thread.")

"""What a callable takes, seen through partials, decorators, methods and callable objects."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial, partialmethod
from inspect import Parameter, Signature
from typing import Any

from planloom.tools.tool import Tool

_VARIADIC = (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
# Every function that these two decorate shares its code with the others.
_CONTEXT_MANAGERS = [decorate(print).__code__ for decorate in (contextmanager, asynccontextmanager)]  # type: ignore[arg-type]


def layers(function: object) -> Iterator[Any]:
    """The callable, and each that it hands the call on to."""
    yield function
    if isinstance(function, partial | partialmethod):
        yield from layers(function.func)
    elif inspect.ismethod(function):
        yield from layers(function.__func__)
    elif hasattr(function, "__wrapped__") and not inspect.isclass(function):
        yield from layers(function.__wrapped__)
    elif inspect.isfunction(function):  # a partialmethod that was read from its class is kept on a function
        yield from (each for each in vars(function).values() if isinstance(each, partialmethod))
    elif callable(function) and isinstance(inspect.getattr_static(function, "__call__", None), partialmethod):
        yield from layers(function.__call__)


def declared_in(*functions: object) -> Tool[..., Any] | None:
    """The outermost declared tool that they hand the call on to."""
    return next((layer for each in functions for layer in layers(each) if isinstance(layer, Tool)), None)


def bound_names(function: object) -> frozenset[str]:
    """The parameters that a partial has filled. They may hold secrets, so no model sees or sets one."""
    names = set[str]()
    for layer in layers(function):
        if isinstance(layer, Tool):
            names |= layer.parameters.bound
        if isinstance(layer, partial | partialmethod):
            names |= layer.keywords.keys()
        if isinstance(layer, partial) and layer.args:
            names |= set(_filled_by_position(layer))
    return frozenset(names)


def bound_values(function: object) -> dict[str, object]:
    """The keywords that are bound; and for a declared tool, whose rule knows them by name, the rest too."""
    values: dict[str, object] = {}
    for layer in layers(function):
        if isinstance(layer, Tool):
            values = {**layer.parameters.bound_values, **values}
        if isinstance(layer, partial | partialmethod):
            values = layer.keywords | values
        if isinstance(layer, partial) and declared_in(layer):
            values = _filled_by_position(layer) | values
    return values


def open_parameters(function: Callable[..., object]) -> list[Parameter]:
    """Those that a caller is left to fill. Raises whatever reading the signature or its types does."""
    bound = bound_names(function)
    signature = _signature(function, eval_str=True)
    return [p for p in signature.parameters.values() if p.name not in bound or p.kind in _VARIADIC]


def return_type(function: Callable[..., object]) -> Any:
    kind = _signature(function, eval_str=True).return_annotation
    return Any if kind is Signature.empty else kind


def makes_a_context_manager(function: object) -> bool:
    return any(getattr(layer, "__code__", None) in _CONTEXT_MANAGERS for layer in layers(function))


def lacks_its_object(function: object) -> bool:
    """Whether it is a method as its class holds it, with `self` or `cls` still to fill."""
    if not inspect.isfunction(function):
        return False
    owner = function.__qualname__.rpartition(".")[0]
    first = next(iter(_signature(function).parameters), None)
    return first in ("self", "cls") and bool(owner) and not owner.endswith("<locals>")


def labelled(function: object) -> object:
    """The layer whose name and docstring say what it does. A partial's own are those of `functools`."""
    for layer in layers(function):
        if not isinstance(layer, partial | partialmethod) or "__name__" in vars(layer):
            return layer
    return function


def _signature(function: Callable[..., object], *, eval_str: bool = False) -> Signature:
    """`inspect` would follow a partial's `__wrapped__`, and lose sight of what is bound."""
    inner = inspect.unwrap(function, stop=lambda each: isinstance(each, partial) or _has_own_signature(each))
    if not isinstance(inner, partial):
        return inspect.signature(function, eval_str=eval_str)
    whole = _signature(inner.func, eval_str=eval_str)
    whole.bind_partial(*inner.args, **inner.keywords)  # or else no call could ever work
    filled = _filled_by_position(inner)
    return whole.replace(parameters=[p for p in whole.parameters.values() if p.name not in filled])


def _has_own_signature(function: object) -> bool:
    return inspect.ismethod(function) or hasattr(function, "__signature__")


def _filled_by_position(layer: "partial[object]") -> dict[str, object]:
    try:
        parameters = _signature(layer.func).parameters.values()
    except ValueError:  # a builtin that does not say
        return {}
    given = zip(parameters, layer.args, strict=False)
    return {p.name: value for p, value in given if p.kind < Parameter.VAR_POSITIONAL}

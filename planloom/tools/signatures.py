"""What a callable takes, seen through partials, decorators, methods and callable objects."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial, partialmethod
from inspect import Parameter, Signature
from typing import Any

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


def bound_names(function: object) -> frozenset[str]:
    """The parameters that a partial has filled. They may hold secrets, so no model sees or sets one."""
    names = set[str]()
    for layer in layers(function):
        if isinstance(layer, partial | partialmethod):
            names |= layer.keywords.keys()
        if isinstance(layer, partial) and layer.args:
            names |= _filled_by_position(layer)
    return frozenset(names)


def open_parameters(function: Callable[..., object]) -> list[Parameter]:
    """Those that a caller is left to fill. Raises whatever reading the signature or its types does."""
    bound = bound_names(function)
    signature = _signature(function, eval_str=True)
    return [p for p in signature.parameters.values() if p.name not in bound or p.kind in _VARIADIC]


def makes_a_context_manager(function: object) -> bool:
    return any(getattr(layer, "__code__", None) in _CONTEXT_MANAGERS for layer in layers(function))


def labelled(function: object) -> object:
    """The layer whose name and docstring say what it does. A partial's own are those of `functools`."""
    return next(
        (
            layer
            for layer in layers(function)
            if not isinstance(layer, partial | partialmethod) or "__name__" in vars(layer)
        ),
        function,
    )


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


def _filled_by_position(layer: "partial[object]") -> set[str]:
    try:
        parameters = _signature(layer.func).parameters.values()
    except ValueError:  # a builtin that does not say
        return set()
    return {p.name for p in list(parameters)[: len(layer.args)] if p.kind < Parameter.VAR_POSITIONAL}

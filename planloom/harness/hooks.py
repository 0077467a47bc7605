"""Calling the user's hooks, under the run's deadline."""

from collections.abc import Callable
from typing import Any, TypeAlias

from langgraph.errors import GraphBubbleUp

from planloom.errors import HookError, PlanloomError
from planloom.harness.meter import Halt
from planloom.harness.scope import Scope
from planloom.plumbing import threads
from planloom.plumbing.data import clean

Hook: TypeAlias = Callable[..., Any]


async def call_hook(scope: Scope, name: str, hook: Hook, *args: Any) -> Any:
    async with scope.deadline():
        try:
            return await threads.call(hook, *args)
        except (GraphBubbleUp, Halt, PlanloomError):
            raise
        except Exception as error:
            cause = clean(f"{type(error).__name__}: {error}")
            raise HookError(f"The {name} hook raised {cause}. Mend it, then resume the thread.") from error


def wrong_shape(name: str, expected: str, got: object) -> HookError:
    return HookError(f"The {name} hook must return {expected}; it returned a {type(got).__name__}.")

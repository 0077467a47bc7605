"""Running a program in Monty, an interpreter in a process of its own that can reach only its host."""

import builtins
import keyword
from collections.abc import Iterable
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Any, Protocol

import pydantic_monty as monty

from planloom.errors import ConfigError
from planloom.plumbing import pregel
from planloom.plumbing.data import plain, shorten

UNDEFINED = object()
_LARGEST_ARGUMENTS = 1_000_000  # characters
_DEEPEST = 100
_MODULES_OF_DATA = ("builtins", "datetime", "decimal")


class CallFailedError(Exception):
    """Raised by the host, and raised again in the program, which may catch it."""


class Host(Protocol):
    def computing(self) -> AbstractAsyncContextManager[None]:
        """Entered while the program itself works, so that the host can stop it."""

    async def look_up(self, name: str) -> Any:
        """A variable's value, a function's stand-in, or `UNDEFINED`."""

    async def call(self, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        """The function's result, or `UNDEFINED` if there is no such function."""


@dataclass(frozen=True)
class Ending:
    printed: str
    value: Any = None
    error: str = ""


@dataclass(kw_only=True)
class Sandbox:
    seconds: float
    memory_mb: int
    output_kb: int
    calls: int

    def __post_init__(self) -> None:
        self._binary = pregel.monty_binary()  # now, since LangGraph's server forbids file access on its loop

    def require_free_names(self, names: Iterable[str]) -> None:
        for name in names:
            if not str(name).isidentifier() or is_taken(name):
                raise ConfigError(f"A variable needs a name that Python does not use itself; not {name!r}.")

    async def run(self, code: str, host: Host, now: datetime, seed: str) -> Ending:
        """The clock stands still and chance is seeded, so the same answers from `host` give the same run."""
        limits: monty.ResourceLimits = {
            "max_feed_duration_secs": self.seconds,
            "max_memory": self.memory_mb * 2**20,
            "max_suspensions": 10 * self.calls + 1000,
        }
        steady: monty.OSPolicy = {"datetime": now, "sleep": "zero", "random_start": {"seed": seed}}
        printed = monty.CollectString(1000 * self.output_kb)
        try:
            async with (
                monty.AsyncMonty(binary_path=self._binary, max_processes=1) as pool,
                pool.checkout(limits=limits, os_policy=steady) as session,
            ):
                work = partial(session.feed_start, code, print_callback=printed)
                while not isinstance(step := await _compute(work, host), monty.MontyComplete):
                    work = await _answer(step, host)
                return Ending(printed.output, _as_data(step.output, 1000 * self.output_kb))
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            limits_told = f"It may use {self.memory_mb} MB, and print {self.output_kb} KB."
            told = f"\n{limits_told}" if isinstance(error.exception(), MemoryError) else ""
            return Ending(printed.output, error=_tail(error.display("traceback")) + told)
        except (monty.MontyError, CallFailedError) as error:
            return Ending(printed.output, error=shorten(str(error), 2000))


def is_taken(name: str) -> bool:
    return keyword.iskeyword(name) or hasattr(builtins, name)


async def _compute(work: "partial[Any]", host: Host) -> Any:
    async with host.computing():
        return await work()


async def _answer(step: Any, host: Host) -> "partial[Any]":
    """How to resume the program from this step."""
    if isinstance(step, monty.AsyncNameLookupSnapshot):
        value = UNDEFINED if step.object_id else await host.look_up(step.variable_name)
        return partial(step.resume) if value is UNDEFINED else partial(step.resume, value=value)
    if not isinstance(step, monty.AsyncFunctionSnapshot):
        raise CallFailedError("The program waits for something that will never come.")
    if step.is_os_function:
        refusal = "The sandbox has no files, network or environment."
        return partial(step.resume, {"exc_type": "PermissionError", "message": refusal})
    try:
        args, kwargs = _as_data([step.args, step.kwargs], _LARGEST_ARGUMENTS)
        value = await host.call(step.function_name, args, kwargs)
    except CallFailedError as error:
        return partial(step.resume, {"exc_type": "RuntimeError", "message": str(error)})
    if value is UNDEFINED:
        return partial(
            step.resume, {"exc_type": "NameError", "message": f"name {step.function_name!r} is not defined"}
        )
    return partial(step.resume, {"return_value": value})


def _as_data(value: Any, characters: int) -> Any:
    """Measured first: a value that shares its parts is small in the sandbox, and can be vast as JSON."""
    left, waiting = characters, [(value, 0)]
    while waiting:
        part, depth = waiting.pop()
        if isinstance(part, dict | list | tuple | set | frozenset):
            left -= len(part)
            if left >= 0:
                items = [*part, *part.values()] if isinstance(part, dict) else part
                waiting += ((item, depth + 1) for item in items)
        elif isinstance(part, str | bytes):
            left -= len(part)
        elif isinstance(part, int):
            left -= part.bit_length() // 3 if part.bit_length() < 10_000 else characters + 1
        elif isinstance(part, BaseException) or type(part).__module__ not in _MODULES_OF_DATA:
            raise CallFailedError(f"Only plain data can leave the sandbox, not a {type(part).__name__}.")
        if left < 0 or depth > _DEEPEST:
            raise CallFailedError(
                f"That value is too large to leave the sandbox: over {characters:,} characters."
            )
    return plain(value)


def _tail(traceback: str) -> str:
    *frames, last = traceback.rstrip().split("\n")
    return "\n".join([*(shorten(line, 200) for line in frames[-12:]), shorten(last, 2000)])

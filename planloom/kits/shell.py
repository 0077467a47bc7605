"""A tool that runs shell commands in a sandbox, with limits on their time and output."""

import asyncio
import inspect
from collections.abc import Callable
from contextlib import nullcontext
from typing import NotRequired, Protocol, TypedDict, Unpack

from planloom.errors import ConfigError
from planloom.plumbing.arguments import positive_number
from planloom.runtime.task import Task
from planloom.state.budget import Halt
from planloom.tools.declare import ToolOptions, tool
from planloom.tools.tool import Tool

_DESCRIPTION = """\
Run a command with /bin/sh in the working folder, and get its exit code and output. It has no network and no \
input, and is stopped after {seconds:g} seconds. Only the folder's files last from one command to the next: \
variables, the current folder and background processes do not."""


class ShellSandbox(Protocol):
    """Where commands run. It owns the working folder, keeps the network out and limits memory."""

    async def run(self, command: str, write: Callable[[bytes], None]) -> int:
        """Run it with `/bin/sh`, pass its output and errors to `write`, and return its exit code.

        When this returns or is cancelled, all that the command started must end. Raise `ToolError` only if
        the command never started.
        """


class CommandResult(TypedDict):
    exit_code: int | None  # None if it was stopped
    stopped: NotRequired[str]
    output: str


def shell_tool(
    sandbox: ShellSandbox, *, seconds: float = 60, output_kb: int = 16, **options: Unpack[ToolOptions]
) -> Tool[..., object]:
    """`run_command`: by default a write with untrusted results. It takes the options of `tool()`.

    Args:
        sandbox: `Bubblewrap(folder)`, or your own `ShellSandbox`.
        seconds: After this long a command is stopped, and the model gets its output so far.
        output_kb: Of longer output, only the start and the end are kept.
    """
    if not inspect.iscoroutinefunction(getattr(sandbox, "run", None)):
        raise ConfigError(
            f"shell_tool() takes a sandbox with an async run(), as in Bubblewrap(folder); got {sandbox!r}."
        )
    positive_number("seconds", seconds)
    positive_number("output_kb", output_kb, is_whole=True)

    async def run_command(command: str) -> CommandResult:
        output, task = _Output(1000 * output_kb), Task.running()
        try:
            # The runtime sees a write through a cancel, but a command may never end by itself.
            async with task.scope.deadline() if task else nullcontext(), asyncio.timeout(seconds) as limit:
                return {"exit_code": await sandbox.run(command, output.write), "output": output.text()}
        except TimeoutError:
            if not limit.expired():  # the sandbox's own, so nobody knows how the command ended
                raise
            stopped = f"It was still running after {seconds:g} seconds."
        except Halt as halt:
            if halt.status != "cancelled":
                raise
            stopped = "The run was cancelled."
        return {"exit_code": None, "stopped": stopped, "output": output.text()}

    defaults: ToolOptions = {
        "description": _DESCRIPTION.format(seconds=seconds),
        "untrusted": True,
        "timeout": None,
    }
    return tool(run_command, **defaults | options)


class _Output:
    """The start and the end of a stream: the first error, and the summary."""

    def __init__(self, limit: int) -> None:
        self._half, self._kept, self._dropped = limit // 2, bytearray(), 0

    def write(self, chunk: bytes) -> None:
        self._kept += chunk
        if (excess := len(self._kept) - 2 * self._half) > 0:
            del self._kept[self._half : self._half + excess]
            self._dropped += excess

    def text(self) -> str:
        gap = f"\n[{self._dropped:,} bytes left out]\n".encode() if self._dropped else b""
        return (self._kept[: self._half] + gap + self._kept[self._half :]).decode(errors="replace")

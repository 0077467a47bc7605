"""Ready-made checkers, for any `verify=`."""

import asyncio
import contextlib
import os
import re
import signal
import subprocess
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from planloom.authoring.run import PatternRun
from planloom.errors import ConfigError
from planloom.grounding.actions import Record
from planloom.grounding.facts import Evidence
from planloom.grounding.sources import gather, statements
from planloom.nodes.checks import calls_being_checked, judge
from planloom.plumbing.data import as_text, shorten
from planloom.plumbing.threads import in_thread
from planloom.state.evidence import Call
from planloom.state.structured import UnreadableError, read_as
from planloom.state.verdict import Verdict

__all__ = ["command", "exact", "grounded", "rubric", "schema"]

_FEEDBACK_BYTES = 4000
_MOST_FAULTS = 30


def exact(expected: str, *, ignore_case: bool = False) -> Callable[[str, object], Verdict]:
    """Passes this answer, give or take the space around it. The feedback does not give it away."""

    def normal(text: str) -> str:
        return text.strip().casefold() if ignore_case else text.strip()

    def check(task: str, answer: object) -> Verdict:
        passed = normal(as_text(answer)) == normal(as_text(expected))
        return Verdict(passed, "" if passed else "That is not the expected answer. Give the answer alone.")

    return check


def schema(shape: type[BaseModel]) -> Callable[[str, object], Verdict]:
    """Passes an answer that holds JSON which this pydantic model accepts."""

    def check(task: str, answer: object) -> Verdict:
        try:
            read_as(shape, as_text(answer))
        except UnreadableError as error:
            return Verdict(False, f"It is not a valid {shape.__name__}: {error}.")
        return Verdict(True)

    return check


def grounded(*, names: bool = False) -> Callable[[str, object, Sequence[Call]], Verdict]:
    """Fails a figure, id or quotation with no evidence, and a claim of an action that did not happen.

    The evidence is what the user said, the prompt, what the calls returned and what the writes were sent.
    With `names`, proper names need it too. It reads English, and calls no model.
    """

    def check(task: str, answer: object, calls: Sequence[Call]) -> Verdict:
        sources, text = gather(task, calls), statements(answer)
        faults = [
            f'You say "{shorten(clause, 150)}", but {why}.' for clause, why in Record(sources).lacks(text)
        ] + [
            f'The {kind} "{shorten(words, 150)}" is in neither the task nor any result.'
            for kind, words in Evidence(sources).lacks(text, with_names=names)
        ]
        if not (faults := list(dict.fromkeys(faults))):
            return Verdict(True)
        advice = "Say only what was done and found. If you worked a figure out, give the figures behind it."
        return Verdict(False, "\n".join([*faults[:_MOST_FAULTS], advice]), 1 / (1 + len(faults)))

    return check


def rubric(standard: str) -> Callable[[str, object], Awaitable[Verdict]]:
    """The agent's `judge` model decides, in a fresh context. Each check costs a step."""

    async def check(task: str, answer: object) -> Verdict:
        run = PatternRun.current()
        return await judge(run, task, answer, standard, await calls_being_checked(run))

    return check


def command(
    argv: Sequence[str], *, timeout: float = 60, cwd: str | Path | None = None
) -> Callable[[str, object], Awaitable[Verdict]]:
    """Passes if the command exits with 0; its output is the feedback.

    The command gets the answer, or the answer's last fenced code block, on standard input. It is not
    sandboxed: if it runs that code, the model can do whatever this process can.
    """
    if isinstance(argv, str) or not argv:
        raise ConfigError(f"command() takes a list, as in ['pytest', '-q'], and uses no shell; got {argv!r}.")

    async def check(task: str, answer: object) -> Verdict:
        try:
            current = PatternRun.current()
        except ConfigError:  # called outside any run
            return Verdict(**await run(answer))
        return Verdict(**await current.record("command's verdict", lambda: run(answer)))

    async def run(answer: object) -> dict[str, Any]:
        blocks = re.findall(r"^```[^\n]*\n(.*?)^```", text := as_text(answer), re.DOTALL | re.MULTILINE)
        started: list[subprocess.Popen[bytes]] = []
        try:
            return vars(await in_thread(_run, argv, blocks[-1] if blocks else text, timeout, cwd, started))
        except asyncio.CancelledError:
            for process in started:
                _kill(process)
            raise

    return check


def _run(
    argv: Sequence[str],
    given: str,
    timeout: float,
    cwd: str | Path | None,
    started: list[subprocess.Popen[bytes]],
) -> Verdict:
    # Output goes to a file, so that a flood of it cannot fill our memory.
    with tempfile.TemporaryFile() as output:
        streams: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": output, "stderr": output}
        with subprocess.Popen(argv, cwd=cwd, start_new_session=True, **streams) as process:
            started.append(process)
            try:
                process.communicate(given.encode(), timeout)
            except subprocess.TimeoutExpired:
                return Verdict(False, f"The check was still running after {timeout} seconds.")
            finally:
                _kill(process)
        output.seek(max(output.seek(0, os.SEEK_END) - _FEEDBACK_BYTES, 0))
        said = output.read().decode(errors="replace")
    return Verdict(not process.returncode, f"Exit status {process.returncode}.\n{said}".strip())


def _kill(process: "subprocess.Popen[bytes]") -> None:
    """End it, and whatever it started."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(process.pid, signal.SIGKILL) if hasattr(os, "killpg") else process.kill()

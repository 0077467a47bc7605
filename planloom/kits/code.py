"""Code as action: a tool that runs the model's Python in a sandbox, with the other tools as functions."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from planloom.errors import ConfigError
from planloom.plumbing.arguments import positive_number
from planloom.plumbing.data import as_text, plain
from planloom.plumbing.extras import needing
from planloom.tools.declare import tool
from planloom.tools.tool import Tool

_DESCRIPTION = """\
Run a Python program. Use it for loops, sums and data that is too long to read. You get what it prints, and \
the value of its last line.
Each of your other tools is a function in it, as in `order = find_order(order_id="7")`, with _ for any - in \
its name, and _ after a name that is taken. A call needs no await, \
returns the tool's whole result, and raises RuntimeError if it fails.
It is a subset of Python, with json, re, math, datetime and a few other modules, and no files, network or \
packages. Nothing is kept from one program to the next."""
_PARALLEL = """
To make many reads at once, use `parallel([("find_order", {"order_id": n}) for n in ids])`. It returns their \
results in order, or raises the first failure. It takes no tool that writes, and no agent."""


def run_python(code: str) -> None:
    raise ConfigError("run_python calls an agent's tools, so only an agent can call it.")


def code_tool(
    variables: Mapping[str, Any] | None = None,
    *,
    seconds: float = 10,
    memory_mb: int = 256,
    output_kb: int = 100,
    calls: int = 1000,
    parallel: bool = False,
) -> Tool[..., Any]:
    """`run_python`. Each call that the program makes is gated, recorded and budgeted like any other.

    Args:
        variables: Data that the program can use and the model need not read. A function in place of a value
            is given the run's `ToolContext` when the program first uses that name.
        seconds: Of computing. Time spent in tools does not count.
        memory_mb, output_kb, calls: The most that one program may use, print and make.
        parallel: Give programs `parallel()`, which calls read tools at the same time.
    """
    limits = {"seconds": seconds, "memory_mb": memory_mb, "output_kb": output_kb, "calls": calls}
    for name, limit in limits.items():
        positive_number(name, limit, is_whole=name != "seconds")
    variables = {
        name: value if callable(value) else plain(value) for name, value in (variables or {}).items()
    }
    program = needing("code", "planloom.kits.program")
    sandbox = needing("code", "planloom.kits.sandbox").Sandbox(**limits)
    sandbox.require_free_names(variables)
    if parallel and program.PARALLEL in variables:
        raise ConfigError(
            "With parallel=True, programs have a function named parallel. Rename that variable."
        )
    listed = ", ".join(name + _outline(value) for name, value in variables.items())
    description = _DESCRIPTION + _PARALLEL if parallel else _DESCRIPTION
    if variables:
        description += f"\nThese variables are set: {listed}."
    declared = tool(run_python, effect="read", description=description)
    runner = program.Runner(sandbox, variables, parallel)
    return dataclasses.replace(declared, run=None, calls_tools=True, drive=runner)


def _outline(value: Any) -> str:
    return "" if callable(value) else f" (a {type(value).__name__} of {len(as_text(value)):,} characters)"

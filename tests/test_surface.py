"""What programs may be written against. A line of the fixture may be added, but never changed or removed.

`python -m tests.test_surface` prints today's lines.
"""

import dataclasses
import importlib
import inspect
import typing

import typer
from pydantic import BaseModel

from planloom import Agent, errors
from planloom.cli import app
from planloom.evals.report import Summary
from planloom.runtime.approvals.inbox import AuditEntry
from planloom.state.budget import Usage
from planloom.storage.listings import StoredRun
from planloom.tools.declare import ToolOptions
from planloom.web.routes import deciding, lists, runs
from tests.support.system import ROOT

MODULES = [
    "",
    ".authoring",
    ".checks",
    ".evals",
    ".events",
    ".guards",
    ".kits",
    ".otel",
    ".prompts",
    ".teams",
    ".testing",
    ".web",
]
FIXTURE = ROOT / "tests/fixtures/surface.txt"
UNDOCUMENTED = {
    "Model.bind",
    "Model.can_be_priced",
    "Model.configured",
    "Model.uncached",
    "Model.with_provider_tools",
    "PatternRun.replays_first_release",
    "PatternRun.rules_for",
    "PatternRun.without_writes",
    "Pattern.takes_rules_of",
    "Report.priced",
    "Case.source",
    "Trial.trajectory",
    "OpenTelemetry.span",
    "OpenTelemetry.waited",
}


def parameters(function):
    for position, parameter in enumerate(inspect.signature(function).parameters.values()):
        if typing.get_origin(parameter.annotation) is typing.Unpack:
            [options] = typing.get_args(parameter.annotation)
            yield from (f"{name}=" for name in (typing.get_origin(options) or options).__annotations__)
        elif parameter.kind is parameter.KEYWORD_ONLY:
            yield f"{parameter.name}="
        elif parameter.name != "self" and parameter.kind is not parameter.VAR_KEYWORD:
            yield f"{position}:{parameter.name}"


def members(kind):
    if dataclasses.is_dataclass(kind):
        yield from (f".{field.name}" for field in dataclasses.fields(kind))
    elif (
        issubclass(kind, BaseModel)
        and kind.model_fields.keys() <= vars(kind).get("__annotations__", {}).keys()
    ):
        yield from (f".{name}" for name in kind.model_fields)
    elif "__init__" in vars(kind) and kind is not Agent:
        yield from (f"({each})" for each in parameters(kind.__init__))
    for name, member in vars(kind).items():
        if not hasattr(kind.__base__, name):
            yield from [f".{name}"] if isinstance(member, property) or inspect.isfunction(member) else ()
            yield from (
                (f".{name}({each})" for each in parameters(member)) if inspect.isfunction(member) else ()
            )


def commands(command, path):
    for parameter in command.params:
        yield f"{path} {parameter.opts[0]}"
    for name, below in getattr(command, "commands", {}).items():
        yield from commands(below, f"{path} {name}")


def exported():
    named = {"planloom.Run.usage": Usage, "planloom.evals.Report.summary[]": Summary}
    named |= {"planloom.Inbox.audit[]": AuditEntry, "planloom.Threads.runs[]": StoredRun}
    for module in map(importlib.import_module, (f"planloom{name}" for name in MODULES)):
        named |= {f"{module.__name__}.{name}": getattr(module, name) for name in module.__all__}
    named |= dict.fromkeys(
        ["planloom.authoring.Agent", "planloom.authoring.Model"]
    )  # their members are above
    return named


def surface():
    for name, value in exported().items():
        yield name
        if inspect.isclass(value):
            private = tuple(
                f".{each.partition('.')[2]}" for each in UNDOCUMENTED if each.startswith(f"{value.__name__}.")
            )
            yield from (name + member for member in members(value) if not member.startswith(("._", *private)))
        elif inspect.isfunction(value):
            yield from (f"{name}({each})" for each in parameters(value))
    yield from (f"planloom.tool({name}=)" for name in ToolOptions.__annotations__)
    yield from (f"planloom.errors.{name}" for name in vars(errors) if name.endswith("Error"))
    yield from commands(typer.main.get_command(app), "$ planloom")
    routes = [*lists.api.routes, *deciding.api.routes, *runs.api.routes]
    yield from sorted(f"{min(route.methods)} /api{route.path}" for route in routes)


def test_the_public_surface_is_the_recorded_one():
    recorded, today = set(FIXTURE.read_text().splitlines()), set(surface())

    assert recorded - today == set(), "programs written against these would break"
    assert today - recorded == set(), "add these to the fixture, if they are meant to be kept for good"


if __name__ == "__main__":
    print(*dict.fromkeys(surface()), sep="\n")

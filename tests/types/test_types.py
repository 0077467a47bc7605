"""What a user's type checker makes of the public signatures."""

import inspect
import json
import subprocess
import sys
import typing
from pathlib import Path

import pytest

from tests.support.system import ROOT
from tests.test_surface import exported

PROGRAM = Path(__file__).with_name("program.py")


def output_of(*command):
    return subprocess.run([sys.executable, "-m", *command], cwd=ROOT, capture_output=True, text=True).stdout


def mypy():
    lines = output_of("mypy", "--output=json", "--follow-imports=silent", PROGRAM).splitlines()
    return {
        fault["line"]: fault["message"] for fault in map(json.loads, lines) if fault["severity"] == "error"
    }


def pyright():
    report = output_of("pyright", "--outputjson", "--pythonpath", sys.executable, "-p", PROGRAM.parent)
    return {
        fault["range"]["start"]["line"] + 1: fault["message"]
        for fault in json.loads(report)["generalDiagnostics"]
    }


@pytest.mark.parametrize("checker", [mypy, pyright])
def test_each_mistake_is_caught_and_the_answers_type_is_inferred(checker):
    lines = enumerate(PROGRAM.read_text().splitlines(), 1)
    mistakes, faults = {number for number, line in lines if line.endswith("# mistake")}, checker()

    assert {line: fault for line, fault in faults.items() if line not in mistakes} == {}
    assert faults.keys() == mistakes


def annotations_of(value):
    """An override keeps the signature that LangGraph or LangChain gave it."""
    if inspect.isclass(value):
        yield from vars(value).get("__annotations__", {}).items()
        for name, member in vars(value).items():
            if name == "__init__" or not (name.startswith("_") or hasattr(value.__base__, name)):
                member = getattr(member, "fget", member)
                yield from ((f"{name}.{each}", kind) for each, kind in annotations_of(member))
    elif inspect.isfunction(value):
        for form in typing.get_overloads(value) or [value]:
            for name, kind in form.__annotations__.items():
                if typing.get_origin(kind) is typing.Unpack:
                    [options] = typing.get_args(kind)
                    yield from (typing.get_origin(options) or options).__annotations__.items()
                yield name, kind


def test_no_public_signature_holds_a_bare_any():
    bare = [
        f"{owner}.{name}"
        for owner, value in exported().items()
        for name, kind in annotations_of(value)
        if kind in (typing.Any, typing.Any | None, "Any", "Any | None")
    ]

    assert bare == []

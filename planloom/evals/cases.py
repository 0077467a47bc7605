"""A case, and making one from a row whatever its columns are called."""

import difflib
import re
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import JsonValue

from planloom.errors import ConfigError
from planloom.plumbing.data import as_text, digest, plain
from planloom.plumbing.files import parse_json

Spellings = Mapping[str, tuple[str, ...]]  # the names that people give each field

SPELLINGS: Spellings = {
    "task": ("task", "input", "question", "prompt"),
    "expected": ("expected", "expected_answer", "expected_output", "answer", "output"),
    "required": ("required", "required_tools"),
    "forbidden": ("forbidden", "forbidden_tools"),
    "ordered": ("ordered", "ordered_tools"),
    **{name: (name,) for name in ("id", "rubric", "user", "tenant", "context")},
}
_TOOL_LISTS = ("required", "forbidden", "ordered")


@dataclass(frozen=True, kw_only=True)
class Case:
    """A task, and what a scorer needs to judge a run of it. `data` holds any other columns."""

    task: str | dict[str, Any]  # a dict is the graph's input
    id: str = ""  # by default, made from the task
    expected: object = None
    required: list[str] = field(default_factory=list)
    forbidden: list[str] = field(default_factory=list)
    ordered: list[str] = field(default_factory=list)
    rubric: str = ""
    user: JsonValue = None
    tenant: JsonValue = None
    context: object = None
    data: dict[str, Any] = field(default_factory=dict)
    source: str = field(default="", compare=False, repr=False)  # where it was read, for errors


def column_name(heading: object) -> str:
    return re.sub(r"[\s-]+", "_", str(heading).strip("\ufeff").strip().casefold())


def names_a_task(headings: Iterable[object]) -> bool:
    return any(column_name(heading) in SPELLINGS["task"] for heading in headings)


def case_from(row: object, source: str) -> Case:
    if isinstance(row, Case):
        return replace(row, source=row.source or source)
    if not isinstance(row, Mapping):
        raise ConfigError(f'{source}: a case is an object, as in {{"task": "...", "expected": "..."}}.')
    found, data = fields_of(row, SPELLINGS, source)
    for heading in data:  # a misspelt one would switch its check off, in silence
        for meant in difflib.get_close_matches(heading, ["expected", *_TOOL_LISTS, "rubric"], 1, 0.85):
            raise ConfigError(f"{source}: {heading!r} looks like {meant!r}. Call it that, or something else.")
    given = {name: value for name, value in found.items() if value not in (None, "")}
    task = given.get("task")
    if not (isinstance(task, dict) or (isinstance(task, str) and task.strip())):
        raise ConfigError(
            f"{source}: there is no task. Give it as text, or a graph's input as an object, under one of: "
            f"{', '.join(SPELLINGS['task'])}."
        )
    given |= {name: _tool_names(given[name], source) for name in _TOOL_LISTS if name in given}
    given |= {name: as_text(given[name]) for name in ("id", "rubric") if name in given}
    return Case(**given, data=data, source=source)


def fields_of(
    row: Mapping[Any, object], spellings: Spellings, source: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The known fields, under our names for them, and the rest."""
    data = {column_name(heading): plain(value) for heading, value in row.items()}
    if len(data) < len(row):
        raise ConfigError(f"{source}: two fields differ only in case or spacing. Rename one.")
    found = {}
    for name, known_as in spellings.items():
        present = [spelling for spelling in known_as if spelling in data]
        if len(present) > 1 and (name == "task" or name not in present):
            raise ConfigError(
                f"{source}: any of {', '.join(present)} could be the {name}. Keep one of those names."
            )
        if present:
            found[name] = data.pop(present[0])
    return found, data


def with_ids(cases: Iterable[Case]) -> list[Case]:
    """A made-up id goes by the task and not by its place, so a baseline still fits once cases are added."""
    named: dict[str, Case] = {}
    repeats = Counter[str]()
    for case in cases:
        if not case.id:
            repeats[short := digest(plain(case.task), plain([case.user, case.tenant, case.context]))[:8]] += 1
            case = replace(case, id=short if repeats[short] == 1 else f"{short}-{repeats[short]}")
        if (first := named.setdefault(str(case.id), case)) is not case:
            raise ConfigError(
                f"{case.source}: the id {case.id!r} is already used ({first.source}). Change one."
            )
    return [replace(case, id=case_id) for case_id, case in named.items()]


def _tool_names(value: Any, source: str) -> list[str]:
    if isinstance(value, str):
        value = parse_json(value, source) if value.startswith('["') else re.findall(r"[^\s,;|\[\]']+", value)
    if not (isinstance(value, list) and all(isinstance(name, str) for name in value)):
        raise ConfigError(
            f'{source}: list tools by name, as in ["find_order", "refund"]; got {as_text(value)}.'
        )
    return value

"""Skills: folders with a SKILL.md. The model sees what each is for, and loads the rest when it needs it."""

import os
import re
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any

from planloom.errors import ConfigError, ToolError
from planloom.kits.folder import Folder
from planloom.plumbing.data import choices, clean
from planloom.plumbing.files import read_text
from planloom.state.brief import bullets
from planloom.tools.declare import tool
from planloom.tools.tool import Tool

_FRONT_MATTER = re.compile(r"(\s*)---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.DOTALL | re.MULTILINE)
_FORM = "It starts with a line of ---, then name: and description:, then another line of ---."
_PURPOSE = (
    "Load a skill's instructions before you do work that it covers. With `file`, read one of its other "
    "files. The skills:"
)


@dataclass(frozen=True)
class _Skill:
    name: str
    description: str
    file: Path

    @classmethod
    def at(cls, file: Path) -> "_Skill":
        facts, _ = _parse(file)
        if not (isinstance(description := facts.get("description"), str) and description.strip()):
            raise ConfigError(f"{file} has no description, which tells the model when to load it. {_FORM}")
        return cls(str(facts.get("name") or file.parent.name), clean(" ".join(description.split())), file)


def skills_tool(folder: str | os.PathLike[str], *more: str | os.PathLike[str]) -> Tool[..., Any]:
    """`load_skill`, for these folders. Each is a skill, or holds skills one level down."""
    skills: dict[str, _Skill] = {}
    for skill in (_Skill.at(file) for root in (folder, *more) for file in _skill_files(Folder(root).root)):
        if (first := skills.setdefault(skill.name, skill)) != skill:
            raise ConfigError(f"{first.file} and {skill.file} are both named {skill.name!r}. Rename one.")

    def load_skill(name: str, file: str = "") -> str:
        if not (skill := skills.get(name)):
            raise ToolError(f"There is no skill named {name!r}.", hint=choices(name, skills))
        folder = Folder(skill.file.parent)
        if file:
            return folder.read(file)
        try:
            body = _parse(skill.file)[1]
        except ConfigError as error:  # it was changed after the agent was built
            raise ToolError(str(error)) from None
        others = list(islice((path for path in folder.files() if path != skill.file.name), 100))
        return f"{body}\n\nIts other files:\n{bullets(others)}" if others else body

    menu = bullets([f"{skill.name}: {skill.description}" for skill in skills.values()])
    return tool(load_skill, effect="read", description=f"{_PURPOSE}\n{menu}")


def _skill_files(root: Path) -> list[Path]:
    for pattern in ("*", "*/*"):
        if found := sorted(path for path in root.glob(pattern) if path.name.casefold() == "skill.md"):
            return found
    raise ConfigError(f"There is no SKILL.md in {root}, or in the folders just below it.")


def _parse(file: Path) -> tuple[dict[str, Any], str]:
    import yaml  # slow to import, and most agents have no skills

    if not (parts := _FRONT_MATTER.match(read_text(file))):
        raise ConfigError(f"{file}, line 1: there is no front matter. {_FORM}")
    blank, header, body = parts.groups()
    try:
        facts = yaml.load(header, yaml.BaseLoader)  # every value stays text, even "no" or "1.10"
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        line = blank.count("\n") + 2 + (mark.line if mark else 0)
        raise ConfigError(
            f"{file}, line {line}: the front matter is not YAML ({getattr(error, 'problem', error)}). "
            "Put quotes round a value that has a colon, and indent with spaces."
        ) from None
    pairs = facts.items() if isinstance(facts, dict) else ()
    return {key.casefold(): value for key, value in pairs}, body.strip()

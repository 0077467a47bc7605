"""`policy=`: which tools an agent may call freely, which need a person, and which it may not call."""

from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Literal, TypeAlias, get_args

from planloom.errors import ConfigError
from planloom.plumbing.data import choices

Ruling: TypeAlias = Literal["allow", "ask", "deny"]
_BY_STRICTNESS = get_args(Ruling)


def strictest(rulings: Iterable[Ruling]) -> Ruling:
    return max(rulings, key=_BY_STRICTNESS.index, default="allow")


class Policy:
    def __init__(self, rules: Mapping[str, Ruling]) -> None:
        if not (isinstance(rules, Mapping) and all(isinstance(pattern, str) for pattern in rules)):
            raise ConfigError("policy= maps tool names to rulings, as in {'refund': 'ask', '*': 'allow'}.")
        for pattern, ruling in rules.items():
            if ruling not in _BY_STRICTNESS:
                raise ConfigError(f"policy[{pattern!r}] is {ruling!r}. {choices(ruling, _BY_STRICTNESS)}")
        self.rules = dict(rules)

    def ruling(self, name: str) -> Ruling:
        """A rule gives way to one that is wholly narrower. Of those that are left, the strictest holds."""
        if name in self.rules:
            return self.rules[name]
        matching = [pattern for pattern in self.rules if fnmatchcase(name, pattern)]
        return strictest(
            self.rules[pattern]
            for pattern in matching
            if not any(_is_narrower(other, pattern) for other in matching)
        )

    def require_matches(self, names: list[str]) -> None:
        """A misspelt rule would leave its tool unguarded. A glob among `names` stands for absent tools."""
        for pattern in self.rules.keys() - {"*", *names}:
            if not any(fnmatchcase(name, pattern) or fnmatchcase(pattern, name) for name in names):
                raise ConfigError(
                    f"policy= names {pattern!r}, which matches no tool. {choices(pattern, names)}"
                )


def _is_narrower(pattern: str, than: str) -> bool:
    return fnmatchcase(pattern, than) and not fnmatchcase(than, pattern)

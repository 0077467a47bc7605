"""Guards for `guards=`: the class, and one that redacts secrets and personal data."""

import json
import re
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from planloom.errors import ConfigError
from planloom.plumbing.data import choices
from planloom.state.guard import Guard

__all__ = ["Guard", "redact"]

_SECRET_NAME = r"(?:password|passwd|passphrase|secret|api[_-]?key|(?:access|private|secret)[_-]?key|token)"
_TOKENS = (
    r"(?:sk|rk)[-_][\w-]{20,}|(?:AKIA|ASIA)[A-Z0-9]{16}|gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}"
    r"|xox[abprs]-[\w-]{10,}|AIza[\w-]{35}|hf_\w{30,}|lsv2_\w{30,}|eyJ[\w-]{8,}\.[\w-]{8,}\.[\w-]*"
)


@dataclass(frozen=True)
class _Rule:
    """The pattern's last group is what is hidden. Each pattern runs in linear time on any text."""

    kind: str
    pattern: str
    is_real: Callable[[str], bool] = bool

    def apply(self, text: str) -> str:
        def hide(match: re.Match[str]) -> str:
            found = match[match.lastindex or 0]
            return match[0].removesuffix(found) + f"[{self.kind}]" if self.is_real(found) else match[0]

        return re.sub(self.pattern, hide, text)


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdecimal()]
    return sum(sum(divmod(digit * (1 + place % 2), 10)) for place, digit in enumerate(digits)) % 10 == 0


def _is_iban(code: str) -> bool:
    code = code.replace(" ", "")
    return int("".join(str(int(character, 36)) for character in code[4:] + code[:4])) % 97 == 1


_RULES = [
    _Rule("secret", r"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.*?(?:-----END [A-Z ]{0,40}-----|\Z)"),
    _Rule("secret", rf"(?<![\w-])(?:{_TOKENS})"),
    _Rule("secret", r"(?i)\b(?:bearer|authorization: basic) ([\w.~+/=-]{16,})"),
    _Rule("secret", r"://[^\s:/@]{0,200}:([^\s/@]{1,200})(?=@)"),
    _Rule(
        "secret", rf"""(?i){_SECRET_NAME}["']? {{0,4}}[:=] {{0,4}}("[^"\n]{{1,500}}"|'[^'\n]{{1,500}}'|\S+)"""
    ),
    _Rule("email", r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}\.[^\W\d_]{2,24}"),
    _Rule("iban", r"\b[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b", _is_iban),
    _Rule("card", r"(?<![\w.])[2-6]\d{3}(?:(?:[ -]?\d{4}){3}|[ -]?\d{6}[ -]?\d{5})\b", _passes_luhn),
    _Rule("ssn", r"(?<![\w-])\d{3}-\d{2}-\d{4}(?![\w-])"),
    _Rule(
        "phone",
        r"(?<![\w+])\+\d(?:[ .()-]{0,2}\d){7,14}\b|(?<![\w-])(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}\b",
    ),
]


def redact(*, keep: Collection[str] = (), on: Collection[str] = ("task", "result", "answer")) -> Guard:
    """Replace secrets and personal data with their kind, as in "[email]".

    It goes by patterns, so it misses names, addresses, dates of birth, secrets of unknown forms, and anything
    encoded, spelt out or in an image.

    Args:
        keep: Kinds to leave alone, from "secret", "email", "phone", "card", "iban" and "ssn".
        on: Where it works, from "task", "result" and "answer".
    """
    kept = _among("keep", keep, {rule.kind for rule in _RULES})
    rules = [rule for rule in _RULES if rule.kind not in kept]

    def in_data(value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {in_data(name): in_data(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [in_data(item, key) for item in value]
        if value is None or isinstance(value, bool):
            return value
        if "secret" not in kept and re.search(rf"(?i){_SECRET_NAME}$", key):
            return "[secret]"
        text = str(value)
        for rule in rules:
            text = rule.apply(text)
        return value if text == str(value) else text

    def in_text(text: str) -> str:
        try:  # in JSON, escapes would hide a match, and a replacement could break the syntax
            data = json.loads(text) if text.lstrip().startswith(("{", "[")) else text
        except (ValueError, RecursionError):
            data = text
        hidden = in_data(data)
        return text if hidden == data else hidden if data is text else json.dumps(hidden, ensure_ascii=False)

    checks: dict[str, Any] = {"task": in_text, "result": lambda tool, text: in_text(text), "answer": in_text}
    return Guard(**{place: checks[place] for place in _among("on", on, checks)})


def _among(option: str, given: Collection[str], valid: Collection[str]) -> Collection[str]:
    given = [given] if isinstance(given, str) else given
    for name in given:
        if name not in valid:
            raise ConfigError(f"redact({option}=) has {name!r}. {choices(name, valid)}")
    return given

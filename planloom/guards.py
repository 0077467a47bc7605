"""Guards for `guards=`: the class, and one that redacts secrets and personal data."""

import json
import re
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from planloom.errors import ConfigError
from planloom.plumbing.data import as_text, choices
from planloom.plumbing.files import parse_json
from planloom.state.guard import Guard, ReversibleGuard

__all__ = ["Guard", "redact"]

_SECRET_NAME = (
    r"(?:password|passwd|passphrase|secret|(?:api|access|private|secret)[_-]?key"
    r"|(?<!page)(?<!next)(?<!page_)(?<!next_)token)"
)
_IS = r"""["']?[ \t]{0,40}(?:=>|[:=])[ \t]{0,40}"""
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

    def apply(self, text: str, stand_in: Callable[[str, str], str]) -> str:
        pieces: list[str] = []
        done = start = 0
        while match := re.compile(self.pattern).search(text, start):
            start, end = match.span(match.lastindex or 0)
            while end > start and not self.is_real(text[start:end]):  # it may have taken in the next word
                end = text.rfind(" ", start, end)
            if end > start:
                pieces += text[done:start], stand_in(self.kind, text[start:end])
                done = end
            start = max(end, start + 1)
        return "".join([*pieces, text[done:]])


def _passes_luhn(number: str) -> bool:
    digits = [int(digit) for digit in reversed(number) if digit.isdecimal()]
    total = sum(sum(divmod(digit * (1 + place % 2), 10)) for place, digit in enumerate(digits))
    return len(digits) >= 15 and total % 10 == 0


def _is_iban(code: str) -> bool:
    code = code.replace(" ", "")
    return len(code) >= 15 and int("".join(str(int(c, 36)) for c in code[4:] + code[:4])) % 97 == 1


_RULES = [
    _Rule("secret", r"(?s)-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----.*?(?:-----END [A-Z ]{0,40}-----|\Z)"),
    _Rule("secret", rf"(?<![\w-])(?:{_TOKENS})"),
    _Rule("secret", r"(?i)\b(?:bearer|authorization: basic) ([\w.~+/=-]{16,})"),
    _Rule("secret", r"://[^\s:/@]{0,200}:([^\s/@]{1,200})(?=@)"),
    _Rule("secret", rf"""(?i){_SECRET_NAME}{_IS}("[^"\n]{{1,500}}"|'[^'\n]{{1,500}}'|\S+)"""),
    _Rule("email", r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){0,8}\.[^\W\d_]{2,24}"),
    _Rule("iban", r"\b[A-Z]{2}[0-9]{2}(?: ?[A-Z0-9]{4}){2,7}(?: ?[A-Z0-9]{1,3})?\b", _is_iban),
    _Rule("card", r"(?<![\w.])[2-6]\d{3}(?:(?:[ -]?\d{4}){3}|[ -]?\d{6}[ -]?\d{5})\b", _passes_luhn),
    _Rule("ssn", r"(?<![\w-])\d{3}-\d{2}-\d{4}(?![\w-])"),
    _Rule(
        "phone",
        r"(?<![\w+])\+\d(?:[ .()-]{0,2}\d){7,14}\b|(?<![\w-])(?:\(\d{3}\) ?|\d{3}[ .-])\d{3}[ .-]\d{4}\b",
    ),
]


@dataclass(frozen=True)
class _Redactor:
    rules: list[_Rule]
    hides_named: bool  # whatever is under a key such as "password"
    stand_in: Callable[[str, str], str] = lambda kind, value: f"[{kind}]"

    def rewrite(self, text: str, stand_in: Callable[[str, str], str]) -> str:
        return replace(self, stand_in=stand_in).in_text(text)

    def in_text(self, text: str) -> str:
        """JSON is taken apart first: its escapes would hide a match, and a replacement could break it."""
        if text.lstrip().startswith(("{", "[")):
            with suppress(ValueError, RecursionError, ConfigError):
                hidden = self._in_data(data := parse_json(text, ""))
                return text if hidden == data else json.dumps(hidden, ensure_ascii=False)
        return self._in_words(text)

    def _in_words(self, text: str) -> str:
        for rule in self.rules:
            text = rule.apply(text, self.stand_in)
        return text

    def _in_data(self, value: Any) -> Any:
        if isinstance(value, list):
            return list(map(self._in_data, value))
        if not isinstance(value, dict):
            hidden = self._in_words(text) if len(text := str(value)) > 5 else text
            return value if hidden == text else hidden
        entries: dict[str, Any] = {}
        for key, item in value.items():
            is_secret = self.hides_named and item and re.search(rf"(?i){_SECRET_NAME}$", key)
            shown = self._in_words(key)
            shown += f" {len(entries) + 1}" if shown in entries else ""  # two hidden keys stay two
            entries[shown] = self.stand_in("secret", as_text(item)) if is_secret else self._in_data(item)
        return entries


def redact(
    *,
    keep: Collection[str] = (),
    on: Collection[str] = ("task", "result", "answer"),
    reversible: bool = False,
) -> Guard:
    """Replace secrets and personal data with their kind, as in "[email]".

    It goes by patterns, so it misses names, addresses, dates of birth, secrets of unknown forms, and anything
    encoded, spelt out or in an image.

    Args:
        keep: Kinds to leave alone, from "secret", "email", "phone", "card", "iban" and "ssn".
        on: Where it works, from "task", "result" and "answer".
        reversible: Keep the values with the thread. The model reads placeholders, and tools, approvers and
            the caller get the values.
    """
    kept = _among("keep", keep, {rule.kind for rule in _RULES})
    rules = [rule for rule in _RULES if rule.kind not in kept]

    redactor = _Redactor(rules, hides_named="secret" not in kept)
    in_text = redactor.in_text
    checks: dict[str, Any] = {"task": in_text, "result": lambda tool, text: in_text(text), "answer": in_text}
    chosen = {place: checks[place] for place in _among("on", on, checks)}
    if not isinstance(reversible, bool):
        raise ConfigError("redact(reversible=) must be True or False.")
    if reversible and "result" not in chosen:
        raise ConfigError(
            'redact(reversible=True) needs "result" in on=, or a tool could hand the values to the model.'
        )
    return ReversibleGuard(**chosen, rewrite=redactor.rewrite) if reversible else Guard(**chosen)


def _among(option: str, given: Collection[str], valid: Collection[str]) -> Collection[str]:
    given = [given] if isinstance(given, str) else given
    for name in given:
        if name not in valid:
            raise ConfigError(f"redact({option}=) has {name!r}. {choices(name, valid)}")
    return given

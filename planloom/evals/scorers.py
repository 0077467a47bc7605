"""Scorers that need no model. A scorer is a function from a case and a trial to a bool or a Verdict."""

import functools
import json
import math
import re
import unicodedata
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from planloom.errors import ConfigError
from planloom.evals.cases import Case
from planloom.evals.trials import Trial
from planloom.plumbing.data import as_text, shorten
from planloom.plumbing.words import UNSPACED
from planloom.state.verdict import Verdict

# "3,5" and "1/2" are not read at all, rather than read as 5 and 2.
_NUMBER = re.compile(
    r"(?<![\w.])(?<!\d[,/])(-[$€£]?)?((?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?|\.\d+)(e[-+]?\d+)?(?![,/.]?\d)"
)
_LETTER = rf"[^\W{UNSPACED}]"


@dataclass(frozen=True)
class Scorer:
    score: Callable[[Case, Trial], Any]
    check: Callable[[Case], object]  # raises, before anything has run, for a case that it cannot score
    kept_as: str = ""  # set if a verdict costs money, so that a continued eval does not ask again

    def __call__(self, case: Case, trial: Trial) -> Any:
        if not isinstance(case, Case):
            raise ConfigError("A scorer is for an eval. For verify=, take a checker from planloom.checks.")
        return self.score(case, trial)


def exact() -> Scorer:
    """The answer is `expected`, give or take letter case and spacing. Data is compared as data."""

    def score(case: Case, trial: Trial) -> Verdict:
        answer, wanted = trial.answer, case.expected
        same = _normal(answer) == _normal(wanted)
        if not (isinstance(answer, str) and isinstance(wanted, str)):
            same = same or _is_same_data(_as_data(answer), _as_data(wanted))
        return _against(case, answer is not None and same, "Expected")

    return Scorer(score, expected_of)


def contains() -> Scorer:
    """The answer holds `expected`, or each item if that is a list, in any letter case."""

    def score(case: Case, trial: Trial) -> Verdict:
        listed = _as_data(case.expected)  # in a CSV, a list is text
        wanted = listed if isinstance(listed, list) and listed else [case.expected]
        found = trial.answer is not None and all(_holds(_normal(trial.answer), _normal(w)) for w in wanted)
        return _against(case, found, "Expected it to contain")

    return Scorer(score, expected_of)


def numeric(*, tolerance: float = 1e-6) -> Scorer:
    """The last number in the answer is within `tolerance` of `expected`."""

    def score(case: Case, trial: Trial) -> Verdict:
        numbers = _NUMBER.findall(_normal(trial.answer))
        got = [float(f"{sign[:1]}{digits.replace(',', '')}{power}") for sign, digits, power in numbers[-1:]]
        return _against(case, any(abs(number - _number_of(case)) <= tolerance for number in got), "Expected")

    return Scorer(score, _number_of)


@functools.cache
def trajectory() -> Scorer:
    """The `required` tools worked, the `ordered` ones in that order, and no `forbidden` one was tried."""

    def score(case: Case, trial: Trial) -> Verdict:
        faults = [f"{name} was required." for name in case.required if name not in trial.tools]
        faults += [f"{name} was forbidden." for name in case.forbidden if name in trial.tried]
        remaining = iter(trial.tools)
        if not all(name in remaining for name in case.ordered):
            faults.append(f"Expected this order: {', '.join(case.ordered)}.")
        return Verdict(not faults, " ".join(faults))

    return Scorer(score, lambda case: None)


def expected_of(case: Case) -> Any:
    if case.expected in (None, "", []):
        raise ConfigError(f"{case.source}: there is nothing under `expected` to compare the answer with.")
    return case.expected


def _number_of(case: Case) -> float:
    with suppress(ValueError):
        if math.isfinite(number := float(_normal(expected_of(case)))):
            return number
    raise ConfigError(
        f"{case.source}: `expected` is {as_text(case.expected)!r}. Write a plain number, with a point for "
        "decimals and no other marks, as in 1234.5."
    )


def _against(case: Case, passed: bool, lead: str) -> Verdict:
    return Verdict(passed, "" if passed else f"{lead}: {shorten(as_text(case.expected), 500)}")


def _holds(text: str, part: str) -> bool:
    """As whole words or numbers, so "no" is not found in "know", nor 4 in 4.5 or -4."""
    before = rf"(?<!{_LETTER})" if re.match(_LETTER, part) else ""
    before += r"(?<!\d[.,])(?<!\s-)(?<!^-)" if part[:1].isdigit() else ""
    after = rf"(?!{_LETTER}|(?<=\d)[.,]\d)" if re.match(_LETTER, part[-1:]) else ""
    return bool(re.search(before + re.escape(part) + after, text))


def _normal(value: Any) -> str:
    text = unicodedata.normalize("NFC", as_text(value)).casefold()
    return " ".join(re.sub("[\u2013\u2212]", "-", text).split())


def _is_same_data(first: Any, second: Any) -> bool:
    return bool(first == second) and isinstance(first, bool) == isinstance(second, bool)


def _as_data(value: Any) -> Any:
    with suppress(ValueError):
        return json.loads(value) if isinstance(value, str) else value
    return value

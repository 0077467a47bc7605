"""Answers that someone has labelled: pairs with the better one named, or single ones that pass or fail."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

from planloom.errors import ConfigError
from planloom.evals.cases import SPELLINGS, Case, Spellings, fields_of
from planloom.evals.loading import read_rows
from planloom.plumbing.data import as_text

Labelled = str | os.PathLike[str] | Iterable[Mapping[str, object]]
Label = Literal["first", "second", "tie", "pass", "fail"]

_ANSWER = ("answer", "output", "response")


def _names(*places: str) -> tuple[str, ...]:
    return tuple(f"{noun}{gap}{place}" for noun in _ANSWER for gap in ("_", "") for place in places)


_SPELLINGS: Spellings = {
    "task": (*SPELLINGS["task"], "instruction"),
    "first": ("first", "a", *_names("a", "1")),
    "second": ("second", "b", *_names("b", "2")),
    "answer": _ANSWER,
    "label": ("label", "better", "winner", "preferred", "passed", "correct"),
    **{name: (name,) for name in ("chosen", "rejected", "rubric", "expected")},
}
_PLACES: dict[str, Label] = {
    **dict.fromkeys(("a", "1", "first"), "first"),
    **dict.fromkeys(("b", "2", "second"), "second"),
    "tie": "tie",
}
_GRADES: dict[str, Label] = {
    **dict.fromkeys(("pass", "passed", "true", "yes", "1"), "pass"),
    **dict.fromkeys(("fail", "failed", "false", "no", "0"), "fail"),
}
PLACES, GRADES = '"A", "B" or "tie" (or 1 or 2)', 'True or False (or "pass" or "fail")'


@dataclass(frozen=True)
class Example:
    case: Case
    answers: tuple[str, ...]  # one, or a pair
    label: Label

    def in_each_order(self) -> list["Example"]:
        swapped = Example(self.case, self.answers[::-1], opposite(self.label))
        return [self, swapped] if len(self.answers) == 2 else [self]


def opposite(label: Label) -> Label:
    return "second" if label == "first" else "first" if label == "second" else label


def read_label(value: object, *, of_pair: bool) -> Label | None:
    """None if it is not one. A pair takes no 0 and no bool, which could mean either answer."""
    word = re.sub(r"^(?:answer|output|response|model)|[\s_()]|\.0*$", "", str(value).strip().casefold())
    return (_PLACES if of_pair else _GRADES).get(word)


def load_examples(labelled: Labelled) -> list[Example]:
    if isinstance(labelled, str | os.PathLike):
        rows = read_rows(labelled, _SPELLINGS, "task,first,second,label")
    elif isinstance(labelled, Iterable) and not isinstance(labelled, Mapping):
        rows = ((f"Example {number}", row) for number, row in enumerate(labelled, 1))
    else:
        raise ConfigError(f"Give the labelled examples as a list of dicts, or a file; got {labelled!r:.80}.")
    if not (examples := [_example(row, source) for source, row in rows]):
        where = f" in {labelled}" if isinstance(labelled, str | os.PathLike) else ""
        raise ConfigError(f"There are no labelled examples{where}.")
    for example in examples:
        if len(example.answers) != len(examples[0].answers):
            raise ConfigError(
                f"{example.case.source}: pairs and single answers are mixed. Calibrate each apart."
            )
    return examples


def _example(row: object, source: str) -> Example:
    found, rest = fields_of(row, _SPELLINGS, source) if isinstance(row, Mapping) else ({}, {})
    given = {name: value for name, value in found.items() if value is not None}
    if given.keys() >= {"chosen", "rejected"}:
        given |= {"first": given["chosen"], "second": given["rejected"], "label": "first"}
    of_pair = "first" in given or "second" in given
    answers = ("first", "second") if of_pair else ("answer",)
    blank = [name for name in ("task", "label") if given.get(name) == ""]
    if missing := [name for name in ("task", *answers, "label") if name not in given] + blank:
        raise ConfigError(
            f"{source}: there is no {missing[0]}. An example is an object with task, first, second and "
            "label, or with task, answer and label."
        )
    if not (label := read_label(given["label"], of_pair=of_pair)):
        raise ConfigError(
            f"{source}: the label must be {PLACES if of_pair else GRADES}; got {given['label']!r:.80}."
        )
    case = Case(
        task=as_text(given["task"]),
        rubric=as_text(given.get("rubric", "")),
        expected=None if given.get("expected") == "" else given.get("expected"),
        data=rest,
        source=source,
    )
    return Example(case, tuple(as_text(given[name]) for name in answers), label)

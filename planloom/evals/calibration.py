"""How far a judge's verdicts agree with the labels, and which way it leans."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean

from planloom.evals.labelled import Example, Label, opposite
from planloom.evals.statistics import cohens_kappa, interval
from planloom.plumbing.figures import percent


@dataclass(frozen=True)
class Ruling:
    """One verdict, with the answers and the label in the order in which the judge saw them."""

    example: Example
    verdict: Label | None

    @property
    def agrees(self) -> bool:
        return self.verdict == self.example.label


@dataclass(frozen=True, kw_only=True, repr=False)
class Calibration:
    """Rates are from 0 to 1, and a bias of 0 is none. What does not apply, or has no data, is None."""

    examples: int
    agreement: float
    interval: tuple[float, float]
    kappa: float | None
    no_verdict: int
    disagreements: list[str]  # where to find each example on which any verdict differs from the label
    length_bias: float | None = None
    # Of pairs:
    position_bias: float | None = None
    picks_first: float | None = None
    agreement_by_order: tuple[float, float] | None = None  # as given, and swapped
    flips: float | None = None
    agreement_without_flips: float | None = None
    # Of single answers:
    false_passes: float | None = None
    false_fails: float | None = None

    def __repr__(self) -> str:
        low, high = self.interval
        given, swapped = self.agreement_by_order or (None, None)
        rate = partial(percent, places=1)
        rows: list[tuple[str, float | None, Callable[[float], str], str]] = [
            ("examples", self.examples, str, ""),
            ("agreement", self.agreement, rate, f" (95% interval {rate(low)} to {rate(high)})"),
            ("  in the given order", given, rate, ""),
            ("  swapped", swapped, rate, ""),
            ("  where it does not flip", self.agreement_without_flips, rate, ""),
            ("kappa", self.kappa, "{:.2f}".format, ""),
            ("flips with the order", self.flips, rate, ""),
            ("false passes", self.false_passes, rate, " of those labelled fail"),
            ("false fails", self.false_fails, rate, " of those labelled pass"),
            ("position bias", self.position_bias, "{:+.1%}".format, " (+ favours the first)"),
            (
                "length bias",
                self.length_bias,
                "{:+.1%}".format,
                " (+ favours the longer, more than the labels do)",
            ),
            ("no verdict", self.no_verdict or None, str, ""),
        ]
        return "\n".join(
            f"{name:26}{show(value)}{note}" for name, value, show, note in rows if value is not None
        )


def of_pairs(pairs: Sequence[Sequence[Ruling]]) -> Calibration:
    """Each pair has a ruling in the given order, and one swapped."""
    every = [ruling for pair in pairs for ruling in pair]
    steady = [a for a, b in pairs if b.verdict and a.verdict == opposite(b.verdict)]
    lengths = [(ruling, len(ruling.example.answers[0]) - len(ruling.example.answers[1])) for ruling in every]
    return replace(
        _agreement(pairs),
        position_bias=fmean(_for_first(ruling.verdict) for ruling in every) - 0.5,
        picks_first=fmean(ruling.verdict == "first" for ruling in every),
        agreement_by_order=(fmean(a.agrees for a, _ in pairs), fmean(b.agrees for _, b in pairs)),
        flips=1 - len(steady) / len(pairs),
        agreement_without_flips=_mean(ruling.agrees for ruling in steady),
        length_bias=_mean(
            (_for_first(ruling.verdict) - _for_first(ruling.example.label)) * (1 if longer_by > 0 else -1)
            for ruling, longer_by in lengths
            if longer_by
        ),
    )


def of_single_answers(rulings: Sequence[Ruling]) -> Calibration:
    """The length bias is how much more lenient the judge is with the longer answers than with the shorter."""
    usual = fmean(len(ruling.example.answers[0]) for ruling in rulings)
    longer, shorter = (
        _mean(
            (ruling.verdict == "pass") - (ruling.example.label == "pass")
            for ruling in rulings
            if ruling.verdict and (len(ruling.example.answers[0]) > usual) == is_longer
        )
        for is_longer in (True, False)
    )
    return replace(
        _agreement([[ruling] for ruling in rulings]),
        false_passes=_mean(each.verdict == "pass" for each in rulings if each.example.label == "fail"),
        false_fails=_mean(each.verdict == "fail" for each in rulings if each.example.label == "pass"),
        length_bias=None if longer is None or shorter is None else longer - shorter,
    )


def _agreement(by_example: Sequence[Sequence[Ruling]]) -> Calibration:
    every = [ruling for rulings in by_example for ruling in rulings]
    return Calibration(
        examples=len(by_example),
        agreement=fmean(ruling.agrees for ruling in every),
        interval=interval([[ruling.agrees for ruling in rulings] for rulings in by_example]),
        kappa=cohens_kappa([each.verdict for each in every], [each.example.label for each in every]),
        no_verdict=sum(ruling.verdict is None for ruling in every),
        disagreements=[
            rulings[0].example.case.source for rulings in by_example if not all(r.agrees for r in rulings)
        ],
    )


def _for_first(label: Label | None) -> float:
    return 1 if label == "first" else 0 if label == "second" else 0.5


def _mean(values: Iterable[float]) -> float | None:
    return fmean(listed) if (listed := list(values)) else None

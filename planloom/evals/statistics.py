"""Estimates from repeated trials. Most take one list of passes and failures for each task."""

import math
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist, fmean, pvariance

from planloom.errors import InputError

Trials = Sequence[Sequence[bool]]

_Z = NormalDist().inv_cdf(0.975)


def pass_hat_k(trials: Trials, k: int) -> float:
    """The chance that all of k trials pass, averaged over the tasks: tau-bench's unbiased estimator."""
    return fmean(math.comb(passes, k) / math.comb(n, k) for passes, n in _counts(trials, k))


def pass_at_k(trials: Trials, k: int) -> float:
    """The chance that at least one of k trials passes, averaged over the tasks."""
    return fmean(1 - math.comb(n - passes, k) / math.comb(n, k) for passes, n in _counts(trials, k))


def interval(trials: Trials) -> tuple[float, float]:
    """Wilson's 95% interval for the success rate.

    Trials of one task tend to agree, so they count for less than that many tasks would: the sample size is
    the one that the spread between the tasks implies.
    """
    rates = [passes / n for passes, n in _counts(trials, 1)]
    rate, spread = fmean(rates), pvariance(rates)
    most = sum(map(len, trials)) if 0 < rate < 1 else len(rates)
    n = min(len(rates) * rate * (1 - rate) / spread, most) if spread else most
    centre, half = rate + _Z**2 / (2 * n), _Z * math.sqrt(rate * (1 - rate) / n + _Z**2 / (4 * n**2))
    return max((centre - half) / (1 + _Z**2 / n), 0), min((centre + half) / (1 + _Z**2 / n), 1)


def cohens_kappa(verdicts: Sequence[object], labels: Sequence[object]) -> float | None:
    """Agreement beyond what chance would give. None if both say one and the same thing every time."""
    n, said, labelled = len(labels), Counter(verdicts), Counter(labels)
    agreed = sum(verdict == label for verdict, label in zip(verdicts, labels, strict=True))
    by_chance = sum(said[each] * labelled[each] for each in said)
    return (agreed * n - by_chance) / (n * n - by_chance) if by_chance < n * n else None


def percentile(values: Sequence[float], share: float) -> float:
    """By nearest rank, so it is a value that was seen."""
    return sorted(values)[math.ceil(share * len(values)) - 1]


def _counts(trials: Trials, k: int) -> list[tuple[int, int]]:
    try:
        counts = [(sum(map(bool, task)), len(task)) for task in trials]
    except TypeError:
        counts = []
    if not counts:
        raise InputError("Pass one list of booleans for each task, as in [[True, False], [True, True]].")
    if not (isinstance(k, int) and 1 <= k <= min(n for _, n in counts)):
        raise InputError(f"k={k!r} must be a whole number from 1 to the number of trials that each task has.")
    return counts

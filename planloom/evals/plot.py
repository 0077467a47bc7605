"""Where each agent stands in quality against cost. Places are percentages, so the plot fits any width."""

import math
from typing import NamedTuple

from planloom.evals.report import Summary
from planloom.plumbing.figures import dollars

_MOST_INTERVALS = 3  # between labels, which must fit a phone


class Plot(NamedTuple):
    unit: str
    ticks: dict[str, float]  # each label's distance from the left
    agents: dict[str, float]  # each agent's


def plot(summaries: dict[str, Summary]) -> Plot:
    """Cost is on a log scale, as patterns differ by factors; in dollars, if every agent has a price."""
    in_dollars = all(summary.usd for summary in summaries.values())
    powers = {
        name: math.log10((summary.usd if in_dollars else max(summary.tokens, 1)) or 1)
        for name, summary in summaries.items()
    }
    least, most = math.floor(min(powers.values())), math.floor(max(powers.values())) + 1

    def place(power: float) -> float:
        return round(100 * (power - least) / (most - least), 1)

    label = dollars if in_dollars else "{:,}".format
    step = math.ceil((most - least) / _MOST_INTERVALS)
    return Plot(
        unit="dollars" if in_dollars else "tokens",
        ticks={label(10**power): place(power) for power in range(least, most + 1, step)},
        agents={name: place(power) for name, power in powers.items()},
    )

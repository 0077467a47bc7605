"""Quality against cost, as SVG."""

import math
from xml.etree.ElementTree import Element

from planloom.evals.markup import tag
from planloom.evals.report import Summary
from planloom.plumbing.data import shorten

_LEFT, _RIGHT, _TOP, _BOTTOM = 60, 560, 20, 320
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777")


def plot(summaries: dict[str, Summary]) -> Element:
    """Cost is on a log scale, as patterns differ by factors; in dollars, if every agent has a price."""
    in_dollars = all(summary.usd for summary in summaries.values())
    costs = [
        math.log10((summary.usd if in_dollars else summary.tokens) or 1) for summary in summaries.values()
    ]
    least, most = math.floor(min(costs) - 0.05), math.ceil(max(costs) + 0.05)

    def x(power: float) -> float:
        return round(_LEFT + (power - least) / (most - least) * (_RIGHT - _LEFT), 1)

    def y(share: float) -> float:
        return round(_BOTTOM - share * (_BOTTOM - _TOP), 1)

    parts = []
    for share in (0, 0.25, 0.5, 0.75, 1):
        parts.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=y(share), y2=y(share), class_="grid"))
        parts.append(tag("text", f"{share:.0%}", x=_LEFT - 8, y=y(share) + 4, text_anchor="end"))
    for power in range(least, most + 1):
        label = f"{'$' * in_dollars}{10**power:,.{max(-power, 0)}f}"
        parts.append(tag("line", x1=x(power), x2=x(power), y1=_TOP, y2=_BOTTOM, class_="grid"))
        parts.append(tag("text", label, x=x(power), y=_BOTTOM + 18, text_anchor="middle"))
    axis = f"{'Dollars' if in_dollars else 'Tokens'} a run (log scale)"
    parts.append(tag("text", axis, x=(_LEFT + _RIGHT) / 2, y=_BOTTOM + 40, text_anchor="middle"))
    for n, ((name, summary), cost) in enumerate(zip(summaries.items(), costs, strict=True)):
        colour, (low, high), row = _COLOURS[n % len(_COLOURS)], summary.interval, _TOP + 10 + 26 * n
        parts.append(
            tag("line", x1=x(cost), x2=x(cost), y1=y(low), y2=y(high), stroke=colour, stroke_width=2)
        )
        parts += _marker(n + 1, name, x(cost), y(summary.success), colour)
        parts += _marker(n + 1, name, _RIGHT + 30, row, colour)
        parts.append(tag("text", shorten(name, 28), x=_RIGHT + 46, y=row + 4))
    size = f"0 0 860 {max(_BOTTOM + 50, 26 * len(summaries) + 40)}"
    return tag("svg", *parts, viewBox=size, role="img", aria_label=f"Success rate against {axis.lower()}")


def _marker(number: int, name: str, x: float, y: float, colour: str) -> list[Element]:
    return [
        tag("circle", tag("title", name), cx=x, cy=y, r=9, fill=colour),
        tag("text", str(number), x=x, y=y + 4, text_anchor="middle", class_="number"),
    ]

"""Money and rates as text, rounded so that no cost and no failure is hidden."""

import math

_NOISE = 12  # decimal places beyond which a share differs from 0 or 1 only by a float's error


def dollars(amount: float) -> str:
    """In cents, or to two significant figures where those are finer: $1,250.00, $0.25, $0.003."""
    places = max(2, 1 - math.floor(math.log10(amount))) if amount > 0 else 2
    whole, fraction = f"{amount:,.{places}f}".split(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def percent(share: float, places: int = 0) -> str:
    """Only none is 0% and only all is 100%. A share near either gets more `places`: 99.6%, 0.02%."""
    share = round(share, _NOISE) + 0.0  # the sum drops the sign of -0.0
    while share not in (0, 1) and round(share * 100, places) in (0, 100):
        places += 1
    return f"{share:.{places}%}"

"""Money and rates as text, rounded so that no cost and no failure is hidden."""

import math

_NOISE = 12  # decimal places beyond which a share differs from 0 or 1 only by a float's error


def dollars(amount: float) -> str:
    """In cents, or to two significant figures where those are finer: $1,250.00, $0.25, $0.003."""
    places = max(2, 1 - math.floor(math.log10(amount))) if amount > 0 else 2
    whole, fraction = f"{amount:,.{places}f}".split(".")
    return f"${whole}.{fraction.rstrip('0'):0<2}"


def cost(usd: float, tokens: int) -> str:
    """Tokens that came to nothing are a model's with no known price, which is not to say free."""
    return "no price" if tokens and not usd else dollars(usd)


def percent(share: float, places: int = 0) -> str:
    """Only none is 0% and only all is 100%. A share near either gets more `places`: 99.6%, 0.02%."""
    share = round(share, _NOISE) + 0.0  # the sum drops the sign of -0.0
    while share not in (0, 1) and round(share * 100, places) in (0, 100):
        places += 1
    return f"{share:.{places}%}"


def duration(seconds: float) -> str:
    """In the units that a person would use: 40 ms, 2.5 s, 3 min 20 s, 2 h 5 min, 3 d 4 h."""
    if round(seconds, 3) < 1:
        return f"{seconds * 1000:.0f} ms"
    if round(seconds, 1) < 60:
        return f"{seconds:.1f} s"
    whole = round(seconds)
    units = (("d", whole // 86400), ("h", whole // 3600 % 24), ("min", whole // 60 % 60), ("s", whole % 60))
    largest = next(n for n, (_, count) in enumerate(units) if count)
    return " ".join(f"{count} {unit}" for unit, count in units[largest : largest + 2] if count)

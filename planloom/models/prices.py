"""What a model call costs."""

import functools
from collections.abc import Callable
from typing import NotRequired, TypeAlias, TypedDict

from langchain_core.messages import UsageMetadata

from planloom.errors import ConfigError

Pricer: TypeAlias = Callable[[UsageMetadata], float]

# LangChain's names for providers, where genai-prices has another.
_PROVIDER_IDS = {
    "google_genai": "google",
    "google_vertexai": "google",
    "amazon_bedrock": "aws",
    "xai": "x-ai",
}


class Price(TypedDict):
    """Dollars per million tokens."""

    input: float
    output: float
    cached: NotRequired[float]


def pricer(provider: str, name: str | None, price: Price | None) -> Pricer | None:
    """A function from usage to dollars, or None if the model has no known price."""
    if price is not None:
        return _at_stated_price(price)
    return None if name is None else _listed(provider, name)  # loading the list takes most of a second


@functools.cache
def _listed(provider: str, name: str) -> Pricer | None:
    import genai_prices

    for provider_id in (_PROVIDER_IDS.get(provider, provider), None):
        try:
            genai_prices.calc_price(genai_prices.Usage(input_tokens=1), name, provider_id=provider_id)
        except LookupError:
            continue
        return _at_listed_price(name, provider_id)
    return None


def _at_stated_price(price: Price) -> Pricer:
    if not (
        isinstance(price, dict)
        and {"input", "output"} <= price.keys() <= {"input", "output", "cached"}
        and all(isinstance(rate, int | float) and rate >= 0 for rate in price.values())
    ):
        raise ConfigError(f"price={price!r} must be like {{'input': 3, 'output': 15}}, per million tokens.")

    def cost(usage: UsageMetadata) -> float:
        cached = usage.get("input_token_details", {}).get("cache_read") or 0
        fresh = (usage["input_tokens"] - cached) * price["input"]
        reused = cached * price.get("cached", price["input"])
        return (fresh + reused + usage["output_tokens"] * price["output"]) / 1e6

    return cost


def _at_listed_price(name: str, provider_id: str | None) -> Pricer:
    import genai_prices

    def cost(usage: UsageMetadata) -> float:
        details = {key: count for key, count in usage.get("input_token_details", {}).items() if count}
        hour, brief = (details.get(f"ephemeral_{life}_input_tokens", 0) for life in ("1h", "5m"))
        totals = {"input_tokens": usage["input_tokens"], "output_tokens": usage["output_tokens"]}
        parts = {
            "cache_read_tokens": details.get("cache_read"),
            "cache_write_tokens": details.get("cache_creation") or hour + brief,  # type: ignore[operator]
            "cache_write_1h_tokens": hour,
            "output_reasoning_tokens": usage.get("output_token_details", {}).get("reasoning"),
        }
        try:
            counted = genai_prices.Usage(**totals, **{key: n for key, n in parts.items() if n})  # type: ignore[arg-type]
            return float(genai_prices.calc_price(counted, name, provider_id=provider_id).total_price)
        except ValueError:  # the provider's parts do not add up; the totals still do
            counted = genai_prices.Usage(**totals)
            return float(genai_prices.calc_price(counted, name, provider_id=provider_id).total_price)

    return cost

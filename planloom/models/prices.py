"""What a model call costs."""

import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NotRequired, TypedDict, cast

from langchain_core.messages import UsageMetadata

from planloom.errors import ConfigError
from planloom.models.providers.base import Provider

TIERS = ("service_tier", "speed")


class Price(TypedDict):
    """Dollars per million tokens."""

    input: float
    output: float
    cached: NotRequired[float]


@dataclass(frozen=True)
class Tariff:
    """How the replies of one model are priced."""

    provider: type[Provider]
    label: str
    name: str | None  # as it is asked for; a fake has none
    stated: Price | None = None
    tiers: Mapping[str, object] = field(default_factory=dict)  # that are asked for

    @classmethod
    def of(cls, provider: Provider, stated: Price | None) -> "Tariff":
        tiers = {key: provider.setting(key) for key in TIERS}
        return cls(type(provider), provider.traced_as, provider.name, stated, tiers)

    @functools.cached_property
    def is_known(self) -> bool:
        """Before any reply."""
        return bool(self.stated or self._listing(self.name))

    def dollars(self, usage: UsageMetadata, metadata: Mapping[str, Any]) -> float | None:
        """Of the reply that has this usage and metadata; None if nothing tells."""
        if usage.get("total_cost") == 0:  # LangChain's mark of a reply from its cache
            return 0.0
        if self.stated:
            return _at_stated_price(self.stated, usage)
        if (billed := self.provider.billed(metadata)) is not None:
            return billed
        answered = metadata.get("model_name") if self.provider.reply_names_model else None
        if not (listing := self._listing(answered) or self._listing(self.name)):
            return None
        reported = {**metadata, **_as_dict(metadata.get("usage"))}
        tiers = {
            key: tier for key in TIERS if isinstance(tier := reported.get(key) or self.tiers.get(key), str)
        }
        searches = _as_dict(reported.get("server_tool_use")).get("web_search_requests")
        return _at_listed_price(*listing, usage, tiers, searches)

    def _listing(self, name: object) -> tuple[str, str | None] | None:
        listed = self.provider.listed_name(name) if isinstance(name, str) else ""
        return _find(listed, self.provider.price_list or self.label) if listed else None


def no_price(name: str) -> str:
    return (
        f"{name} has no known price. Give it in dollars per million tokens, as in "
        "Model(model, price={'input': 3, 'output': 15})"
    )


def check_price(price: object) -> None:
    if not (
        isinstance(price, dict)
        and {"input", "output"} <= price.keys() <= {"input", "output", "cached"}
        and all(isinstance(rate, int | float) and rate >= 0 for rate in price.values())
    ):
        raise ConfigError(f"price={price!r} must be like {{'input': 3, 'output': 15}}, per million tokens.")


@functools.lru_cache(maxsize=1024)
def _find(name: str, price_list: str) -> tuple[str, str | None] | None:
    """The name, and the list that has it: the provider's own, any that knows the name, or a gateway's."""
    import genai_prices  # it takes most of a second

    for listed_by in (price_list, None, "openrouter"):
        try:
            genai_prices.calc_price(genai_prices.Usage(input_tokens=1), name, provider_id=listed_by)
        except LookupError:
            continue
        return name, listed_by
    return None


def _at_stated_price(price: Price, usage: UsageMetadata) -> float:
    cached = _details(usage).get("cache_read", 0)
    fresh = (usage["input_tokens"] - cached) * price["input"]
    reused = cached * price.get("cached", price["input"])
    return (fresh + reused + usage["output_tokens"] * price["output"]) / 1e6


def _at_listed_price(
    name: str, listed_by: str | None, usage: UsageMetadata, tiers: dict[str, str], searches: int | None
) -> float:
    import genai_prices

    def price(counts: Mapping[str, int | None]) -> float:
        counted = genai_prices.Usage(**{key: count for key, count in counts.items() if count})
        return float(
            genai_prices.calc_price(counted, name, provider_id=listed_by, price_context=tiers).total_price
        )

    details = _details(usage)
    hour, brief = (details.get(f"ephemeral_{life}_input_tokens", 0) for life in ("1h", "5m"))
    totals = {"input_tokens": usage["input_tokens"], "output_tokens": usage["output_tokens"]}
    parts = {
        "cache_read_tokens": details.get("cache_read"),
        "cache_write_tokens": details.get("cache_creation") or hour + brief,
        "cache_write_1h_tokens": hour,
        "output_reasoning_tokens": details.get("reasoning"),
        "web_searches": searches,
    }
    try:
        return price(totals | parts)
    except ValueError:  # the provider's parts do not add up; the totals still do
        return price(totals)


def _details(usage: UsageMetadata) -> dict[str, int]:
    """LangChain puts the name of OpenAI's tier before each."""
    counts = cast(
        dict[str, int], {**usage.get("input_token_details", {}), **usage.get("output_token_details", {})}
    )
    return {re.sub("^(priority|flex)_", "", key): count for key, count in counts.items() if count}


def _as_dict(value: object) -> dict[str, Any]:
    return value if isinstance(value, dict) else {}

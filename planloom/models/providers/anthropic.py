"""Anthropic's API, and what is true of Claude wherever it is served."""

import re
from collections.abc import Iterator

from planloom.errors import ConfigError
from planloom.models.providers.base import (
    THINKING_TOKENS,
    Provider,
    Schema,
    Settings,
    json_schema_format,
)
from planloom.plumbing import pregel

CACHED = {"cache_control": {"type": "ephemeral"}}  # Claude caches a prompt's prefix only on request
_THINKS_BY_BUDGET = re.compile(r"claude-(3-7|(haiku|sonnet|opus)-4(?!-[6-9]\b))")
_DOES_NOT_THINK = re.compile(r"claude-3-(?!7)")


class Anthropic(Provider):
    client = "langchain_anthropic.ChatAnthropic"
    label = signs_as = "anthropic"
    endings = {
        "whole": "end_turn stop_sequence tool_use",
        "cut_off": "max_tokens model_context_window_exceeded server_timeout",
        "refused": "refusal",
        "paused": "pause_turn compaction",
        "malformed": "schema_enforcement_failed",
    }
    errors = {
        "no_credit": "billing_error|credit balance is too low",
        "bad_key": "resolve authentication",
        "passing": "'(overloaded|api|rate_limit|timeout)_error'",  # inside a stream, their status is 200
    }
    timeout_field = "default_request_timeout"
    media = media_in_results = ("image", "pdf")
    keeps_own_blocks = True

    def prepare(self) -> None:
        # On a custom base URL the client would pass a broken stream off as a whole reply, and cache it.
        self.chat = self.chat.model_copy(
            update={"require_finish_signal": self.chat.require_finish_signal is not False}
        )
        if self.setting("max_retries") and not self.setting("client"):
            self.chat = pregel.with_new_clients(self.chat, max_retries=0)

    def effort(self, effort: str) -> Settings:
        levels = self.profile.get("reasoning_effort_levels") or ()
        thinking = claudes_thinking(self, effort, self.setting("max_tokens"))
        settings: Settings = {"reasoning_effort": effort} if levels or "budget_tokens" not in thinking else {}
        # Effort alone does not switch thinking on, except where the client does that itself.
        is_on = self.setting("thinking") or "xhigh" in levels
        if is_on and not settings:
            raise ConfigError(f"{self.name} takes effort= as a thinking budget, and has one. Give just one.")
        return settings if is_on else settings | {"thinking": thinking}

    def for_tools(self) -> Settings:
        return CACHED

    def no_calls(self) -> Settings:
        return {"tool_choice": {"type": "none"}}

    def reply_format(self, schema: Schema, *, has_tools: bool) -> Settings:
        return claudes_format(self, schema)


def claudes_thinking(provider: Provider, effort: str, max_tokens: int | None) -> Settings:
    """The `thinking` of a request. Raises for the settings that Claude would refuse along with it."""
    name = provider.name or ""
    by_budget = _THINKS_BY_BUDGET.search(name)
    provider.checked_effort(
        effort, () if _DOES_NOT_THINK.search(name) else THINKING_TOKENS if by_budget else None
    )
    is_sampled = provider.setting("temperature") not in (None, 1) or provider.setting("top_k") is not None
    if is_sampled and provider.profile.get("temperature") is not False:  # or else the client drops them
        raise ConfigError(f"{name} takes no temperature or top_k while it thinks. Drop them, or effort=.")
    if not by_budget:
        return {"type": "adaptive"}
    if max_tokens and max_tokens <= THINKING_TOKENS[effort]:
        raise ConfigError(
            f"At effort={effort!r}, {name} may think for {THINKING_TOKENS[effort]} tokens, which its "
            f"max_tokens={max_tokens} must exceed. Raise that, or lower the effort."
        )
    return {"type": "enabled", "budget_tokens": THINKING_TOKENS[effort]}


def claudes_format(provider: Provider, schema: Schema) -> Settings:
    """Claude can write nothing but named fields: under its schema, a `dict` would always come back empty."""
    is_closed = all(map(_is_closed, _parts(schema)))
    return json_schema_format(schema) if is_closed and provider.profile.get("structured_output") else {}


def _is_closed(part: Schema) -> bool:
    if part.get("type") == "object":
        return bool(part.get("properties")) and not part.get("additionalProperties")
    if part.get("type") == "array":
        return "items" in part
    return bool(part.keys() & {"type", "$ref", "anyOf", "oneOf", "allOf", "enum", "const"})


def _parts(schema: Schema) -> Iterator[Schema]:
    yield schema
    named = (part for key in ("properties", "$defs") for part in schema.get(key, {}).values())
    listed = (part for key in ("anyOf", "oneOf", "allOf") for part in schema.get(key, ()))
    for part in (*named, *listed, *([schema["items"]] if "items" in schema else ())):
        yield from _parts(part if isinstance(part, dict) else {})

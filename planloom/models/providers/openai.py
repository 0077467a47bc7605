"""OpenAI's two APIs: at OpenAI, on Azure, and on the many servers that speak them."""

import re
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from langchain_core.messages import AIMessage

from planloom.models.providers.anthropic import CACHED
from planloom.models.providers.base import Provider, Schema, Settings, json_schema_format
from planloom.models.providers.openrouter import reported_cost


class OpenAI(Provider):
    client = "langchain_openai.chat_models.base.BaseChatOpenAI"
    label = signs_as = "openai"
    endings = {
        "whole": "stop tool_calls function_call completed",
        "cut_off": "length incomplete max_output_tokens max_messages reasoning_deadline_exceeded steered",
        "refused": "content_filter",
        "failed": "failed cancelled",
    }
    errors = {
        "no_credit": "insufficient_quota|billing_hard_limit_reached|billing_not_active",
        "no_such_model": "model_not_found",
        # Inside a stream or a reply, these have no status.
        "passing": r"rate_limit_exceeded|Rate limit reached|server_error|'code': (408|429|5\d\d)\b",
    }
    timeout_field = "request_timeout"
    repeats_usage = True
    media: ClassVar[Collection[str]] = ("image", "pdf", "audio")

    def prepare(self) -> None:
        # On a custom base URL the client would pass a broken stream off as a whole reply, and cache it.
        changes: dict[str, Any] = {"require_finish_signal": self.chat.require_finish_signal is not False}
        for name in ("client", "async_client"):
            if hasattr(root := getattr(self.chat, f"root_{name}", None), "with_options"):
                changes[f"root_{name}"] = quiet = root.with_options(max_retries=0)  # type: ignore[union-attr]
                changes |= {name: quiet.chat.completions, "max_retries": 0}
        self.chat = self.chat.model_copy(update=changes)
        if self.setting("use_responses_api") or self.setting("reasoning") is not None:
            self._use_responses()
        self._tools_need_responses = False

    def effort(self, effort: str) -> Settings:
        if isinstance(reasoning := self.setting("reasoning"), dict):
            return {"reasoning": reasoning | {"effort": self.checked_effort(effort)}}
        return super().effort(effort)

    def for_tools(self) -> Settings:
        if self._tools_need_responses or self._reasons_only_without_tools():
            self._use_responses()
        is_claude = "openrouter.ai" in str(self.setting("openai_api_base")) and "claude" in str(self.name)
        return self._in_the_body(CACHED) if is_claude else {}

    def reply_format(self, schema: Schema, *, has_tools: bool) -> Settings:
        # A server that only speaks this API may hold calls to the schema too, so that none can be made.
        if not self.profile.get("structured_output", not has_tools):
            return {}
        held = json_schema_format(schema, strict=False)
        # As a keyword it would go through the SDK's parser, which refuses tools that are not strict.
        return held if self.setting("use_responses_api") or not held else self._in_the_body(held)

    def learns_from(self, error: Exception) -> bool:
        """The name of an Azure deployment does not say which model it is."""
        is_sent_there = "/v1/responses" in str(error) and self.setting("use_responses_api") is not False
        self._tools_need_responses |= is_sent_there
        return is_sent_there

    @classmethod
    def billed(cls, metadata: Mapping[str, Any]) -> float | None:
        return reported_cost(metadata.get("token_usage") or {})  # when it is pointed at OpenRouter

    def _reasons_only_without_tools(self) -> bool:
        """On Chat Completions, from gpt-5.4 on. From 5.6 on, that goes for the default effort too."""
        if not (found := re.match(r"gpt-(\d)(?:\.(\d+))?\b", self.name or "")):
            return False
        version, effort = (int(found[1]), int(found[2] or 0)), self.setting("reasoning_effort")
        return effort != "none" and version >= ((5, 4) if effort else (5, 6))

    def _use_responses(self) -> None:
        if self.setting("use_responses_api") is not False:
            self.chat = self.chat.model_copy(update={"use_responses_api": True})
            self.keeps_own_blocks, self.media_in_results = True, ("image", "pdf")

    def _in_the_body(self, fields: Settings) -> Settings:
        return {"extra_body": {**fields, **(self.setting("extra_body") or {})}}


class Azure(OpenAI):
    client = "langchain_openai.AzureChatOpenAI"
    label = "azure"
    key_variable = "AZURE_OPENAI_API_KEY"
    is_priced_by_reply = True

    def reply_in(self, error: Exception) -> AIMessage | None:
        is_filtered = isinstance(error, ValueError) and "content filter" in str(error)
        return AIMessage("", response_metadata={"finish_reason": "content_filter"}) if is_filtered else None

"""OpenRouter, through its own client."""

from collections.abc import Mapping
from typing import Any

from planloom.models.providers.anthropic import CACHED, claudes_format
from planloom.models.providers.base import Provider, Schema, Settings, json_schema_format


class OpenRouter(Provider):
    client = "langchain_openrouter.ChatOpenRouter"
    label = signs_as = "openrouter"
    is_priced_by_reply = True
    endings = {"failed": "error"}
    errors = {
        "no_such_model": "not a valid model ID",
        "passing": r"\(code: (408|429|5\d\d)\)",  # inside a reply or a stream
    }
    never_retries = True
    media = ("image", "pdf", "audio")

    def prepare(self) -> None:
        self.settings.setdefault("retries", None)  # its SDK would go on for minutes, or an hour

    def effort(self, effort: str) -> Settings:
        return {"reasoning": (self.setting("reasoning") or {}) | {"effort": self.checked_effort(effort)}}

    def for_tools(self) -> Settings:
        return CACHED if "claude" in str(self.name) else {}

    def reply_format(self, schema: Schema, *, has_tools: bool) -> Settings:
        """Which host will answer is not known, and some cannot call tools under a schema."""
        if has_tools or not self.profile.get("structured_output"):
            return {}
        return claudes_format(self, schema) if "claude" in str(self.name) else json_schema_format(schema)

    @classmethod
    def billed(cls, metadata: Mapping[str, Any]) -> float | None:
        return reported_cost(metadata)


def reported_cost(usage: Mapping[str, Any]) -> float | None:
    """With a key of your own for the host, `cost` is only OpenRouter's fee."""
    figures = (usage.get("cost"), (usage.get("cost_details") or {}).get("upstream_inference_cost"))
    return max((figure for figure in figures if isinstance(figure, int | float)), default=None)

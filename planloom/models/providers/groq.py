"""Groq."""

from planloom.models.providers.base import (
    LOW_TO_HIGH,
    Provider,
    Schema,
    Settings,
    json_schema_format,
)


class Groq(Provider):
    client = "langchain_groq.ChatGroq"
    label = signs_as = "groq"
    reply_names_model = False
    endings = {"whole": "stop tool_calls", "cut_off": "length"}
    errors = {
        "no_credit": "blocked_api_access",
        "no_such_model": "model_not_found|model_decommissioned",
        "passing": "over capacity|capacity_exceeded|tool_use_failed",  # the last is a call that it garbled
    }
    media = ("image",)

    def effort(self, effort: str) -> Settings:
        levels = ("none", "default") if "qwen" in str(self.name) else LOW_TO_HIGH
        return {"reasoning_effort": self.checked_effort(effort, levels)}

    def reply_format(self, schema: Schema, *, has_tools: bool) -> Settings:
        return json_schema_format(schema) if self.profile.get("structured_output") and not has_tools else {}

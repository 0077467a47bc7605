"""Mistral."""

from planloom.models.providers.base import Provider, Schema, Settings, json_schema_format


class Mistral(Provider):
    client = "langchain_mistralai.ChatMistralAI"
    label = "mistral"
    signs_as = "mistralai"
    reply_names_model = False
    endings = {
        "whole": "stop tool_calls",
        "cut_off": "length model_length",
        "failed": "error",
    }
    errors = {"no_such_model": "invalid_model"}
    never_retries = True
    media = ("image",)
    answers_results_first = keeps_own_blocks = True

    def prepare(self) -> None:
        self.chat = self.chat.model_copy(update={"max_retries": 1})  # it counts attempts

    def effort(self, effort: str) -> Settings:
        always_reasons = str(self.name).startswith("magistral")
        return {"reasoning_effort": self.checked_effort(effort, () if always_reasons else ("none", "high"))}

    def reply_format(self, schema: Schema, *, has_tools: bool) -> Settings:
        hinders = has_tools or self.setting("reasoning_effort")
        return json_schema_format(schema) if self.profile.get("structured_output") and not hinders else {}

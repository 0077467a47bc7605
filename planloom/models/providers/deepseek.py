"""DeepSeek."""

from langchain_core.messages import BaseMessage, convert_to_openai_messages

from planloom.models.providers.base import Schema, Settings
from planloom.models.providers.openai import OpenAI


class DeepSeek(OpenAI):
    client = "langchain_deepseek.ChatDeepSeek"
    label = signs_as = "deepseek"
    endings = {"failed": "insufficient_system_resource"}
    errors = {"no_such_model": "Model Not Exist"}
    media = ("image",)

    def effort(self, effort: str) -> Settings:
        is_off = self.checked_effort(effort) == "none"
        thinking = self._in_the_body({"thinking": {"type": "disabled" if is_off else "enabled"}})
        return thinking if is_off else thinking | {"reasoning_effort": effort}

    def reply_format(self, schema: Schema, *, has_tools: bool) -> Settings:
        """It takes no schema, but can be held to some JSON object."""
        is_safe = schema.get("type") == "object" and not has_tools
        return self._in_the_body({"response_format": {"type": "json_object"}}) if is_safe else {}

    def for_history(self, messages: list[BaseMessage]) -> Settings:
        """It wants back the reasoning that led to a call."""
        if all(message.type != "ai" for message in messages):
            return {}
        sent = convert_to_openai_messages(messages)
        for message, fields in zip(messages, sent, strict=True):
            if message.type == "ai":
                fields["reasoning_content"] = message.additional_kwargs.get("reasoning_content", "")
        return self._in_the_body({"messages": sent})

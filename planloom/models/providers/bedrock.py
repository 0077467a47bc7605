"""Amazon Bedrock's Converse API."""

from planloom.models.providers.anthropic import CACHED, claudes_format, claudes_thinking
from planloom.models.providers.base import Provider, Schema, Settings

_ROOM_TO_ANSWER = 4_096  # tokens, beside those for thinking


class Bedrock(Provider):
    client = "langchain_aws.ChatBedrockConverse"
    label = "amazon_bedrock"
    signs_as = "bedrock_converse"
    key_variable = "AWS_BEARER_TOKEN_BEDROCK or your AWS credentials"
    price_list = "aws"
    reply_names_model = False
    endings = {
        "whole": "end_turn stop_sequence tool_use",
        "cut_off": "max_tokens model_context_window_exceeded",
        "refused": "guardrail_intervened content_filtered",
        "malformed": "malformed_model_output malformed_tool_use",
    }
    errors = {
        "too_long": "Input is too long",
        "no_credit": "INVALID_PAYMENT_INSTRUMENT",
        "bad_key": "UnrecognizedClientException|ExpiredTokenException|Unable to locate credentials",
        "no_such_model": "model identifier is invalid|ResourceNotFoundException",
        # Inside a stream, these have no status.
        "passing": "(Throttling|ServiceUnavailable|InternalServer|ModelStreamError|ModelTimeout)Exception",
    }
    media = ("image", "pdf")
    keeps_own_blocks = True

    def prepare(self) -> None:
        self._is_claude = "claude" in str(self.name)
        mixes_results = self._is_claude or "amazon.nova" in str(self.name)  # with text and media, in one turn
        self.media_in_results = self.media if mixes_results else ()
        self.answers_results_first = not mixes_results
        if config := self.settings.pop("toolConfig", None):  # as bound, it would hide the agent's tools
            self.settings["tools"] = [
                tool.get("systemTool", {}).get("name", tool) for tool in config["tools"]
            ]

    def effort(self, effort: str) -> Settings:
        thinking = claudes_thinking(self, effort, self.setting("max_tokens")) if self._is_claude else {}
        if budget := thinking.get("budget_tokens"):
            room = self.setting("max_tokens") or budget + _ROOM_TO_ANSWER
            return {"additional_model_request_fields": {"thinking": thinking}, "max_tokens": room}
        levels = self.profile.get("reasoning_effort_levels", ())
        return {"reasoning_effort": self.checked_effort(effort, levels)}

    def for_tools(self) -> Settings:
        # A model that cannot cache refuses the marker.
        return CACHED if self._is_claude and "claude-3-" not in str(self.name) else {}

    def reply_format(self, schema: Schema, *, has_tools: bool) -> Settings:
        return claudes_format(self, schema) if self._is_claude else {}

    def has_retried(self, error: Exception) -> bool:
        response = getattr(error, "response", None)
        return isinstance(response, dict) and bool(response.get("ResponseMetadata", {}).get("RetryAttempts"))

    @classmethod
    def listed_name(cls, name: str) -> str:
        return name.rpartition("/")[2]  # of an ARN

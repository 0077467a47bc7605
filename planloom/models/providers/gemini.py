"""Gemini, through Google's API or Vertex AI."""

from planloom.models.providers.base import THINKING_TOKENS, Provider, Schema, Settings


class Gemini(Provider):
    client = "langchain_google_genai.ChatGoogleGenerativeAI"
    label = signs_as = "google_genai"
    key_variable = "GOOGLE_API_KEY"
    price_list = "google"
    endings = {
        "whole": "STOP",
        "cut_off": "MAX_TOKENS CONTINUATION",
        "refused": "SAFETY RECITATION LANGUAGE BLOCKLIST PROHIBITED_CONTENT SPII MODEL_ARMOR ESCALATION "
        "PUP_LIMITED_DISABLED IMAGE_SAFETY IMAGE_RECITATION IMAGE_PROHIBITED_CONTENT",
        "malformed": "MALFORMED_FUNCTION_CALL MALFORMED_RESPONSE UNEXPECTED_TOOL_CALL",
    }
    errors = {
        "no_credit": "credits are depleted|spending cap",
        "bad_key": "API key not valid|API_KEY_INVALID",
    }
    never_retries = True
    media = ("image", "pdf", "audio")
    keeps_own_blocks = True

    def prepare(self) -> None:
        self.chat = self.chat.model_copy(update={"max_retries": 1})  # it counts attempts

    def effort(self, effort: str) -> Settings:
        if not self._is_before_3():
            levels = self.profile.get("reasoning_effort_levels") or ("minimal", "low", "medium", "high")
            return {"reasoning_effort": self.checked_effort(effort, levels)}
        budgets = THINKING_TOKENS if "-pro" in str(self.name) else {"none": 0} | THINKING_TOKENS
        valid = budgets if "2.5" in str(self.name) else ()
        return {"thinking_budget": budgets[self.checked_effort(effort, valid)]}

    def reply_format(self, schema: Schema, *, has_tools: bool) -> Settings:
        if not self.profile.get("structured_output") or (has_tools and self._is_before_3()):
            return {}
        return {"response_mime_type": "application/json", "response_json_schema": schema}

    def _is_before_3(self) -> bool:
        return str(self.name).startswith(("gemini-1", "gemini-2"))

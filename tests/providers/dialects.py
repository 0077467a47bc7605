"""Chat Completions, as Mistral, Groq, DeepSeek and OpenRouter speak it."""

from itertools import pairwise

from groq.types.chat import ChatCompletionAssistantMessageParam
from groq.types.chat.completion_create_params import CompletionCreateParams
from langchain_deepseek import ChatDeepSeek
from langchain_groq import ChatGroq
from langchain_mistralai import ChatMistralAI
from langchain_openrouter import ChatOpenRouter

from tests.providers import claude
from tests.providers.completions import Completions
from tests.providers.rules import TOOL_NAME, fields, malformed, unknown, unsupported
from tests.providers.wire import new_id, sign, sse

_MISTRAL_PARAMETERS = """model messages temperature top_p top_k max_tokens min_tokens stream stop random_seed
    n metadata response_format tools tool_choice parallel_tool_calls presence_penalty frequency_penalty
    repetition_penalty logprobs top_logprobs prompt_logprobs top_prompt_logprobs prediction reasoning_effort
    prompt_mode guardrails prompt_cache_key service_tier watermarking safe_prompt"""


class Mistral(Completions):
    """The newest models relax three rules: ids, a user's message after a tool's, and images from tools."""

    parts = {
        "user": ("image_url", "document_url", "file", "input_audio"),
        "assistant": ("thinking", "reference"),
    }
    calls_arrive_whole = True
    sends_retry_after = False
    bad_endings = {"length": "cut_off", "model_length": "cut_off", "error": "failed"}
    errors = {
        "invalid": (400, "invalid_request_error", ""),
        "rate_limit": (429, "rate_limited", "Rate limit exceeded"),
        "overloaded": (503, "service_tier_capacity_exceeded", "Service tier capacity exceeded."),
        "server_error": (500, "internal_server_error", "Internal server error"),
        "no_credit": (402, "payment_required", "Payment required"),
        "bad_key": (401, None, "Unauthorized"),
        "no_such_model": (400, "invalid_model", "Invalid model"),
        "too_long": (
            400,
            "invalid_request_error",
            "Prompt is too large for model with 131072 maximum context length",
        ),
    }

    @staticmethod
    def connect(url, **options):
        defaults = {"model": "mistral-medium-latest", "max_retries": 1}  # it counts attempts
        return ChatMistralAI(base_url=f"{url}/v1", api_key="none", **defaults | options)

    def call_id(self):
        return new_id(length=9)

    def reasoning(self, thinking):
        return {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": thinking}]}]}

    def whole(self, reply):
        body = super().whole(reply)
        if reply.thinking and reply.text:
            body["choices"][0]["message"]["content"].append({"type": "text", "text": reply.text})
        return body

    def error(self, status, code, message):
        return {"object": "error", "message": message, "type": code, "param": None, "code": None}

    def error_event(self):
        choice = {"index": 0, "delta": {"content": ""}, "finish_reason": "error"}
        return sse({"id": new_id(), "model": self.model, "choices": [choice]}) + sse("[DONE]")

    def refusal(self, fault):
        status, headers, body = super().refusal(fault)
        return 422 if fault.startswith("an unknown") else status, headers, body

    def faults(self):
        yield from super().faults()
        yield from self.past_name_faults()
        yield from malformed("tool name", (m["name"] for m in self.messages if m.get("name")), TOOL_NAME)
        yield from malformed("call id", (call["id"] for call in self.past_calls), "[a-zA-Z0-9]{9}")
        yield from unknown("parameter", self.body, _MISTRAL_PARAMETERS.split())
        efforts = (
            () if self.model.startswith(("codestral", "ministral", "mistral-large-2")) else ("none", "high")
        )
        yield from unsupported("effort", self.body.get("reasoning_effort"), efforts, self.model)
        roles = [message["role"] for message in self.messages]
        for before, role in pairwise(roles):
            if (before, role) in (("tool", "user"), ("tool", "system"), ("assistant", "system")):
                yield f"the role {role} cannot follow the role {before}"
        if len(roles) > 1 and roles[-1] not in ("user", "tool") and not self.messages[-1].get("prefix"):
            yield "the conversation must end with a user or tool message"
        if any(
            m["role"] == "assistant" and m["content"] == "" and not m.get("tool_calls") for m in self.messages
        ):
            yield "empty content"


class Groq(Completions):
    parts = {"user": ("image_url", "document")}
    calls_arrive_whole = True
    bad_endings = {"length": "cut_off", "content_filter": "refused"}
    errors = {
        "invalid": (400, None, ""),
        "rate_limit": (429, "rate_limit_exceeded", "Rate limit reached for model"),
        "overloaded": (503, None, "The model is currently over capacity."),
        "server_error": (500, None, "Internal Server Error"),
        "no_credit": (400, "blocked_api_access", "Organization has reached its spend limit."),
        "bad_key": (401, "invalid_api_key", "Invalid API Key"),
        "no_such_model": (404, "model_not_found", "The model does not exist."),
        "too_long": (
            400,
            "context_length_exceeded",
            "Please reduce the length of the messages or completion.",
        ),
    }

    @staticmethod
    def connect(url, **options):
        defaults = {"model": "openai/gpt-oss-120b", "max_retries": 0}
        return ChatGroq(base_url=url, api_key="none", **defaults | options)

    def call_id(self):
        return new_id("fc_", 36)

    def reasoning(self, thinking):
        return {"reasoning": thinking}

    def last_chunks(self, finish, usage):
        yield finish | {"usage": usage, "x_groq": {"id": new_id("req_"), "usage": usage}}

    def error(self, status, code, message):
        kind = {429: "tokens", 500: "internal_server_error", 503: "internal_server_error"}
        return {
            "error": {"message": message, "type": kind.get(status, "invalid_request_error"), "code": code}
        }

    def error_event(self):
        error = self.error(*self.errors["overloaded"])["error"]
        return sse({"error": error | {"status_code": 503}}, "error")

    def faults(self):
        yield from super().faults()
        yield from unknown("parameter", self.body, fields(CompletionCreateParams) | {"stream_options"})
        for message in self.messages:
            if message["role"] == "assistant":
                yield from unknown("field of a message", message, fields(ChatCompletionAssistantMessageParam))
        efforts = ["low", "medium", "high"] * ("gpt-oss" in self.model or "qwen3.8" in self.model)
        efforts += ["none", "default"] * ("qwen3" in self.model)
        yield from unsupported("effort", self.body.get("reasoning_effort"), efforts, self.model)
        if self.functions and self.format != "text":
            yield "JSON output cannot be combined with tools"


class DeepSeek(Completions):
    parts = {"user": ("image_url",)}
    sends_retry_after = False
    bad_endings = {"length": "cut_off", "content_filter": "refused", "insufficient_system_resource": "failed"}
    errors = {
        "invalid": (400, "invalid_request_error", ""),
        "rate_limit": (429, "rate_limit_error", "Rate Limit Reached"),
        "overloaded": (503, "service_unavailable_error", "Server Overloaded"),
        "server_error": (500, "internal_error", "Server Error"),
        "no_credit": (402, "unknown_error", "Insufficient Balance"),
        "bad_key": (401, "authentication_error", "Authentication Fails"),
        "no_such_model": (400, "invalid_request_error", "Model Not Exist"),
        "too_long": (400, "invalid_request_error", "This model's maximum context length is 1048576 tokens."),
    }

    @staticmethod
    def connect(url, **options):
        defaults = {"model": "deepseek-v4-pro", "max_retries": 0}
        return ChatDeepSeek(base_url=f"{url}/v1", api_key="none", **defaults | options)

    def call_id(self):
        return new_id("call_00_")

    def reasoning(self, thinking):
        return {"reasoning_content": thinking}

    def error(self, status, code, message):
        return {"error": {"message": message, "type": code, "param": None, "code": "invalid_request_error"}}

    def error_event(self):
        choice = {"index": 0, "delta": {"content": ""}, "finish_reason": "insufficient_system_resource"}
        return sse({"id": new_id(), "model": self.model, "choices": [choice]}) + sse("[DONE]")

    def faults(self):
        yield from super().faults()
        yield from unsupported("response format", self.format, ("text", "json_object"), self.model)
        default = "disabled" if self.model == "deepseek-chat" else "enabled"
        if self.body.get("thinking", {}).get("type", default) == "enabled":
            if self.body.get("tool_choice") not in (None, "auto", "none"):
                yield "a forced tool with thinking"
            if any(m.get("tool_calls") and m.get("reasoning_content") is None for m in self.messages):
                yield "reasoning_content must be sent back with tool calls"


class OpenRouter(Completions):
    parts = dict.fromkeys(("user", "assistant", "tool"), ("image_url", "file", "input_audio", "video_url"))
    bad_endings = {"length": "cut_off", "content_filter": "refused", "error": "failed"}
    errors = {
        "invalid": (400, "invalid_request", ""),
        "rate_limit": (429, "rate_limit_exceeded", "Rate limit exceeded"),
        "overloaded": (503, "provider_overloaded", "Provider is overloaded"),
        "server_error": (500, "server", "Internal Server Error"),
        "no_credit": (402, "payment_required", "Insufficient credits."),
        "bad_key": (401, "authentication", "User not found."),
        "no_such_model": (400, "invalid_request", "That is not a valid model ID"),
        "too_long": (
            400,
            "context_length_exceeded",
            "This endpoint's maximum context length is 200000 tokens.",
        ),
    }

    @staticmethod
    def connect(url, **options):
        defaults = {"model": "anthropic/claude-sonnet-4.6", "max_retries": 0}
        chat = ChatOpenRouter(base_url=f"{url}/api/v1", api_key="none", **defaults | options)
        if not chat.max_retries:  # which the client takes for the SDK's default: an hour of retries
            chat.client.sdk_configuration.retry_config = None
        return chat

    def reasoning(self, thinking):
        detail = {"type": "reasoning.text", "text": thinking, "signature": sign("claude", thinking)}
        return {
            "reasoning": thinking,
            "reasoning_details": [detail | {"format": "anthropic-claude-v1", "index": 0}],
        }

    def last_chunks(self, finish, usage):
        yield finish
        yield finish | {
            "choices": [{"index": 0, "delta": {"content": ""}, "finish_reason": None}],
            "usage": usage,
        }

    def error(self, status, code, message):
        return {"error": {"code": status, "message": message, "metadata": {"error_type": code}}}

    def error_event(self):
        head = {"id": new_id("gen-"), "object": "chat.completion.chunk", "created": 1, "model": self.model}
        choice = {"index": 0, "delta": {"content": ""}, "finish_reason": "error"}
        return sse(head | self.error(*self.errors["overloaded"]) | {"choices": [choice]})

    def faults(self):
        yield from super().faults()
        if claude.release(self.model):
            yield from claude.cache_faults(self.body, "cache_control")
            for detail in (d for message in self.messages for d in message.get("reasoning_details") or ()):
                yield from claude.signature_faults(detail.get("text"), detail.get("signature"))

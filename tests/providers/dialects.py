"""Chat Completions, as Mistral, Groq, DeepSeek and OpenRouter speak it."""

from langchain_deepseek import ChatDeepSeek
from langchain_groq import ChatGroq
from langchain_mistralai import ChatMistralAI
from langchain_openrouter import ChatOpenRouter

from tests.providers.completions import Completions
from tests.providers.wire import new_id, sign, sse


class Mistral(Completions):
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


class Groq(Completions):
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


class DeepSeek(Completions):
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


class OpenRouter(Completions):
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

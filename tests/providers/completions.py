"""Chat Completions, as OpenAI and Azure speak it."""

from itertools import groupby

from langchain_openai import AzureChatOpenAI, ChatOpenAI
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming

from tests.providers import gpt
from tests.providers.rules import TOOL_NAME, blocks, fields, malformed, unknown, unmatched
from tests.providers.wire import BREAK, Provider, argument_events, as_text, merge, new_id, sse, text_events


class Completions(Provider):
    route = "/chat/completions$"
    calls_arrive_whole = False
    parts = {}  # the kinds of content that a role may send, beside text

    def call_id(self):
        return new_id("call_")

    def reasoning(self, thinking):
        """The fields of a message that hold its reasoning."""
        return {}

    def usage(self, sent, received):
        return {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received}

    def whole(self, reply):
        message = {"role": "assistant", "content": reply.text or (None if reply.calls else "")}
        if reply.thinking:
            message |= self.reasoning(reply.thinking)
        if reply.calls:
            message["tool_calls"] = [self._call(*call) for call in reply.calls]
        choice = {"index": 0, "message": message, "finish_reason": self._ending(reply)}
        body = {"object": "chat.completion", "choices": [choice], "usage": self.usage(*reply.usage)}
        return merge(self._head(reply) | body, reply.extra)

    def events(self, reply):
        head = merge(self._head(reply), reply.extra) | {"object": "chat.completion.chunk", "usage": None}

        def chunk(finish_reason=None, **delta):
            return head | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}

        yield chunk(role="assistant", content="")
        if reply.thinking:
            yield chunk(**self.reasoning(reply.thinking))
        yield BREAK
        yield from text_events(reply.text, lambda text: chunk(content=text))
        for index, call in enumerate(reply.calls):
            yield from self._call_events(chunk, index, *call)
        usage = merge(self.usage(*reply.usage), reply.extra.get("usage", {}))
        yield from self.last_chunks(chunk(self._ending(reply)), usage)
        yield "[DONE]"

    def last_chunks(self, finish, usage):
        yield finish | {"usage": usage}

    def error_event(self):
        return sse(self.error(*self.errors["overloaded"]))

    @property
    def messages(self):
        return self.body["messages"]

    @property
    def past_calls(self):
        return [call for message in self.messages for call in message.get("tool_calls") or ()]

    @property
    def functions(self):
        return [tool["function"] for tool in self.body.get("tools") or () if tool.get("type") == "function"]

    @property
    def format(self):
        return (self.body.get("response_format") or {}).get("type", "text")

    def faults(self):
        yield from unmatched(self._turns())
        yield from malformed("tool name", (function["name"] for function in self.functions), TOOL_NAME)
        for message in self.messages:
            role, kinds = message["role"], [block.get("type") for block in blocks(message.get("content"))]
            yield from unknown(f"part of a {role} message", kinds, ["text", *self.parts.get(role, ())])
            if not kinds and not message.get("tool_calls"):
                yield "empty content"

    def past_name_faults(self):
        return malformed("tool name", (call["function"]["name"] for call in self.past_calls), TOOL_NAME)

    def _turns(self):
        for role, messages in groupby(self.messages, lambda message: message["role"]):
            if role == "tool":
                yield (), [message["tool_call_id"] for message in messages]
            else:
                yield from (([call["id"] for call in m.get("tool_calls") or ()], ()) for m in messages)

    def _call_events(self, chunk, index, name, arguments):
        def delta(**call):
            return chunk(tool_calls=[{"index": index, **call}])

        if self.calls_arrive_whole:
            yield from (delta(**self._call(name, arguments)), BREAK)
        else:
            yield delta(**self._call(name, ""))
            yield from argument_events(arguments, lambda text: delta(function={"arguments": text}))

    def _call(self, name, arguments):
        function = {"name": name, "arguments": as_text(arguments)}
        return {"id": self.call_id(), "type": "function", "function": function}

    def _head(self, reply):
        model = reply.model or self.model
        return {"id": new_id("chatcmpl-"), "created": 1, "model": model, "system_fingerprint": "fp_1"}

    def _ending(self, reply):
        return reply.ending or ("tool_calls" if reply.calls else "stop")


class OpenAI(Completions):
    parts = {"user": ("image_url", "input_audio", "file"), "assistant": ("refusal",)}
    bad_endings = {"length": "cut_off", "content_filter": "refused"}
    errors = {
        "invalid": (400, None, ""),
        "rate_limit": (429, "rate_limit_exceeded", "Rate limit reached for requests"),
        "overloaded": (503, "server_is_overloaded", "Our servers are currently overloaded."),
        "server_error": (500, None, "The server had an error while processing your request."),
        "no_credit": (429, "insufficient_quota", "You exceeded your current quota."),
        "bad_key": (401, "invalid_api_key", "Incorrect API key provided."),
        "no_such_model": (404, "model_not_found", "The model does not exist."),
        "too_long": (400, "context_length_exceeded", "This model's maximum context length is 128000 tokens."),
    }

    @staticmethod
    def connect(url, **options):
        # The client asks for a stream's usage by default only at OpenAI's own address.
        defaults = {"model": "gpt-5.2", "max_retries": 0, "stream_usage": True}
        return ChatOpenAI(base_url=f"{url}/v1", api_key="none", **defaults | options)

    def error(self, status, code, message):
        kind = "server_error" if status >= 500 else "invalid_request_error"
        kind = {"insufficient_quota": code, "rate_limit_exceeded": "requests"}.get(code, kind)
        return {"error": {"message": message, "type": kind, "param": None, "code": code}}

    def last_chunks(self, finish, usage):
        yield finish
        if self.body.get("stream_options", {}).get("include_usage"):
            yield finish | {"choices": [], "usage": usage}

    def faults(self):
        yield from super().faults()
        yield from self.past_name_faults()
        yield from malformed("call id", (call["id"] for call in self.past_calls), ".{1,40}")
        yield from unknown("parameter", self.body, fields(CompletionCreateParamsStreaming))
        yield from unknown(
            "kind of tool", (t.get("type") for t in self.body.get("tools", ())), ("function", "custom")
        )
        if self.body.keys() & {"tool_choice", "parallel_tool_calls"} and not self.body.get("tools"):
            yield "a setting for tools, and no tools"
        for function in self.functions:
            yield from gpt.schema_faults(function["parameters"], function.get("strict"))
        if self.format == "json_schema":
            yield from gpt.format_faults(self.body["response_format"]["json_schema"])
        release = gpt.release(self.model)
        yield from gpt.effort_faults(self.model, self.body.get("reasoning_effort"))
        effort = self.body.get("reasoning_effort") or ("medium" if release >= (5, 6) else "none")
        if self.functions and effort != "none" and release >= (5, 4):
            yield f"{self.model} takes tools with reasoning only on /v1/responses"


class Azure(OpenAI):
    deployed = "gpt-5.2-2025-12-11"
    errors = OpenAI.errors | {
        "rate_limit": (429, "429", "Requests have exceeded the token rate limit of your pricing tier."),
        "bad_key": (401, "401", "Access denied due to invalid subscription key or wrong API endpoint."),
        "no_such_model": (404, "DeploymentNotFound", "The API deployment for this resource does not exist."),
    }

    @staticmethod
    def connect(url, **options):
        defaults = {"azure_deployment": "prod-chat", "api_version": "2025-04-01-preview", "max_retries": 0}
        return AzureChatOpenAI(azure_endpoint=url, api_key="none", **defaults | options)

    @property
    def model(self):
        """A deployment is of the model that the client names, if it names one."""
        named = self.body.get("model") or ""
        return named if named.startswith("gpt-") else self.deployed

    def events(self, reply):
        # The content filter's verdict on the prompt comes first, in a chunk that names no model.
        verdicts = [{"prompt_index": 0, "content_filter_results": {}}]
        yield {
            "id": "",
            "object": "",
            "created": 0,
            "model": "",
            "choices": [],
            "prompt_filter_results": verdicts,
        }
        yield from super().events(reply)

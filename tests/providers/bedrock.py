"""Bedrock's Converse API."""

import json
import re
import struct
import zlib
from itertools import pairwise

from langchain_aws import ChatBedrockConverse

from tests.providers import claude
from tests.providers.rules import TOOL_NAME, malformed, repeated, unmatched
from tests.providers.wire import BREAK, Provider, argument_events, as_object, merge, new_id, sign, text_events

_CLAUDE = "anthropic.claude-sonnet-4-6"


class Bedrock(Provider):
    route = "/converse(-stream)?$"
    stream_type = "application/vnd.amazon.eventstream"
    bad_endings = {
        "max_tokens": "cut_off",
        "model_context_window_exceeded": "cut_off",
        "guardrail_intervened": "refused",
        "content_filtered": "refused",
        "malformed_model_output": "malformed",
        "malformed_tool_use": "malformed",
    }
    errors = {
        "invalid": (400, "ValidationException", ""),
        "rate_limit": (429, "ThrottlingException", "Too many requests, please wait before trying again."),
        "overloaded": (503, "ServiceUnavailableException", "Bedrock is unable to process your request."),
        "server_error": (500, "InternalServerException", "The system encountered an unexpected error."),
        "no_credit": (
            403,
            "AccessDeniedException",
            "Model access is denied due to INVALID_PAYMENT_INSTRUMENT.",
        ),
        "bad_key": (
            403,
            "UnrecognizedClientException",
            "The security token included in the request is invalid.",
        ),
        "no_such_model": (400, "ValidationException", "The provided model identifier is invalid."),
        "too_long": (400, "ValidationException", "Input is too long for requested model."),
    }

    @staticmethod
    def connect(url, **options):
        # With keys and a region given, boto looks for neither.
        account = {"aws_access_key_id": "none", "aws_secret_access_key": "none", "region_name": "us-east-1"}
        defaults = {"model": f"us.{_CLAUDE}", "max_retries": 0}
        return ChatBedrockConverse(endpoint_url=url, **account | defaults | options)

    @property
    def model(self):
        named = re.search("/model/(.+)/converse", self.path)[1]
        return _CLAUDE if "application-inference-profile" in named else named

    @property
    def streamed(self):
        return self.path.endswith("-stream")

    def whole(self, reply):
        content = []
        if reply.thinking:
            reasoning = {"text": reply.thinking, "signature": sign("claude", reply.thinking)}
            content.append({"reasoningContent": {"reasoningText": reasoning}})
        if reply.text:
            content.append({"text": reply.text})
        for name, arguments in reply.calls:
            content.append(
                {
                    "toolUse": {
                        "toolUseId": new_id("tooluse_", 22),
                        "name": name,
                        "input": as_object(arguments),
                    }
                }
            )
        sent, received = reply.usage
        body = {
            "output": {"message": {"role": "assistant", "content": content}},
            "stopReason": reply.ending or ("tool_use" if reply.calls else "end_turn"),
            "usage": {"inputTokens": sent, "outputTokens": received, "totalTokens": sent + received},
            "metrics": {"latencyMs": 1},
        }
        return merge(body, reply.extra)

    def events(self, reply):
        body, arguments = self.whole(reply), (arguments for _, arguments in reply.calls)
        yield from (("messageStart", {"role": "assistant"}), BREAK)
        for index, block in enumerate(body.pop("output")["message"]["content"]):
            yield from _block_events(index, block, arguments)
        yield "messageStop", {"stopReason": body.pop("stopReason")}
        yield "metadata", body

    def frame(self, event):
        return _frame("event", *event)

    def failure(self, failure):
        status, code, message = self.errors[failure.kind]
        return status, {"x-amzn-ErrorType": code}, {"message": message}

    def refusal(self, fault):
        return 400, {"x-amzn-ErrorType": "ValidationException"}, {"message": fault}

    def error_event(self):
        return _frame("exception", "serviceUnavailableException", {"message": self.errors["overloaded"][2]})

    def faults(self):
        config = self.body.get("toolConfig", {})
        tools = [tool["toolSpec"] for tool in config.get("tools", ()) if "toolSpec" in tool]
        calls, results = self._blocks("toolUse"), self._blocks("toolResult")
        if (calls or results) and not config:
            yield "toolConfig is required with tool blocks"
        yield from malformed("tool name", (tool["name"] for tool in tools + calls), TOOL_NAME)
        ids = [call["toolUseId"] for call in calls]
        yield from malformed("call id", ids, r"[\w.:-]{1,64}")
        yield from repeated("call id", ids)
        documents = self._blocks("document") + [d for result in results for d in _of("document", result)]
        yield from repeated("document name", [document["name"] for document in documents])
        yield from self._turn_faults()
        if claude.release(self.model):
            yield from malformed("call id", ids, claude.CALL_ID)
            yield from self._claude_faults(forced=config.get("toolChoice", {}).keys() & {"any", "tool"})
        elif re.search(r"\b(meta|mistral)\.", self.model):
            if '"cachePoint"' in json.dumps(self.body):
                yield f"{self.model} does not take cache markers"
            if any(_of("text", m) and _of("toolResult", m) for m in self.body["messages"]):
                yield f"{self.model} does not take text and results in one turn"

    def _turn_faults(self):
        messages = [message for message in self.body["messages"] if message["role"] != "system"]
        roles = [message["role"] for message in self.body["messages"]]
        if roles[:1] != ["user"] or any(before == role != "system" for before, role in pairwise(roles)):
            yield "roles must alternate, and the user's comes first"
        if not all(m["content"] for m in messages) or not all(text.strip() for text in self._blocks("text")):
            yield "empty content"
        yield from unmatched(
            [[block["toolUseId"] for block in _of(kind, message)] for kind in ("toolUse", "toolResult")]
            for message in messages
        )

    def _claude_faults(self, forced):
        inference = self.body.get("inferenceConfig", {})
        settings = {"max_tokens": inference.get("maxTokens"), "temperature": inference.get("temperature")}
        settings |= self.body.get("additionalModelRequestFields", {})
        yield from claude.setting_faults(self.model, settings, forced)
        yield from claude.order_faults(self.model, [message["role"] for message in self.body["messages"]])
        yield from claude.cache_faults(self.body, "cachePoint")
        for reasoning in self._blocks("reasoningContent"):
            if signed := reasoning.get("reasoningText"):
                yield from claude.signature_faults(signed["text"], signed.get("signature"))
        if format := self.body.get("outputConfig", {}).get("textFormat"):
            yield from claude.schema_faults(json.loads(format["structure"]["jsonSchema"]["schema"]))

    def _blocks(self, kind):
        return [block for message in self.body["messages"] for block in _of(kind, message)]


def _of(kind, message):
    return [block[kind] for block in message["content"] if kind in block]


def inference_profile():
    """The client asks which model is behind an application inference profile's ARN."""
    return {"models": [{"modelArn": f"arn:aws:bedrock:us-east-1::foundation-model/{_CLAUDE}"}]}


def _block_events(index, block, arguments):
    def delta(**delta):
        return "contentBlockDelta", {"contentBlockIndex": index, "delta": delta}

    match block:
        case {"reasoningContent": {"reasoningText": {"text": text, "signature": signature}}}:
            yield from (delta(reasoningContent={"text": text}), BREAK)
            yield delta(reasoningContent={"signature": signature})
        case {"text": text}:
            yield from text_events(text, lambda text: delta(text=text))
        case {"toolUse": {"toolUseId": id, "name": name}}:
            start = {"toolUse": {"toolUseId": id, "name": name}}
            yield "contentBlockStart", {"contentBlockIndex": index, "start": start}
            yield from argument_events(next(arguments), lambda text: delta(toolUse={"input": text}))
    yield "contentBlockStop", {"contentBlockIndex": index}


def _frame(kind, name, payload):
    """AWS's event stream: two lengths and their checksum, the headers, the payload, a checksum of it all."""
    fields = {":message-type": kind, f":{kind}-type": name, ":content-type": "application/json"}
    headers = b"".join(
        struct.pack(f">B{len(key)}sBH", len(key), key.encode(), 7, len(value)) + value.encode()  # 7 is text
        for key, value in fields.items()
    )
    body = json.dumps(payload).encode()
    lengths = struct.pack(">II", len(headers) + len(body) + 16, len(headers))
    return _checksummed(_checksummed(lengths) + headers + body)


def _checksummed(data):
    return data + struct.pack(">I", zlib.crc32(data))

"""Anthropic's Messages API."""

from itertools import groupby

from anthropic.types.beta import BetaContentBlockParam
from anthropic.types.beta.message_create_params import MessageCreateParamsStreaming
from langchain_anthropic import ChatAnthropic

from tests.providers import claude
from tests.providers.rules import (
    blocks,
    fields,
    malformed,
    repeated,
    root_faults,
    unknown,
    unmatched,
    variants,
)
from tests.providers.wire import (
    BREAK,
    Provider,
    argument_events,
    as_object,
    merge,
    new_id,
    sign,
    sse,
    text_events,
)


class Anthropic(Provider):
    route = "/messages$"
    bad_endings = {
        "max_tokens": "cut_off",
        "model_context_window_exceeded": "cut_off",
        "refusal": "refused",
        "pause_turn": "paused",
        "compaction": "paused",
        "server_timeout": "cut_off",
        "schema_enforcement_failed": "malformed",
    }
    errors = {
        "invalid": (400, "invalid_request_error", ""),
        "rate_limit": (429, "rate_limit_error", "This request would exceed your rate limit."),
        "overloaded": (529, "overloaded_error", "Overloaded"),
        "server_error": (500, "api_error", "Internal server error"),
        "no_credit": (400, "invalid_request_error", "Your credit balance is too low to access the API."),
        "bad_key": (401, "authentication_error", "invalid x-api-key"),
        "no_such_model": (404, "not_found_error", "model: unknown"),
        "too_long": (400, "invalid_request_error", "prompt is too long: 200251 tokens > 200000 maximum"),
    }

    @staticmethod
    def connect(url, **options):
        defaults = {"model": "claude-sonnet-4-6", "max_retries": 0}
        return ChatAnthropic(base_url=url, api_key="none", **defaults | options)

    def whole(self, reply):
        content = [
            {"type": "thinking", "thinking": reply.thinking, "signature": sign("claude", reply.thinking)}
        ]
        content = content if reply.thinking else []
        if reply.text:
            content.append({"type": "text", "text": reply.text})
        content += [_tool_use(name, as_object(arguments)) for name, arguments in reply.calls]
        body = {
            "id": new_id("msg_"),
            "type": "message",
            "role": "assistant",
            "model": reply.model or self.model,
            "content": content,
            "stop_reason": reply.ending or ("tool_use" if reply.calls else "end_turn"),
            "stop_sequence": None,
            "usage": dict(zip(("input_tokens", "output_tokens"), reply.usage, strict=True)),
        }
        return merge(body, reply.extra)

    def events(self, reply):
        message, arguments = self.whole(reply), (arguments for _, arguments in reply.calls)
        begun = merge(message, {"content": [], "stop_reason": None, "usage": {"output_tokens": 1}})
        yield from ({"type": "message_start", "message": begun}, BREAK)
        for index, block in enumerate(message["content"]):
            yield from _block_events(index, block, arguments)
        ending = {key: value for key, value in message.items() if key.startswith("stop_")}
        # The tier and the place of inference are told only at the start.
        counts = {key: value for key, value in message["usage"].items() if not isinstance(value, str)}
        yield {"type": "message_delta", "delta": ending, "usage": counts}
        yield {"type": "message_stop"}

    def frame(self, event):
        return sse(event, event["type"])

    def error(self, status, code, message):
        return {"type": "error", "error": {"type": code, "message": message}}

    def error_event(self):
        return self.frame(self.error(*self.errors["overloaded"]))

    def faults(self):
        body = self.body
        yield from unknown(
            "parameter", body, fields(MessageCreateParamsStreaming) | {"temperature", "top_p", "top_k"}
        )
        yield from claude.cache_faults(body, "cache_control")
        yield from _history_faults(body["messages"])
        for tool in body.get("tools", ()):
            yield from _tool_faults(tool)
        if format := body.get("output_config", {}).get("format"):
            yield from claude.schema_faults(format["schema"])
        if claude.release(self.model):
            yield from claude.setting_faults(
                self.model, body, body.get("tool_choice", {}).get("type") in ("any", "tool")
            )
            # A turn that paused in one of Anthropic's own tools is sent back as it is.
            if not _of("server_tool_use", blocks(body["messages"][-1]["content"])):
                yield from claude.order_faults(self.model, [message["role"] for message in body["messages"]])


def _tool_faults(tool):
    if "input_schema" in tool:
        yield from malformed("tool name", [tool["name"]], r"[\w-]{1,128}")
        yield from root_faults(tool["input_schema"])
        if tool.get("strict"):
            yield from claude.schema_faults(tool["input_schema"])


def _history_faults(messages):
    if not messages or not all(message["content"] for message in messages):
        yield "empty content"
    # Messages in a row from one role count as one turn.
    runs = groupby(messages, lambda message: message["role"])
    turns = [[block for message in run for block in blocks(message["content"])] for _, run in runs]
    calls = [[block["id"] for block in _of("tool_use", turn)] for turn in turns]
    results = [[block["tool_use_id"] for block in _of("tool_result", turn)] for turn in turns]
    yield from unmatched(zip(calls, results, strict=True))
    yield from repeated("call id", [id for ids in calls for id in ids])
    for turn, ids in zip(turns, results, strict=True):
        if _of("tool_result", turn[len(ids) :]):
            yield "results must come first in their turn"
        for block in turn:
            yield from _block_faults(block)


def _block_faults(block):
    kind, known = block.get("type"), variants(BetaContentBlockParam)
    yield from unknown("block", [kind], known)
    yield from unknown(f"field of a {kind} block", block, known.get(kind, block))
    if kind == "text" and not block["text"].strip():
        yield "empty content"
    elif kind == "thinking":
        yield from claude.signature_faults(block.get("thinking"), block.get("signature"))
    elif kind == "tool_use":
        yield from malformed("call id", [block["id"]], claude.CALL_ID)
        yield from malformed("tool name", [block["name"]], ".{1,200}")
    elif kind == "tool_result" and isinstance(block.get("content"), list):
        for part in block["content"]:
            if part.get("type") not in ("tool_reference", "browser_state"):
                yield from _block_faults(part)


def _of(kind, turn):
    return [block for block in turn if block.get("type") == kind]


def _tool_use(name, arguments):
    return {"type": "tool_use", "id": new_id("toolu_"), "name": name, "input": arguments}


def _block_events(index, block, arguments):
    def start(**empty):
        return {"type": "content_block_start", "index": index, "content_block": block | empty}

    def delta(kind, **fields):
        return {"type": "content_block_delta", "index": index, "delta": {"type": f"{kind}_delta", **fields}}

    if block["type"] == "thinking":
        yield start(thinking="", signature="")
        yield from (delta("thinking", thinking=block["thinking"]), BREAK)
        yield delta("signature", signature=block["signature"])
    elif block["type"] == "text":
        yield start(text="")
        yield from text_events(block["text"], lambda text: delta("text", text=text))
    else:
        yield start(input={})
        yield from argument_events(next(arguments), lambda text: delta("input_json", partial_json=text))
    yield {"type": "content_block_stop", "index": index}

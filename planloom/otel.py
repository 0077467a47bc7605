"""OpenTelemetry spans and metrics, under the GenAI conventions. Needs the `otel` extra."""

import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langgraph.errors import GraphBubbleUp

from planloom.plumbing.data import as_text
from planloom.plumbing.extras import from_extra
from planloom.runtime.tracing import Facts, Telemetry
from planloom.state.budget import Halt

with from_extra("otel"):
    from opentelemetry import metrics, trace

__all__ = ["OpenTelemetry"]

_ATTRIBUTES = {
    "provider": "gen_ai.provider.name",
    "thread_id": "gen_ai.conversation.id",
    "tool_call_id": "gen_ai.tool.call.id",
    "input_tokens": "gen_ai.usage.input_tokens",
    "output_tokens": "gen_ai.usage.output_tokens",
    "cache_read": "gen_ai.usage.cache_read.input_tokens",
    "cache_creation": "gen_ai.usage.cache_creation.input_tokens",
    "reasoning": "gen_ai.usage.reasoning.output_tokens",
    "response_model": "gen_ai.response.model",
    "response_id": "gen_ai.response.id",
    "finish_reasons": "gen_ai.response.finish_reasons",
    "error": "error.type",
    "action_id": "planloom.action.id",
    **{name: f"planloom.{name}" for name in ("pattern", "role", "status", "limit", "steps", "usd")},
}
_NAMES = {
    "invoke_agent": "gen_ai.agent.name",
    "chat": "gen_ai.request.model",
    "execute_tool": "gen_ai.tool.name",
}
_LOW_CARDINALITY = ("provider", "response_model", "pattern", "role", "status", "limit", "error")
# From LangChain's name, where the conventions have another.
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "google_genai": "gcp.gen_ai",  # one client for both Gemini and Vertex AI
    "google_vertexai": "gcp.vertex_ai",
    "ibm": "ibm.watsonx.ai",
    "mistral": "mistral_ai",
    "openai-codex": "openai",
    "xai": "x_ai",
    **dict.fromkeys(
        ("amazon_bedrock", "anthropic-bedrock", "anthropic-mantle", "openai-mantle"), "aws.bedrock"
    ),
}
_FINISH_REASONS = {
    "stop": ("end_turn", "stop_sequence", "completed"),
    "length": ("max_tokens", "max_output_tokens", "model_length", "model_context_window_exceeded"),
    "content_filter": ("refusal", "safety", "prohibited_content", "content_filtered", "guardrail_intervened"),
    "tool_call": ("tool_calls", "tool_use", "function_call"),
}
_ROLES = {"human": "user", "ai": "assistant", "AIMessageChunk": "assistant"}
_MEDIA = {"base64": ("blob", "content"), "url": ("uri", "uri"), "file_id": ("file", "file_id")}
_SECONDS_BUCKETS = [0.01 * 2**n for n in range(14)]
_TOKEN_BUCKETS = [4**n for n in range(14)]


class OpenTelemetry(Telemetry):
    """Pass one as `telemetry=`. It uses the global providers unless given others.

    Messages, arguments and results are left out unless `content` is true.
    """

    def __init__(
        self,
        *,
        tracer_provider: trace.TracerProvider | None = None,
        meter_provider: metrics.MeterProvider | None = None,
        content: bool = False,
    ) -> None:
        self._content = content
        self._tracer = trace.get_tracer("planloom", tracer_provider=tracer_provider)
        meter = metrics.get_meter("planloom", meter_provider=meter_provider)
        seconds = partial(
            meter.create_histogram, unit="s", explicit_bucket_boundaries_advisory=_SECONDS_BUCKETS
        )
        self._duration = seconds("gen_ai.client.operation.duration")
        self._own_durations = {
            name: seconds(f"gen_ai.{name}.duration") for name in ("invoke_agent", "execute_tool")
        }
        self._tokens = meter.create_histogram(
            "gen_ai.client.token.usage", "{token}", explicit_bucket_boundaries_advisory=_TOKEN_BUCKETS
        )
        self._cost = meter.create_counter("planloom.cost", "USD")
        self._waits = meter.create_histogram("planloom.approval.wait", "s")
        self._counts = {
            "invoke_agent": meter.create_counter("planloom.stops", "{stop}"),
            "chat": meter.create_counter("planloom.steps", "{step}"),
            "execute_tool": meter.create_counter("planloom.tool_calls", "{call}"),
        }

    @contextmanager
    def span(self, operation: str, name: str, facts: Facts, parent: Facts | None) -> Iterator[None]:
        context = trace.set_span_in_context(parent["span"]) if parent and "span" in parent else None
        kind = trace.SpanKind.CLIENT if operation == "chat" else trace.SpanKind.INTERNAL
        named = {"gen_ai.operation.name": operation, _NAMES[operation]: name}
        if operation == "execute_tool":
            named["gen_ai.tool.type"] = "function"
        # Samplers see only what a span has when it starts.
        at_start = named | _attributes(parent or {}, ["thread_id"]) | _attributes(facts)
        facts["span"] = span = self._tracer.start_span(f"{operation} {name}", context, kind, at_start)
        # An agent's block spans the yields of a stream, across which no context can be kept.
        current = trace.use_span(span, record_exception=False, set_status_on_exception=False)
        began = time.perf_counter()
        try:
            with nullcontext() if operation == "invoke_agent" else current:
                yield
        except (GraphBubbleUp, Halt):
            raise
        except Exception as error:
            facts["error"] = type(error).__name__
            raise
        finally:
            learned = facts | _facts_of(facts["output"][0]) if facts.get("output") else facts
            self._measure(operation, named, learned, time.perf_counter() - began)
            span.set_attributes(_attributes(learned))
            if self._content and span.is_recording():
                span.set_attributes(_content(facts))
            if "error" in facts:
                span.set_status(trace.StatusCode.ERROR)
            span.end()

    def waited(self, request_type: str, decision: str, seconds: float) -> None:
        self._waits.record(seconds, {"planloom.request.type": request_type, "planloom.decision": decision})

    def _measure(self, operation: str, named: dict[str, str], facts: Facts, seconds: float) -> None:
        labels = named | _attributes(facts, _LOW_CARDINALITY)
        self._duration.record(seconds, labels)
        if operation in self._own_durations:
            self._own_durations[operation].record(seconds, labels)
        self._counts[operation].add(1, labels)
        if operation == "chat" and "usd" in facts:
            self._cost.add(facts["usd"], labels)
            for kind in ("input", "output"):
                if (tokens := facts[f"{kind}_tokens"]) is not None:
                    self._tokens.record(tokens, labels | {"gen_ai.token.type": kind})


def _attributes(facts: Facts, names: Iterable[str] = _ATTRIBUTES) -> dict[str, Any]:
    known = {_ATTRIBUTES[name]: facts[name] for name in names if facts.get(name) not in (None, "", [])}
    if provider := known.get("gen_ai.provider.name"):
        known["gen_ai.provider.name"] = _PROVIDERS.get(provider, provider)
    return known


def _facts_of(reply: AIMessage) -> Facts:
    said = reply.response_metadata
    usage: Mapping[str, Any] = reply.usage_metadata or {}
    details = {**usage.get("input_token_details", {}), **usage.get("output_token_details", {})}
    return {
        "response_model": said.get("model_name") or said.get("model"),
        "response_id": said.get("id"),
        **{name: details.get(name) for name in ("cache_read", "cache_creation", "reasoning")},
        # Where the model gave no counts, the budget has a guess. The conventions take none.
        **({} if usage.get("total_tokens") else {"input_tokens": None, "output_tokens": None}),
    }


def _content(facts: Facts) -> dict[str, str]:
    content: dict[str, object] = {}
    if "input" in facts:
        content["gen_ai.input.messages"] = list(map(_message, facts["input"]))
    if "output" in facts:
        ending = next(iter(facts.get("finish_reasons") or ()), "stop")
        content["gen_ai.output.messages"] = [
            _message(reply) | {"finish_reason": _finish_reason(reply, ending)} for reply in facts["output"]
        ]
    if "arguments" in facts:
        content["gen_ai.tool.call.arguments"] = facts["arguments"]
    if "result" in facts and "error" not in facts:
        content["gen_ai.tool.call.result"] = facts["result"]
    return {key: as_text(value) for key, value in content.items()}


def _finish_reason(reply: AIMessage, ending: str) -> str:
    reason = next((name for name, words in _FINISH_REASONS.items() if ending in words), ending)
    return "tool_call" if reason == "stop" and reply.tool_calls else reason


def _message(message: BaseMessage) -> dict[str, object]:
    parts = [part for block in message.content_blocks if (part := _part(dict(block)))]
    if isinstance(message, ToolMessage):
        response = message.content if isinstance(message.content, str) else parts
        parts = [{"type": "tool_call_response", "id": message.tool_call_id, "response": response}]
    return {"role": getattr(message, "role", None) or _ROLES.get(message.type, message.type), "parts": parts}


def _part(block: dict[str, Any]) -> dict[str, object] | None:
    match block["type"]:
        case "text" | "reasoning" as kind:
            return {"type": kind, "content": block[kind]} if block.get(kind) else None
        case "tool_call" | "invalid_tool_call":
            return {
                "type": "tool_call",
                "id": block.get("id"),
                "name": block["name"],
                "arguments": block["args"],
            }
        case "server_tool_call" as kind:
            call = {"type": block["name"], "arguments": block.get("args")}
            return {"type": kind, "id": block.get("id"), "name": block["name"], kind: call}
        case "server_tool_result":
            kind, result = "server_tool_call_response", {"type": "result", "output": block.get("output")}
            return {"type": kind, "id": block.get("tool_call_id"), kind: result}
        case "image" | "audio" | "video" | "file" as kind:
            about = {"modality": "document" if kind == "file" else kind, "mime_type": block.get("mime_type")}
            for source, (part, field) in _MEDIA.items():
                if source in block:
                    return {"type": part, **about, field: block[source]}
    return block

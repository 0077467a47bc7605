"""OpenTelemetry spans and metrics, under the GenAI conventions. Needs the `otel` extra."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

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
    "finish_reasons": "gen_ai.response.finish_reasons",
    "error": "error.type",
    **{name: f"planloom.{name}" for name in ("pattern", "role", "status", "limit", "steps", "usd")},
}
_NAMES = {
    "invoke_agent": "gen_ai.agent.name",
    "chat": "gen_ai.request.model",
    "execute_tool": "gen_ai.tool.name",
}
_LOW_CARDINALITY = ("provider", "pattern", "role", "status", "limit", "error")
_ROLES = {"human": "user", "ai": "assistant"}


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
        self._duration = meter.create_histogram("gen_ai.client.operation.duration", "s")
        self._tokens = meter.create_histogram("gen_ai.client.token.usage", "{token}")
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
        facts["span"] = span = self._tracer.start_span(f"{operation} {name}", context, kind)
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
            named = {"gen_ai.operation.name": operation, _NAMES[operation]: name}
            self._measure(operation, named, facts, time.perf_counter() - began)
            span.set_attributes(
                named | {key: facts[fact] for fact, key in _ATTRIBUTES.items() if fact in facts}
            )
            if self._content:
                span.set_attributes(_content(facts))
            if "error" in facts:
                span.set_status(trace.StatusCode.ERROR)
            span.end()

    def waited(self, request_type: str, decision: str, seconds: float) -> None:
        self._waits.record(seconds, {"planloom.request.type": request_type, "planloom.decision": decision})

    def _measure(self, operation: str, named: dict[str, str], facts: Facts, seconds: float) -> None:
        labels = named | {_ATTRIBUTES[fact]: facts[fact] for fact in _LOW_CARDINALITY if fact in facts}
        self._duration.record(seconds, labels)
        self._counts[operation].add(1, labels)
        if operation == "chat" and "usd" in facts:
            self._cost.add(facts["usd"], labels)
            for kind in ("input", "output"):
                self._tokens.record(facts[f"{kind}_tokens"], labels | {"gen_ai.token.type": kind})


def _content(facts: Facts) -> dict[str, str]:
    def messages(given: Any) -> list[dict[str, Any]]:
        return [
            {"role": _ROLES.get(m.type, m.type), "parts": [{"type": "text", "content": m.text}]}
            for m in given
        ]

    said = {f"gen_ai.{side}.messages": messages(facts[side]) for side in ("input", "output") if side in facts}
    done = {f"gen_ai.tool.call.{part}": facts[part] for part in ("arguments", "result") if part in facts}
    return {key: as_text(value) for key, value in (said | done).items()}

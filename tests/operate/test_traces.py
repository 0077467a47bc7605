import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from langchain_core.language_models import FakeListChatModel
from langchain_core.messages import AIMessage
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import ALWAYS_ON
from opentelemetry.semconv._incubating.attributes import gen_ai_attributes as conventions
from opentelemetry.trace import SpanKind, StatusCode

from planloom import Model, react, tool
from planloom.errors import ModelCallError
from planloom.kits import code_tool
from planloom.otel import OpenTelemetry
from planloom.testing import ScriptedModel, call
from tests.support.agents import decide, echo, one_call_model, payments
from tests.support.system import ROOT

PROGRAM = """
from langchain_core.tracers.langchain import wait_for_all_tracers
from tests.support.agents import build, echo, one_call_model
build("reflexion", one_call_model("echo", value=1), [echo], name="support").run("Go.")
wait_for_all_tracers()
"""


def traced(program, tracing="true"):
    """The runs that LangSmith is sent, by id, and every path that it is asked for."""
    runs, asked = {}, []

    class StandIn(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            body = json.dumps({"batch_ingest_config": INGEST}).encode()
            self.send_response(200)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def do_POST(self):
            batch = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            for run in (*batch.get("post", ()), *batch.get("patch", ())):
                runs.setdefault(run["id"], {}).update({key: value for key, value in run.items() if value})
            self.do_GET()

    with ThreadingHTTPServer(("127.0.0.1", 0), StandIn) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {
            key: value for key, value in os.environ.items() if not key.startswith(("LANGSMITH", "LANGCHAIN"))
        }
        env |= {"LANGSMITH_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "LANGSMITH_API_KEY": "none"}
        subprocess.run(
            [sys.executable, "-c", program], cwd=ROOT, env=env | {"LANGSMITH_TRACING": tracing}, check=True
        )
        server.shutdown()
    return runs, asked


@pytest.mark.parametrize("tracing", ["true", ""])
def test_langsmith_gets_names_the_pattern_and_the_outcome_only_when_switched_on(tracing):
    runs, asked = traced(PROGRAM, tracing)

    if not tracing:
        assert asked == []
        return
    [root] = [run for run in runs.values() if "parent_run_id" not in run]
    labels = root["extra"]["metadata"]
    assert (root["name"], labels["planloom_pattern"], labels["planloom_status"]) == (
        "support",
        "reflexion",
        "completed",
    )
    assert root["outputs"]["outcome"]["answer"] == "done"
    assert {"attempt", "think", "act", "check", "ScriptedModel"} <= {run["name"] for run in runs.values()}


WITH_MIDDLEWARE = """
import asyncio
from langchain.agents.middleware import ToolRetryMiddleware, wrap_tool_call
from langchain_core.tracers.langchain import wait_for_all_tracers
from planloom import create_agent
from planloom.testing import ScriptedModel, call

def look():
    "Look."
    return "seen"

@wrap_tool_call
async def inner(request, handler):
    return await handler(request)

agent = create_agent(ScriptedModel([call("look"), "done"]), [look], middleware=[ToolRetryMiddleware(), inner])
asyncio.run(agent.arun("Go."))
wait_for_all_tracers()
"""


def test_our_own_middleware_sends_no_second_copy_of_a_call_and_comes_between_no_spans():
    runs, _ = traced(WITH_MIDDLEWARE)

    parents = {run["name"]: runs.get(run.get("parent_run_id"), {}).get("name") for run in runs.values()}
    assert parents["ScriptedModel"] == "model"
    assert parents["inner.awrap_tool_call"] == "ToolRetryMiddleware.awrap_tool_call"
    ours = [run for run in runs.values() if run["name"].startswith("planloom")]
    assert len(ours) == 3
    assert not any(run.keys() & {"inputs", "outputs", "error"} for run in ours)


INGEST = {
    "use_multipart_endpoint": False,
    "size_limit": 100,
    "size_limit_bytes": None,
    "scale_up_qsize_trigger": 1000,
    "scale_up_nthreads_limit": 1,
    "scale_down_nempty_trigger": 4,
}


@pytest.mark.parametrize("content", [False, True])
def test_opentelemetry_gets_spans_and_metrics_and_content_only_on_request(content, sqlite):
    exporter, reader, tracer = InMemorySpanExporter(), InMemoryMetricReader(), TracerProvider()
    tracer.add_span_processor(SimpleSpanProcessor(exporter))
    telemetry = OpenTelemetry(tracer_provider=tracer, meter_provider=MeterProvider([reader]), content=content)
    child = react(
        Model(one_call_model("pay", to="a secret"), price={"input": 1, "output": 1}),
        [payments()[0]],
        name="child",
    )
    agent = react(
        one_call_model("child", goal="Pay."), [tool(child)], name="lead", db=sqlite, telemetry=telemetry
    )

    usage = decide(agent, *agent.run("Go.", thread_id="t").pending)["outcome"]["usage"]

    spans = exporter.get_finished_spans()
    names = {span.context.span_id: span.name for span in spans}
    assert {(span.parent and names[span.parent.span_id], span.name) for span in spans} == {
        (None, "invoke_agent lead"),
        ("invoke_agent lead", "chat ScriptedModel"),
        ("invoke_agent lead", "invoke_agent child"),
        ("invoke_agent child", "chat ScriptedModel"),
        ("invoke_agent child", "execute_tool pay"),
    }
    assert [span.attributes["planloom.status"] for span in spans if not span.parent] == [
        "waiting",
        "completed",
    ]
    assert any("a secret" in span.to_json() for span in spans) == content
    [scope] = reader.get_metrics_data().resource_metrics[0].scope_metrics
    totals = {
        m.name: sum(getattr(p, "value", None) or getattr(p, "sum", 0) for p in m.data.data_points)
        for m in scope.metrics
    }
    assert totals["gen_ai.client.token.usage"] == usage["input_tokens"] + usage["output_tokens"]
    assert (totals["planloom.steps"], totals["planloom.tool_calls"], totals["planloom.cost"]) == (
        4,
        1,
        pytest.approx(usage["usd"]),
    )
    assert totals["planloom.approval.wait"] > 0


class Collector:
    """The real SDK, with what its sampler was shown."""

    def __init__(self):
        self.exporter, self.reader, self.at_start = InMemorySpanExporter(), InMemoryMetricReader(), {}
        tracer = TracerProvider(sampler=self)
        tracer.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.telemetry = OpenTelemetry(
            tracer_provider=tracer, meter_provider=MeterProvider([self.reader]), content=True
        )

    def should_sample(self, context, trace_id, name, kind, attributes, *args, **kwargs):
        self.at_start[name] = dict(attributes or {})
        return ALWAYS_ON.should_sample(context, trace_id, name, kind, attributes)

    def spans(self, operation):
        return [span for span in self.exporter.get_finished_spans() if span.name.startswith(operation)]

    def metrics(self):
        [scope] = self.reader.get_metrics_data().resource_metrics[0].scope_metrics
        return {metric.name: metric for metric in scope.metrics}


def test_spans_and_metrics_follow_the_genai_conventions():
    image = {"type": "image", "base64": "aW1n", "mime_type": "image/png"}
    asking = AIMessage(
        [{"type": "reasoning", "reasoning": "Look first."}],
        tool_calls=[{"name": "echo", "args": {"value": [image]}, "id": "call_1"}],
        response_metadata={"stop_reason": "tool_use", "model_name": "m-2026", "id": "msg_1"},
        usage_metadata={
            "input_tokens": 90,
            "output_tokens": 10,
            "total_tokens": 100,
            "input_token_details": {"cache_read": 60, "cache_creation": 20},
            "output_token_details": {"reasoning": 4},
        },
    )
    seen = Collector()

    react(ScriptedModel([asking, "Red."]), [echo], telemetry=seen.telemetry).run("Look.", thread_id="t")

    (first, second), [used] = seen.spans("chat"), seen.spans("execute_tool")
    assert (first.kind, used.kind) == (SpanKind.CLIENT, SpanKind.INTERNAL)
    assert (
        dict(first.attributes).items()
        >= {
            conventions.GEN_AI_CONVERSATION_ID: "t",
            conventions.GEN_AI_RESPONSE_MODEL: "m-2026",
            conventions.GEN_AI_RESPONSE_ID: "msg_1",
            conventions.GEN_AI_RESPONSE_FINISH_REASONS: ("tool_use",),
            conventions.GEN_AI_USAGE_INPUT_TOKENS: 90,
            conventions.GEN_AI_USAGE_CACHE_READ_INPUT_TOKENS: 60,
            conventions.GEN_AI_USAGE_CACHE_CREATION_INPUT_TOKENS: 20,
            conventions.GEN_AI_USAGE_REASONING_OUTPUT_TOKENS: 4,
        }.items()
    )
    assert seen.at_start[first.name].keys() >= {
        conventions.GEN_AI_OPERATION_NAME,
        conventions.GEN_AI_PROVIDER_NAME,
        conventions.GEN_AI_REQUEST_MODEL,
    }
    assert [used.attributes[f"gen_ai.tool.{key}"] for key in ("type", "call.id")] == ["function", "call_1"]
    asked = {
        "role": "assistant",
        "parts": [
            {"type": "reasoning", "content": "Look first."},
            {"type": "tool_call", "id": "call_1", "name": "echo", "arguments": {"value": [image]}},
        ],
    }
    blob = {"type": "blob", "modality": "image", "mime_type": "image/png", "content": "aW1n"}
    assert json.loads(first.attributes["gen_ai.output.messages"]) == [asked | {"finish_reason": "tool_call"}]
    assert json.loads(second.attributes["gen_ai.input.messages"])[-3:] == [
        {"role": "user", "parts": [{"type": "text", "content": "Look."}]},
        asked,
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "call_1", "response": [blob]}]},
    ]
    shapes = {
        name: (metric.unit, *metric.data.data_points[0].explicit_bounds[::13])
        for name, metric in seen.metrics().items()
        if name.startswith("gen_ai")
    }
    assert shapes == {
        "gen_ai.client.token.usage": ("{token}", 1, 67108864),
        "gen_ai.client.operation.duration": ("s", 0.01, 81.92),
        "gen_ai.invoke_agent.duration": ("s", 0.01, 81.92),
        "gen_ai.execute_tool.duration": ("s", 0.01, 81.92),
    }


@pytest.mark.parametrize(
    ("langchains", "known"),
    [
        ("azure", "AZURE_AI_OPENAI"),
        ("amazon_bedrock", "AWS_BEDROCK"),
        ("anthropic-bedrock", "AWS_BEDROCK"),
        ("google_genai", "GCP_GEN_AI"),
        ("mistral", "MISTRAL_AI"),
        ("xai", "X_AI"),
        ("anthropic", "ANTHROPIC"),
    ],
)
def test_a_provider_has_its_well_known_name(langchains, known):
    seen = Collector()

    with seen.telemetry.span("chat", "m", {"provider": langchains}, None):
        pass

    [point] = seen.metrics()["gen_ai.client.operation.duration"].data.data_points
    names = {each.attributes["gen_ai.provider.name"] for each in (point, *seen.spans("chat"))}
    assert names == {conventions.GenAiProviderNameValues[known].value}


def test_guessed_tokens_are_not_reported_as_usage():
    seen = Collector()

    react(FakeListChatModel(responses=["Hello."]), telemetry=seen.telemetry).run("Hi.")

    assert not [key for key in seen.spans("chat")[0].attributes if key.startswith("gen_ai.usage")]
    assert "gen_ai.client.token.usage" not in seen.metrics()


def test_whatever_fails_has_an_error_type_and_no_result():
    broken = tool(lambda: 1 / 0, name="broken", effect="read")
    script = [call("broken"), call("run_python", code="1 / 0"), KeyError("down")]
    seen = Collector()

    with pytest.raises(ModelCallError):
        react(ScriptedModel(script), [broken, code_tool()], name="a", telemetry=seen.telemetry).run("Go.")

    failed = [span for span in seen.spans("") if span.status.status_code is StatusCode.ERROR]
    assert {span.name: span.attributes["error.type"] for span in failed} == {
        "execute_tool broken": "ZeroDivisionError",
        "execute_tool run_python": "program_failed",
        "chat ScriptedModel": "ModelCallError",
        "invoke_agent a": "ModelCallError",
    }
    assert not any("gen_ai.tool.call.result" in span.attributes for span in failed)

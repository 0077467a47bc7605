import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from planloom import Model, react, tool
from planloom.otel import OpenTelemetry
from tests.support.agents import decide, one_call_model, payments
from tests.support.system import ROOT

PROGRAM = """
from langchain_core.tracers.langchain import wait_for_all_tracers
from tests.support.agents import build, echo, one_call_model
build("reflexion", one_call_model("echo", value=1), [echo], name="support").run("Go.")
wait_for_all_tracers()
"""


@pytest.mark.parametrize("tracing", ["true", ""])
def test_langsmith_gets_names_the_pattern_and_the_outcome_only_when_switched_on(tracing):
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
            [sys.executable, "-c", PROGRAM], cwd=ROOT, env=env | {"LANGSMITH_TRACING": tracing}, check=True
        )
        server.shutdown()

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

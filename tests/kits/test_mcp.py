import asyncio
import base64
import json
import os
import re
import signal
import socket
import subprocess
import sys
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from planloom import Inbox, plan_execute, react, tool
from planloom.errors import ConfigError
from planloom.kits import mcp_tools
from planloom.testing import ScriptedModel, call
from tests.support.agents import one_call_model, results
from tests.support.processes import Child
from tests.support.system import free_port, wait_for

SERVER = str(Path(__file__).with_name("mcp_server.py"))


def stdio(bank):
    return {"command": sys.executable, "args": [SERVER], "env": {"BANK": str(bank)}}


@pytest.fixture
def bank(tmp_path):
    return tmp_path / "bank"


@contextmanager
def serving(bank, port):
    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(
        [sys.executable, SERVER, str(port)], env=os.environ | {"BANK": str(bank)}
    ) as server:
        try:
            wait_for(is_up)
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


@pytest.fixture
def http(bank):
    with serving(bank, free_port()) as origin:
        yield {"url": f"{origin}/mcp"}


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("shop") / "bank", free_port()) as origin:
        yield origin


@pytest.fixture(scope="module", params=["mcp", "old"])
def shop(origin, request):
    """One server's tools, over the protocol without sessions and over the one with them."""
    with mcp_tools({"mcpServers": {"shop": {"url": f"{origin}/{request.param}"}}}) as tools:
        yield tools


def told(tools, name, **args):
    """The message that the model gets for one call."""
    model = ScriptedModel([call(name, **args), "Done."])
    react(model, tools).run("Go.")
    return model.calls[1].messages[-1]


def test_each_server_has_one_session_and_its_own_names_in_sync_and_async_programs(bank, http, tmp_path):
    (file := tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": {"a": stdio(bank), "b": http}}))

    def agent():
        return react(ScriptedModel([call("a_count"), call("a_count"), call("b_count"), "Done."]), tools)

    async def in_an_async_program():
        return await agent().arun("Count.")

    with mcp_tools(file, believe_hints=["b"], trusted=["b"], private=["b"]) as tools:
        assert results(agent().run("Count.").state) == ["1", "2", "1"]
        assert results(asyncio.run(in_an_async_program()).state) == ["3", "4", "2"]
        assert results(asyncio.run(in_an_async_program()).state) == ["5", "6", "3"]

    assert {t.name: (t.conduct.effect, t.conduct.untrusted, t.conduct.private) for t in tools}.items() >= {
        "a_count": ("write", True, False),
        "a_pay": ("write", True, False),
        "a_whoami": ("write", True, False),
        "b_whoami": ("write", False, True),
        "b_count": ("read", False, True),
        "b_pay": ("write", False, True),
    }.items()


def paying(bank, db, thread_id=None):
    with mcp_tools({"mcpServers": {"shop": stdio(bank)}}) as tools:
        agent = react(one_call_model("shop_pay", to="ann"), tools, policy={"shop_pay": "ask"}, db=db)
        run = agent.resume(thread_id) if thread_id else agent.run("Pay.")
    return run.thread_id, run.status, results(run.state)


def test_an_approved_call_runs_after_a_resume_in_a_new_process(bank, postgres):
    thread_id, status, _ = paying(bank, postgres)
    assert (status, bank.exists()) == ("waiting", False)
    Inbox(postgres).approve(Inbox(postgres).pending()[0].id, by="ops")

    assert Child(paying, bank, postgres, thread_id).result()[1:] == ("completed", ['{"paid": "ann"}'])
    assert bank.read_text() == "ann\n"


def test_a_refusal_is_an_error_but_a_server_that_dies_in_a_write_is_an_unknown_outcome(bank, sqlite):
    script = [
        call("shop_pay", to="nobody"),
        call("shop_pay", to="ann", then_die=True),
        call("shop_count"),
        "Done.",
    ]
    with mcp_tools({"mcpServers": {"shop": stdio(bank)}}) as tools:
        agent = react(ScriptedModel(script), tools, db=sqlite)

        run = agent.run("Pay.")
        assert [request.type for request in run.pending] == ["unknown_outcome"]
        Inbox(sqlite).respond(run.pending[0].id, "It was paid.", by="ops")
        refused, reported, counted = results(agent.resume(run.thread_id).state)

    assert "no such account" in refused["error"]
    assert "It was paid." in reported
    assert re.match(r"1\s+\[.*is gone", counted)
    assert bank.read_text() == "ann\n"


def test_a_server_that_died_while_idle_is_no_unknown_outcome_and_a_null_means_what_the_schema_says(
    bank, http
):
    def ask(name):
        return results(react(one_call_model(name, note=None, size=None), tools).run("Go.").state)[0]

    with mcp_tools({"mcpServers": {"a": stdio(bank), "b": http}}) as tools:
        for name in ("a_whoami", "b_whoami"):
            pid, *given = json.loads(ask(name))
            assert given == [None, 1]
            os.kill(pid, signal.SIGKILL)

        assert json.loads(ask("a_whoami"))[1:] == [None, 1]
        assert "'b' is unavailable" in ask("b_whoami")["error"]


def test_the_published_time_server_works_in_a_plan_while_an_optional_server_is_down():
    servers = {
        "time": {"command": sys.executable, "args": ["-m", "mcp_server_time", "--local-timezone", "UTC"]},
        "crm": {"url": f"http://127.0.0.1:{free_port()}/mcp"},
    }
    args = {"source_timezone": "UTC", "time": "12:00", "target_timezone": "Asia/Tokyo"}
    plan = {"steps": [{"id": "t", "tool": "time_convert_time", "args": args}]}
    model = ScriptedModel([plan, "Nine in the evening."])

    with pytest.warns(UserWarning, match="'crm' did not start"):
        tools = mcp_tools({"mcpServers": servers}, optional=["crm"])
    with tools:
        plan_execute(model, tools, policy={"crm_delete": "deny"}).run("Noon UTC in Tokyo?")

    assert "T21:00:00+09:00" in model.calls[1].text
    assert "crm" not in model.calls[0].text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": "no-such-program"}, "No such file or directory no-such-program"),
        ({"command": sys.executable, "args": ["-c", "pass"]}, "Connection closed"),
        ({"command": "python", "args": "-m server"}, "args: Input should be a valid list"),
        ({"command": "python", "env": {"KEY": "${NO_SUCH_KEY}"}}, r"\$\{NO_SUCH_KEY\}"),
    ],
)
def test_a_server_that_cannot_start_is_named_with_the_cause(settings, message):
    with pytest.raises(ConfigError, match=f"'crm' did not start: .*{message}.*optional="):
        mcp_tools({"mcpServers": {"crm": settings}})


def test_a_servers_own_idempotency_key_is_ours_to_fill_and_the_same_on_each_attempt(bank, sqlite):
    with mcp_tools({"mcpServers": {"shop": stdio(bank)}}) as tools:
        script = [call("shop_refund", order="7"), call("shop_refund", order="8"), "Done."]
        run = react(ScriptedModel(script), tools, db=sqlite).run("Refund.")

    [refund] = [each for each in tools if each.name == "shop_refund"]
    assert "idempotency_key" not in json.dumps(refund.parameters.schema)
    first, again, other = bank.read_text().split()
    assert first == again != other
    assert [result.split("\n")[0] for result in results(run.state)] == ["refunded 7", "refunded 8"]


def test_the_key_takes_the_form_that_the_server_asks_for_or_else_stays_the_models(shop):
    assert uuid.UUID(told(shop, "shop_ship").text).version == 5
    assert told(shop, "shop_number", idempotency_key=7).text == "7"


def test_a_key_that_the_server_has_already_seen_as_a_uuid_is_sent_unchanged(shop):
    [ship] = [each for each in shop if each.name == "shop_ship"]

    assert (key := str(uuid.uuid4())) in str(asyncio.run(ship(idempotency_key=key)))


def text(words):
    return {"type": "text", "text": words}


def test_every_kind_of_part_reaches_the_model(shop):
    def embedded(uri, **resource):
        return {"type": "resource", "resource": {"uri": uri, **resource}}

    content = [
        text("The report."),
        {"type": "image", "data": "aW1n", "mimeType": "image/png"},
        {"type": "audio", "data": "d2F2", "mimeType": "audio/wav"},
        embedded("file:///notes.md", text="Sales rose."),
        embedded("file:///q1.pdf", blob="cGRm"),
        embedded("file:///q1.csv", blob="YSxi", mimeType="text/csv"),
        {"type": "resource_link", "uri": "file:///q2.png", "name": "Q2", "description": "A chart."},
    ]

    message = told(shop, "shop_reply", result={"content": content, "structuredContent": {"total": 249}})

    assert message.content == [
        text("The report."),
        {"type": "image", "base64": "aW1n", "mime_type": "image/png"},
        {"type": "audio", "base64": "d2F2", "mime_type": "audio/wav"},
        text("[Resource: file:///notes.md]"),
        text("Sales rose."),
        text("[Resource: file:///q1.pdf]"),
        {"type": "file", "base64": "cGRm", "mime_type": "application/pdf", "extras": {"filename": "q1.pdf"}},
        text("[Resource: file:///q1.csv]"),
        text("a,b"),
        text("[Link: Q2 file:///q2.png A chart.]"),
        text('{"total": 249}'),
    ]


@pytest.mark.parametrize(
    ("texts", "structured", "value"),
    [
        (['{\n "b": 2, "a": 1.0}'], {"a": 1, "b": 2}, {"a": 1, "b": 2}),
        (["x", '{"a": 1}'], {"result": ["x", {"a": 1}]}, ["x", {"a": 1}]),
        ([], {"result": 0}, 0),
        (["Only the first page."], {"rows": [1]}, {"rows": [1], "text": "Only the first page."}),
        (["Stale."], {"text": "Hi"}, {"text": "Hi", "text_": "Stale."}),
        (["Stale."], {"result": [1]}, {"result": [1], "text": "Stale."}),
    ],
)
def test_structured_content_stays_data_and_keeps_any_text_that_does_not_repeat_it(
    shop, texts, structured, value
):
    result = {"content": list(map(text, texts)), "structuredContent": structured}

    assert json.loads(told(shop, "shop_reply", result=result).text) == value


def test_a_large_image_comes_whole_over_http(shop):
    [image] = told(shop, "shop_screenshot").content

    assert len(base64.b64decode(image["base64"])) == 2**21


@pytest.mark.parametrize(
    ("name", "args", "words"),
    [
        ("fail", {"code": -32602}, ["The month is closed.", "-32602", "May"]),
        ("fail", {"code": -32000}, ["The month is closed."]),
        ("fail", {"code": -32603}, ["The month is closed.", "may have had an effect"]),
        ("fail", {"code": -32042}, ["Link your bank.", "https://example.com/link", "Show the user"]),
        ("confirm", {}, ["licitation"]),
        ("consent", {}, ["elicitation", "ask for input"]),
        ("pay", {"to": "403"}, ["HTTP 403"]),
        ("pay", {"to": "500"}, ["HTTP 500", "may have had an effect"]),
        (
            "reply",
            {"result": {"content": [text("No.")], "structuredContent": {"left": 3}, "isError": True}},
            ["No.", "left"],
        ),
    ],
)
def test_the_model_reads_what_the_server_said_was_wrong(shop, name, args, words):
    message = told(shop, f"shop_{name}", **args)

    assert message.status == "error"
    assert [word for word in words if word not in message.text] == []


@pytest.mark.parametrize("status", ["202", "502", "504"])
def test_a_write_that_a_gateway_lost_is_an_unknown_outcome(shop, status, sqlite):
    run = react(one_call_model("shop_pay", to=status), shop, db=sqlite).run("Pay.")

    assert [request.type for request in run.pending] == ["unknown_outcome"]


@pytest.mark.parametrize(("path", "cause"), [("401", "HTTP 401"), ("405", '"type": "sse"')])
def test_a_refused_connection_gives_the_status_and_not_the_address(origin, path, cause):
    with pytest.raises(ConfigError, match=cause) as refusal:
        mcp_tools({"mcpServers": {"shop": {"url": f"{origin}/{path}?key=s3cret"}}})
    assert "s3cret" not in str(refusal.value)


def counting(tools, db):
    agent = react(one_call_model("shop_count"), tools, db=db)
    return lambda thread_id: results(agent.run("Count.", thread_id=thread_id).state)[-1]


def test_each_thread_that_used_a_server_is_told_once_that_it_restarted(bank, sqlite):
    with mcp_tools({"mcpServers": {"shop": stdio(bank)}}, believe_hints=["shop"]) as tools:
        count = counting(tools, sqlite)
        assert [count("ann"), count("bob")] == ["1", "2"]

        os.kill(json.loads(told(tools, "shop_whoami").text)[0], signal.SIGKILL)

        refused = react(one_call_model("shop_pay", to="nobody"), tools, db=sqlite).run(
            "Pay.", thread_id="bob"
        )
        assert re.search("restarted.*gone.*no such account", results(refused.state)[-1]["error"])
        assert re.match(r"1\s+\[MCP server 'shop' was restarted.*gone", count("ann"))
        assert [count("ann"), count("bob"), count("new")] == ["2", "3", "4"]


def test_the_model_is_told_when_an_http_session_is_lost(bank, sqlite):
    port = free_port()
    with serving(bank, port) as origin:
        tools = mcp_tools({"mcpServers": {"shop": {"url": f"{origin}/old"}}}, believe_hints=["shop"])
        count = counting(tools, sqlite)
        assert [count("t"), count("t")] == ["1", "2"]

    with serving(bank, port), tools:
        assert re.match(r"1\s+\[.*is gone", count("t"))
        assert count("t") == "2"


@pytest.mark.parametrize("path", ["mcp", "old"])
def test_an_http_server_that_dies_in_a_write_is_an_unknown_outcome_and_then_known_to_be_new(
    path, bank, sqlite
):
    port = free_port()
    script = [call("shop_pay", to="ann", then_die=True), call("shop_count"), "Done."]
    with serving(bank, port) as origin:
        tools = mcp_tools({"mcpServers": {"shop": {"url": f"{origin}/{path}"}}})
        run = (agent := react(ScriptedModel(script), tools, db=sqlite)).run("Pay.")
        assert [request.type for request in run.pending] == ["unknown_outcome"]

    Inbox(sqlite).respond(run.pending[0].id, "It was paid.", by="ops")
    with serving(bank, port), tools:
        assert "is gone" in results(agent.resume(run.thread_id).state)[-1]
    assert bank.read_text() == "ann\n"


@pytest.mark.parametrize(
    ("data", "is_valid"),
    [
        ({"structuredContent": {"result": 7}}, True),
        ({"structuredContent": {"result": "soon"}}, False),
        ({}, False),
    ],
)
def test_a_write_whose_result_breaks_its_output_schema_is_not_sent_again(shop, data, is_valid):
    [book] = [tool(each, validate_result=True) for each in shop if each.name == "shop_book"]
    script = [call("shop_book", result={"content": [text("Enjoy your stay.")], **data}) for _ in range(2)]
    said = results(react(ScriptedModel([*script, "Done."]), [book]).run("Book.").state)

    errors = [each["type"] for each in said if isinstance(each, dict)]
    assert errors == ([] if is_valid else ["invalid_result", "already_done"])

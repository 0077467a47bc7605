import asyncio
import json
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from planloom import Inbox, plan_execute, react
from planloom.errors import ConfigError
from planloom.kits import mcp_tools
from planloom.kits.mcp_config import read_servers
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


@pytest.fixture
def http(bank):
    def is_up():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    port = free_port()
    with subprocess.Popen(
        [sys.executable, SERVER, str(port)], env=os.environ | {"BANK": str(bank)}
    ) as server:
        wait_for(is_up)
        yield {"url": f"http://127.0.0.1:{port}/mcp"}
        server.kill()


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

    assert {t.name: (t.conduct.effect, t.conduct.untrusted, t.conduct.private) for t in tools} == {
        "a_count": ("write", True, False),
        "a_pay": ("write", True, False),
        "a_whoami": ("write", True, False),
        "b_whoami": ("write", False, True),
        "b_count": ("read", False, True),
        "b_pay": ("write", False, True),
    }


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
        refused, *rest = results(agent.resume(run.thread_id).state)

    assert "no such account" in refused["error"]
    assert (rest, bank.read_text()) == (["It was paid.", "1"], "ann\n")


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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("key", ["mcpServers", "servers"])
def test_the_file_reads_as_editors_save_it(encoding, key, tmp_path):
    servers = {"café": {"command": "x"}}
    text = json.dumps({key: servers}, indent=2, ensure_ascii=False)
    (file := tmp_path / "mcp.json").write_text(text, encoding, newline="\r\n")

    assert read_servers(file) == servers


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"mcpServers": {\n// ours\n}}', "line 2: this is not JSON"),
        ('{"mcpServers": {"a": {"url": "x"},\n"a": {"url": "y"}}}', "line 2: 'a' is given twice"),
        ('{"mcpServers": {"a": {"cmd": "x"}}}', "'a' needs either a command or a url"),
        ("[]", "no servers under mcpServers"),
    ],
)
def test_a_file_that_cannot_work_is_refused_with_the_place(text, message, tmp_path):
    (file := tmp_path / "mcp.json").write_text(text)

    with pytest.raises(ConfigError, match=message):
        mcp_tools(file)

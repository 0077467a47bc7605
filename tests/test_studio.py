"""`langgraph dev`, as a user starts it in a fresh clone."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

from planloom import Inbox, react
from planloom.demo import EXAMPLES
from planloom.demo.shop import shop_tools
from planloom.kits import a2a_tool, mcp_tools
from tests.support.agents import APPROVE, ask, one_call_model, results
from tests.support.system import ROOT, free_port, wait_for

SOLUTION = "(9 - 13) * (4 - 10)"


@contextmanager
def studio(folder, env):
    shutil.copy(ROOT / "langgraph.json", folder)
    shutil.copytree(ROOT / "examples", folder / "examples")
    port = free_port()
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload"]
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            [*command, "--host", "127.0.0.1", "--port", str(port)],
            cwd=folder,
            env=os.environ | env,
            stdout=log,
            stderr=log,
        )

    def is_up():
        assert server.poll() is None, (folder / "log").read_text()
        try:
            return httpx.get(f"http://127.0.0.1:{port}/ok").is_success
        except httpx.TransportError:
            return False

    try:
        wait_for(is_up, 120)
        with get_sync_client(url=f"http://127.0.0.1:{port}", api_key=None) as client:
            yield client, f"http://127.0.0.1:{port}"
    finally:
        server.terminate()
        server.wait(30)


def start(client, pattern, task):
    thread_id = client.threads.create()["thread_id"]
    return thread_id, client.runs.wait(thread_id, pattern, input=ask(task))


def check_mcp(url):
    example = EXAMPLES["tree_of_thoughts"]
    model = one_call_model("served_tree_of_thoughts", messages=example.task)
    with mcp_tools({"mcpServers": {"served": {"url": f"{url}/mcp"}}}) as tools:
        [reply] = results(react(model, tools).run("Ask it.").state)

    assert {each.name for each in tools} == {f"served_{pattern}" for pattern in EXAMPLES}
    assert f"'answer': {SOLUTION!r}" in reply


def check_a2a(url, client, db):
    def ask_remote(pattern):
        [assistant] = client.assistants.search(graph_id=pattern)
        remote = a2a_tool(f"{url}/a2a/{assistant['assistant_id']}")
        assert (remote.name, remote.writes, remote.conduct.untrusted) == (pattern, True, True)
        task = "Refund order 1042." if pattern == "react" else EXAMPLES[pattern].task
        return results(react(one_call_model(pattern, task=task), [remote]).run("Ask it.").state)[0]

    assert ask_remote("tree_of_thoughts") == SOLUTION
    # The remote agent's approval stays with its own people.
    assert "input required" in ask_remote("react")["error"]
    assert [request.name for request in Inbox(db).pending()] == ["refund"]


@pytest.mark.parametrize("on", ["sqlite", "postgres"])
def test_threads_pause_in_the_server_and_resume_there_or_in_python(on, postgres, tmp_path):
    data = tmp_path / ".planloom"
    db = postgres if on == "postgres" else f"sqlite:///{data}/studio.db"
    with studio(tmp_path, {"PLANLOOM_DB": db} if on == "postgres" else {}) as (client, url):
        first, paused = start(client, "react", "Refund order 1042.")
        second, _ = start(client, "react", "Refund order 1043.")
        [pause] = paused["__interrupt__"]
        assert [request.thread_id for request in Inbox(db).pending()] == [first, second]

        for refused in ({"command": {"resume": {"type": "aprove"}}}, {"input": ask("Never mind.")}):
            with pytest.raises(Exception, match=r"DecisionError|ThreadWaitingError"):
                client.runs.wait(first, "react", **refused)
        head = client.threads.get_state(first)["checkpoint"]
        result = client.runs.wait(first, "react", command={"resume": {pause["id"]: APPROVE}}, checkpoint=head)
        assert result["outcome"]["answer"] == "Refunded $249.00 for order 1042."

        Inbox(db).approve(Inbox(db).pending()[0].id, by="ops")
        assert EXAMPLES["react"].agent(None, db, data).resume(second).status == "completed"
        assert client.threads.get_state(second)["values"]["outcome"]["status"] == "completed"
        assert [order["refunded"] for order in shop_tools(data)["list_orders"]()] == [0, 249, 120, 0]

        for pattern in list(EXAMPLES)[1:]:
            thread_id, result = start(client, pattern, EXAMPLES[pattern].task)
            if "__interrupt__" in result:
                result = client.runs.wait(thread_id, pattern, command={"resume": APPROVE})
            assert result["outcome"]["status"] == "completed"
            [assistant] = client.assistants.search(graph_id=pattern)
            schemas = client.assistants.get_schemas(assistant["assistant_id"])
            assert "messages" in schemas["input_schema"]["properties"]
            assert "outcome" in schemas["state_schema"]["properties"]
            assert client.assistants.get_graph(assistant["assistant_id"], xray=True)["edges"]
            assert client.threads.get_history(thread_id)

        check_mcp(url)
        check_a2a(url, client, db)

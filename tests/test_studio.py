"""`langgraph dev`, as a user starts it in a fresh clone."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

from examples.tutorials import MODULES
from planloom import Inbox, Threads, react
from planloom.demo import EXAMPLES
from planloom.demo.shop import shop_tools
from planloom.kits import a2a_tool, mcp_tools
from planloom.storage.connect import connect
from tests.support.agents import APPROVE, ask, one_call_model, results
from tests.support.system import ROOT, free_port, wait_for
from tests.tutorials.graphs import GIST, STEPS, example, graph_input

SOLUTION = "(9 - 13) * (4 - 10)"
SLOW = """
import time

from examples.studio import DB
from planloom import react
from planloom.testing import ScriptedModel, call


def work():
    time.sleep(2)


model = ScriptedModel(lambda sent: call("work") if sent.messages[-1].text == "Work." else "Hi.")
agent = react(model, [work], name="slow", db=DB)


def graph():
    return agent
"""


def studio(folder, env):
    settings = json.loads((ROOT / "langgraph.json").read_text())
    settings["graphs"]["slow"] = "./slow.py:graph"
    (folder / "slow.py").write_text(SLOW)
    shutil.copytree(ROOT / "examples", folder / "examples")
    return serving(folder, settings, env)


@contextmanager
def serving(folder, settings, env):
    (folder / "langgraph.json").write_text(json.dumps(settings))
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
    model = one_call_model("served_tree_of_thoughts", messages=EXAMPLES["tree_of_thoughts"].task)
    with mcp_tools({"mcpServers": {"served": {"url": f"{url}/mcp"}}}) as tools:
        [reply] = results(react(model, tools).run("Ask it.").state)

    assert {each.name for each in tools} == {f"served_{name}" for name in (*EXAMPLES, *MODULES, "slow")}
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


def start_example(client, name):
    thread_id = client.threads.create()["thread_id"]
    return thread_id, client.runs.wait(thread_id, name, input=graph_input(name))


def check_tutorials(client, db):
    for name, steps in STEPS.items():
        thread_id, result = start_example(client, name)
        [run] = Threads(db).runs(thread_id=thread_id)
        assert (run.status, run.usage.steps) == ("completed", steps)
        assert GIST[name] in json.dumps(result)
        assert client.threads.get_state(thread_id)["values"] == result
        assert client.threads.get_history(thread_id)[0]["values"] == result
    assert result["plan"][0] == {"title": "Water", "brief": "how hot"}

    for name in MODULES:
        [assistant] = client.assistants.search(graph_id=name)
        schemas = client.assistants.get_schemas(assistant["assistant_id"])
        for kind in ("input_schema", "state_schema", "output_schema"):
            assert graph_input(name).keys() <= schemas[kind]["properties"].keys()
            assert not any("planloom" in key for key in schemas[kind]["properties"])
        assert client.assistants.get_graph(assistant["assistant_id"], xray=True)["edges"]


def check_an_interrupt(client, db):
    """Answered in the server, then in the inbox."""
    thread_id, paused = start_example(client, "sign_off")
    assert paused["__interrupt__"][0]["value"]["notice"] == "Closed on Monday."
    change = {"accepted": False, "change": "Say sorry."}
    client.runs.wait(thread_id, "sign_off", command={"resume": change})
    [request] = Inbox(db).pending(thread_id=thread_id)
    assert request.args["value"] == client.threads.get_state(thread_id)["interrupts"][0]["value"]

    Inbox(db).answer(request.id, {"accepted": True}, by="ops")

    assert client.runs.wait(thread_id, "sign_off", input=None)["notice"].startswith("Sorry")
    assert Threads(db).runs(thread_id=thread_id)[0].status == "completed"


def check_a_batch(client, db):
    """Decided in the server; and on another thread, in the inbox and in Python."""
    (first, paused), (second, _) = (start_example(client, "mailer") for _ in range(2))
    assert len(paused["__interrupt__"][0]["value"]["action_requests"]) == 2
    decisions = {"decisions": [{"type": "approve"}, {"type": "reject"}]}
    result = client.runs.wait(first, "mailer", command={"resume": decisions})
    assert result["messages"][-1]["content"] == "1 of 2 sent."

    for request in Inbox(db).pending(thread_id=second):
        Inbox(db).approve(request.id, by="ops")
    assert example("mailer", db=db).resume(second).answer == "2 of 2 sent."
    assert client.threads.get_state(second)["values"]["messages"][-1]["content"] == "2 of 2 sent."


def check_deleting(client, db):
    thread_id, _ = start_example(client, "sign_off")
    [request] = Inbox(db).pending(thread_id=thread_id)

    client.threads.delete(thread_id)

    assert (Inbox(db).pending(thread_id=thread_id), Threads(db).runs(thread_id=thread_id)) == ([], [])
    assert Inbox(db).audit(request_id=request.id)[-1].message == "its thread was deleted"


def check_rolling_back(client, db):
    """A second message comes while the first is in the middle of a write."""
    thread_id, _ = start(client, "slow", "Hello.")
    client.runs.create(thread_id, "slow", input=ask("Work."))
    wait_for(lambda: connect(db).query("SELECT 1 FROM planloom_ledger WHERE thread_id = ?", thread_id))

    result = client.runs.wait(thread_id, "slow", input=ask("Never mind."), multitask_strategy="rollback")

    assert [message["content"] for message in result["messages"]] == ["Hello.", "Hi.", "Never mind.", "Hi."]
    assert [run.status for run in Threads(db).runs(thread_id=thread_id)] == [
        "completed",
        "cancelled",
        "completed",
    ]
    [pause] = client.runs.wait(thread_id, "slow", input=ask("Work."))["__interrupt__"]
    assert "already run" in pause["value"]["warnings"][-1]
    # Later runs rest on the first one's checkpoints, which therefore stay.
    client.runs.delete(
        thread_id, min(client.runs.list(thread_id), key=lambda run: run["created_at"])["run_id"]
    )
    assert client.threads.get_state(thread_id)["values"]["messages"][0]["content"] == "Hello."
    assert len(Inbox(db).pending(thread_id=thread_id)) == 1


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
        for check in (check_tutorials, check_an_interrupt, check_a_batch, check_deleting, check_rolling_back):
            check(client, db)

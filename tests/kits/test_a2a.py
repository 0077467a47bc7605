"""Against a server built with the A2A SDK. tests/test_studio.py calls one of our own agents."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import uvicorn
from a2a.helpers import new_task_from_user_message, new_text_message
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCard, AgentInterface, Part
from starlette.applications import Starlette
from starlette.responses import Response

from planloom import react
from planloom.errors import ConfigError
from planloom.kits import a2a_client, a2a_tool
from tests.support.agents import one_call_model, results
from tests.support.system import free_port, wait_for


class Clerk(AgentExecutor):
    def __init__(self):
        self.asked, self.cancelled = [], []
        self.failing_polls = 0
        self.was_polled = asyncio.Event()

    async def execute(self, context, events):
        if (asked := context.get_user_input()) == "greet":
            return await events.enqueue_event(new_text_message("Hello."))
        await events.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(events, context.task_id, context.context_id)
        self.asked.append(asked)
        if asked in ("wait", "hang"):
            await task.start_work()
            await (self.was_polled if asked == "wait" else asyncio.Event()).wait()
        if asked == "draw":
            await task.add_artifact([Part(raw=b"img", filename="a.png", media_type="image/png")])
            return await task.complete()
        if asked == "half":
            await task.add_artifact([Part(text="Two were sent.")])
        if asked in ("fail", "half"):
            return await task.failed(task.new_agent_message([Part(text="No stock.")]))
        for n, chunk in enumerate(["Here it", " is."]):
            await task.add_artifact([Part(text=chunk)], artifact_id="note", append=n > 0)
        await task.add_artifact(
            [Part(url="https://example.com/r", filename="r.pdf", media_type="application/pdf")]
        )
        return await task.complete()

    async def cancel(self, context, events):
        self.cancelled.append(context.task_id)
        await TaskUpdater(events, context.task_id, context.context_id).cancel()

    def in_front_of(self, app):
        async def gateway(scope, receive, send):
            first = [await receive()]
            if b"GetTask" in first[0].get("body", b""):
                if self.failing_polls:
                    self.failing_polls -= 1
                    return await Response(status_code=503)(scope, receive, send)
                self.was_polled.set()

            async def again():
                return first.pop() if first else await receive()

            return await app(scope, again, send)

        return gateway


@contextmanager
def clerk(agent=None, named="127.0.0.1"):
    agent, port = agent or Clerk(), free_port()
    interface = AgentInterface(
        url=f"http://{named}:{port}/", protocol_binding="JSONRPC", protocol_version="1.0"
    )
    card = AgentCard(name="Shop clerk", description="Knows the stock.", supported_interfaces=[interface])
    handler = DefaultRequestHandler(agent_executor=agent, task_store=InMemoryTaskStore(), agent_card=card)
    app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
    server = uvicorn.Server(uvicorn.Config(agent.in_front_of(app), port=port, log_config=None))
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    wait_for(lambda: server.started)
    try:
        yield f"http://127.0.0.1:{port}"
    finally:
        server.should_exit = True
        thread.join()


def ask(remote, task):
    return results(react(one_call_model("Shop_clerk", task=task), [remote]).run("Ask.").state)[0]


def test_messages_artifacts_and_failures_come_back_and_a_server_that_is_down_is_no_unknown_outcome():
    with clerk() as url:
        remote = a2a_tool(url)

        assert "Knows the stock." in remote.description
        assert ask(remote, "greet") == "Hello."
        assert ask(remote, "report") == "Here it is.\n\n[File: r.pdf application/pdf https://example.com/r]"
        assert ask(remote, "fail")["error"].endswith("failed. No stock.")
        assert ask(remote, "half")["error"].endswith("No stock.\nIt had made:\nTwo were sent.")
        drawn = react(one_call_model("Shop_clerk", task="draw"), [remote]).run("Ask.").state["messages"][-2]
        assert drawn.content[-1] == {"type": "image", "base64": "aW1n", "mime_type": "image/png"}

    assert ask(remote, "greet")["error"] == "The remote agent cannot be reached."
    with pytest.raises(ConfigError, match="No A2A agent card could be read"):
        a2a_tool(url)


def test_headers_go_only_to_the_address_that_was_given():
    with clerk(named="localhost") as url, pytest.raises(ConfigError, match="another address"):
        a2a_tool(url, headers={"Authorization": "Bearer x"})


def test_a_long_task_is_polled_and_outlasts_polls_that_fail():
    with clerk(agent := Clerk()) as url:
        agent.failing_polls = 2

        assert ask(a2a_tool(url, timeout=30), "wait").startswith("Here it is.")
        assert (agent.asked, agent.cancelled) == (["wait"], [])


@pytest.mark.parametrize(("timeout", "failing_polls"), [(2, 0), (60, 100)])
def test_a_task_that_is_given_up_is_cancelled_and_an_unknown_outcome(
    timeout, failing_polls, sqlite, monkeypatch
):
    monkeypatch.setattr(a2a_client, "FAILED_POLLS", 2)
    with clerk(agent := Clerk()) as url:
        agent.failing_polls = failing_polls
        remote = a2a_tool(url, timeout=timeout)

        run = react(one_call_model("Shop_clerk", task="hang"), [remote], db=sqlite).run("Ask.")

        assert [request.type for request in run.pending] == ["unknown_outcome"]
        assert (agent.asked, len(agent.cancelled)) == (["hang"], 1)


def test_cancelling_a_run_cancels_a_remote_task_that_only_reads(sqlite):
    with clerk(agent := Clerk()) as url, ThreadPoolExecutor() as pool:
        caller = react(one_call_model("Shop_clerk", task="hang"), [a2a_tool(url, effect="read")], db=sqlite)
        running = pool.submit(caller.run, "Ask.", thread_id="t")
        wait_for(agent.was_polled.is_set)

        caller.cancel("t")

        assert running.result().status == "cancelled"
        assert len(wait_for(lambda: agent.cancelled)) == 1

"""Against a server built with the A2A SDK. tests/test_studio.py calls one of our own agents."""

import threading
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

from planloom import react
from planloom.errors import ConfigError
from planloom.kits import a2a_tool
from tests.support.agents import one_call_model, results
from tests.support.system import free_port, wait_for


class Clerk(AgentExecutor):
    async def execute(self, context, events):
        if (asked := context.get_user_input()) == "greet":
            return await events.enqueue_event(new_text_message("Hello."))
        await events.enqueue_event(new_task_from_user_message(context.message))
        task = TaskUpdater(events, context.task_id, context.context_id)
        if asked == "fail":
            return await task.failed(task.new_agent_message([Part(text="No stock.")]))
        for n, chunk in enumerate(["Here it", " is."]):
            await task.add_artifact([Part(text=chunk)], artifact_id="note", append=n > 0)
        await task.add_artifact(
            [Part(url="https://example.com/r", filename="r.pdf", media_type="application/pdf")]
        )
        return await task.complete()

    async def cancel(self, context, events):
        raise NotImplementedError


@contextmanager
def clerk(named="127.0.0.1"):
    port = free_port()
    interface = AgentInterface(
        url=f"http://{named}:{port}/", protocol_binding="JSONRPC", protocol_version="1.0"
    )
    card = AgentCard(name="Shop clerk", description="Knows the stock.", supported_interfaces=[interface])
    handler = DefaultRequestHandler(agent_executor=Clerk(), task_store=InMemoryTaskStore(), agent_card=card)
    app = Starlette(routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/")])
    server = uvicorn.Server(uvicorn.Config(app, port=port, log_config=None))
    (thread := threading.Thread(target=server.run, daemon=True)).start()
    wait_for(lambda: server.started)
    yield f"http://127.0.0.1:{port}"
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

    assert ask(remote, "greet")["error"] == "The remote agent cannot be reached."
    with pytest.raises(ConfigError, match="No A2A agent card could be read"):
        a2a_tool(url)


def test_headers_go_only_to_the_address_that_was_given():
    with clerk(named="localhost") as url, pytest.raises(ConfigError, match="another address"):
        a2a_tool(url, headers={"Authorization": "Bearer x"})

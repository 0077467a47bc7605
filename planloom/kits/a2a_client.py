"""Speaking A2A: reading an agent's card, sending it a task, and waiting for the end."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from typing import Any

import httpx
from a2a.client import A2ACardResolver, ClientConfig, ClientFactory
from a2a.helpers import get_data_parts, get_text_parts, new_text_message
from a2a.types import AgentCard, GetTaskRequest, Part, Role, SendMessageRequest, Task, TaskState
from langchain_core.tools import ToolException

from planloom.errors import ConfigError, ToolError
from planloom.plumbing.data import as_text
from planloom.plumbing.failures import causes, http_status
from planloom.plumbing.threads import in_thread

POLL_SECONDS = 0.5
CARD_SECONDS = 30
_UNDER_WAY = (TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)


class RemoteAgent:
    card: AgentCard

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        if not (isinstance(url, str) and url.startswith(("http://", "https://"))):
            raise ConfigError("a2a_tool() takes the agent's address, which starts with http:// or https://.")
        self.url, self._headers = httpx.URL(url), headers

    async def read_card(self) -> AgentCard:
        origin = _origin(self.url)
        path = self.url.raw_path.decode()
        if not self.url.path.endswith(".json"):
            path = f"{self.url.path.rstrip('/')}/.well-known/agent-card.json"
        try:
            async with self._http() as http, asyncio.timeout(CARD_SECONDS):
                self.card = await A2ACardResolver(http, origin).get_agent_card(path)
        except Exception as error:
            cause = next((f"HTTP {s}" for c in causes(error) if (s := http_status(c))), type(error).__name__)
            raise ConfigError(
                f"No A2A agent card could be read at {origin}{self.url.path} ({cause}). Check the address "
                "and headers=, and that the agent is running."
            ) from error
        if self._headers and any(_origin(httpx.URL(i.url)) != origin for i in self.card.supported_interfaces):
            raise ConfigError(
                f"The card at {origin} sends callers to another address, which would be given your headers. "
                "Use that address, if you trust it."
            )
        return self.card

    async def ask(self, text: str) -> Any:
        request = SendMessageRequest(message=new_text_message(text, role=Role.ROLE_USER))
        async with self._http() as http:
            config = ClientConfig(
                streaming=False, httpx_client=http, supported_protocol_bindings=["JSONRPC", "HTTP+JSON"]
            )
            client = ClientFactory(config).create(self.card)
            try:
                [reply] = [reply async for reply in client.send_message(request)]
            except Exception as error:
                if any(isinstance(cause, httpx.ConnectError) for cause in causes(error)):
                    raise ToolError("The remote agent cannot be reached.", retryable=True) from None
                raise
            if reply.HasField("message"):
                return _text(reply.message.parts)
            task = reply.task
            while task.status.state in _UNDER_WAY:
                await asyncio.sleep(POLL_SECONDS)
                task = await client.get_task(GetTaskRequest(id=task.id))
        return _answer(task)

    @asynccontextmanager
    async def _http(self) -> AsyncIterator[httpx.AsyncClient]:
        """One for each call, since a client belongs to one loop. The tool's timeout is the only one."""
        async with await in_thread(httpx.AsyncClient, headers=self._headers, timeout=None) as http:
            yield http


def _answer(task: Task) -> str:
    said = _text(task.status.message.parts)
    if task.status.state == TaskState.TASK_STATE_COMPLETED:
        return "\n\n".join(_text(artifact.parts) for artifact in task.artifacts) or said
    # A task that waits for input may be waiting for an approval, which is not our model's to give.
    state = TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower().replace("_", " ")
    raise ToolException(f"The remote agent did not finish task {task.id}: {state}. {said}".strip())


def _text(parts: Sequence[Part]) -> str:
    """Text may come in chunks that break anywhere. A file is named, not fetched."""
    files = [f"[File: {p.filename} {p.media_type} {p.url}]" for p in parts if p.url or p.raw]
    return "\n".join(
        filter(None, ["".join(get_text_parts(parts)), *map(as_text, get_data_parts(parts)), *files])
    )


def _origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"

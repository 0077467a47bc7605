"""Speaking A2A: reading an agent's card, sending it a task, and waiting for the end."""

import asyncio
import base64
from collections.abc import Sequence
from contextlib import suppress

import httpx
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.helpers import get_data_parts, get_text_parts, new_text_message
from a2a.types import AgentCard, CancelTaskRequest, GetTaskRequest, Role, SendMessageRequest, Task, TaskState
from a2a.types import Part as A2aPart
from a2a.utils.errors import TaskNotFoundError
from langchain_core.tools import ToolException

from planloom.errors import ConfigError, ToolError
from planloom.kits.parts import Part, inline_file, joined, text_of
from planloom.plumbing.data import as_text
from planloom.plumbing.failures import causes, http_status
from planloom.plumbing.threads import in_thread

FIRST_POLL_SECONDS = 0.1
LONGEST_POLL_SECONDS = 2.0
FAILED_POLLS = 20  # in a row
ANSWER_SECONDS = 30
CANCEL_SECONDS = 5
_UNDER_WAY = (TaskState.TASK_STATE_UNSPECIFIED, TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)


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
            async with await self._http() as http, asyncio.timeout(ANSWER_SECONDS):
                self.card = await A2ACardResolver(http, origin).get_agent_card(path)
        except Exception as error:
            raise ConfigError(
                f"No A2A agent card could be read at {origin}{self.url.path} ({_cause(error)}). Check the "
                "address and headers=, and that the agent is running."
            ) from error
        if self._headers and any(_origin(httpx.URL(i.url)) != origin for i in self.card.supported_interfaces):
            raise ConfigError(
                f"The card at {origin} sends callers to another address, which would be given your headers. "
                "Use that address, if you trust it."
            )
        return self.card

    async def ask(self, text: str) -> object:
        request = SendMessageRequest(message=new_text_message(text, role=Role.ROLE_USER))
        async with await self._http() as http:
            # Without polling, the task's id would come only at its end: too late to cancel it.
            config = ClientConfig(
                streaming=False,
                polling=True,
                httpx_client=http,
                supported_protocol_bindings=["JSONRPC", "HTTP+JSON"],
            )
            client = ClientFactory(config).create(self.card)
            try:
                [reply] = [reply async for reply in client.send_message(request)]
            except Exception as error:
                if any(isinstance(cause, httpx.ConnectError) for cause in causes(error)):
                    raise ToolError("The remote agent cannot be reached.", retryable=True) from None
                raise
            if reply.HasField("message"):
                return joined(_parts(reply.message.parts))
            try:
                task = await _ended(client, reply.task)
            except (Exception, asyncio.CancelledError):
                await _cancel(client, reply.task)
                raise
        return _answer(task)

    async def _http(self) -> httpx.AsyncClient:
        """One for each call, since a client belongs to one loop. Some agents answer only at the end."""
        return await in_thread(httpx.AsyncClient, headers=self._headers, timeout=None)


async def _ended(client: Client, task: Task) -> Task:
    """The task once it has stopped. A poll that fails says nothing of the task, so it is repeated."""
    wait, failures = FIRST_POLL_SECONDS, 0
    while task.status.state in _UNDER_WAY:
        await asyncio.sleep(wait)
        wait = min(wait * 1.5, LONGEST_POLL_SECONDS)
        try:
            async with asyncio.timeout(ANSWER_SECONDS):
                task, failures = await client.get_task(GetTaskRequest(id=task.id)), 0
        except Exception as error:
            failures += 1
            if isinstance(error, TaskNotFoundError) or failures == FAILED_POLLS:
                raise ConnectionError(
                    f"The remote agent took task {task.id}, and did not say how it ended ({_cause(error)})."
                ) from None
    return task


async def _cancel(client: Client, task: Task) -> None:
    """Nobody waits for it any longer. The agent may refuse, and may have acted already."""
    with suppress(Exception):
        async with asyncio.timeout(CANCEL_SECONDS):
            await client.cancel_task(CancelTaskRequest(id=task.id))


def _answer(task: Task) -> object:
    said = _parts(task.status.message.parts)
    made = [part for artifact in task.artifacts for part in ("", *_parts(artifact.parts))][1:]
    if task.status.state == TaskState.TASK_STATE_COMPLETED:
        replies = [message.parts for message in task.history if message.role == Role.ROLE_AGENT]
        return joined(made or said or _parts(replies[-1] if replies else ()))
    # A task that waits for input may be waiting for an approval, which is not our model's to give.
    state = TaskState.Name(task.status.state).removeprefix("TASK_STATE_").lower().replace("_", " ")
    so_far = ["It had made:", *made] if made else []
    raise ToolException(
        f"The remote agent did not finish task {task.id}: {state}. {text_of([*said, *so_far])}".strip()
    )


def _parts(parts: Sequence[A2aPart]) -> list[Part]:
    """Text may come in chunks that break anywhere. A file at an address is named, not fetched."""
    found: list[Part] = ["".join(get_text_parts(parts)), *map(as_text, get_data_parts(parts))]
    for part in parts:
        if part.url or part.raw:
            found.append(f"[File: {' '.join(filter(None, (part.filename, part.media_type, part.url)))}]")
        if part.raw:
            found.append(inline_file(base64.b64encode(part.raw).decode(), part.media_type, part.filename))
    return [part for part in found if part]


def _cause(error: Exception) -> str:
    """Not its text, which can hold a URL with a secret in it."""
    return next((f"HTTP {s}" for c in causes(error) if (s := http_status(c))), type(error).__name__)


def _origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"

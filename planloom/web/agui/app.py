"""The routes, and the worker that runs beside them."""

import asyncio
import contextvars
import logging
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from contextlib import aclosing, asynccontextmanager
from typing import Any

from ag_ui import core as ui
from ag_ui.encoder import EventEncoder
from pydantic import ValidationError
from sse_starlette import EventSourceResponse
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from planloom.agents.agent import Agent
from planloom.errors import BlockedError, ConfigError, InputError, ThreadAccessError, UnknownThreadError
from planloom.plumbing.arguments import whole_number
from planloom.plumbing.data import explain, shorten
from planloom.plumbing.threads import in_thread
from planloom.runtime.approvals import requests
from planloom.runtime.lifecycle.inputs import checked_thread_id
from planloom.web.agui.conversation import FAILED, Batch, Conversation, Place
from planloom.web.agui.interrupts import Interrupts, Refusal
from planloom.web.agui.signin import Authenticate, Person, is_json, refuse_forgery, signed_in
from planloom.workers.advance import Crew
from planloom.workers.dispatch import working

LONGEST_BODY = 20_000_000  # bytes; a client sends its whole history each time, images and all

log = logging.getLogger("planloom")


class Worker:
    """Started by the first request if need be, since a lifespan does not reach a mounted app."""

    def __init__(self, crew: Crew, concurrency: int) -> None:
        self._crew, self._concurrency = crew, concurrency
        self._task: asyncio.Task[None] | None = None

    def wake(self) -> None:
        if not self._task or self._task.done():
            self._woken = asyncio.Event()
            # In a context of its own, or every run would see that of the request which came first.
            self._task = asyncio.create_task(self._work(), context=contextvars.Context())
        self._woken.set()

    @asynccontextmanager
    async def lifespan(self, app: object) -> AsyncIterator[None]:
        self.wake()
        try:
            yield
        finally:
            if self._task and self._task.cancel():
                await asyncio.wait([self._task])

    async def _work(self) -> None:
        async with working(self._crew, self._concurrency, self._woken):
            await asyncio.Future()


class AgentServer:
    def __init__(
        self,
        agent: Agent[Any],
        authenticate: Authenticate,
        for_staff: Callable[[requests.Request], bool],
        origins: Sequence[str],
        concurrency: int,
    ) -> None:
        _check(agent, authenticate=authenticate, for_staff=for_staff)
        crew = Crew([agent])
        self._agent, self._authenticate, self._origins, self._db = agent, authenticate, origins, crew.db
        self._interrupts = Interrupts(crew.db, for_staff)
        self._worker = Worker(crew, whole_number("concurrency", concurrency))

    def app(self) -> Starlette:
        explained = (HTTPException, InputError, ThreadAccessError, UnknownThreadError, Exception)
        return Starlette(
            routes=[
                Route("/", self.run, methods=["POST"]),
                Route("/threads/{thread_id:path}/events", self.follow),
                Route("/threads/{thread_id:path}/cancel", self.cancel, methods=["POST"]),
            ],
            exception_handlers=dict.fromkeys(explained, _explain),
            lifespan=self._worker.lifespan,
            max_body_size=LONGEST_BODY,
        )

    async def run(self, request: Request) -> Response:
        person = await self._sign_in(request)
        if not is_json(request):
            raise HTTPException(415, "Send a RunAgentInput, as application/json.")
        try:
            given = ui.RunAgentInput.model_validate_json(await request.body())
        except ValidationError as error:
            raise HTTPException(422, f"This is not a RunAgentInput: {shorten(explain(error), 500)}") from None
        after = _last_event_id(request)
        conversation = await self._open(person, given.thread_id, may_start=True)
        start: Place | Refusal
        try:
            start = await in_thread(conversation.take, given, after)
        except Refusal as refusal:
            start = refusal
        except BlockedError:  # the guard's own words would teach how to get past it
            start = Refusal("blocked", "This message cannot be accepted.")
        return self._respond(conversation, start, given.run_id)

    async def follow(self, request: Request) -> Response:
        conversation = await self._open(await self._sign_in(request), request.path_params["thread_id"])
        start = await in_thread(conversation.rejoin, _last_event_id(request))
        return self._respond(conversation, start, str(uuid.uuid4()))

    async def cancel(self, request: Request) -> Response:
        person = await self._sign_in(request)
        conversation = await self._open(person, request.path_params["thread_id"])
        await self._agent.acancel(conversation.thread_id, user=person.user, tenant=person.tenant)
        return Response(status_code=204)

    async def _sign_in(self, request: Request) -> Person:
        if request.method == "POST":
            refuse_forgery(request, self._origins)
        return await signed_in(self._authenticate, request)

    async def _open(self, person: Person, thread_id: str, *, may_start: bool = False) -> Conversation:
        thread_id = checked_thread_id(thread_id)
        conversation = Conversation(self._agent, self._db, self._interrupts, person, thread_id)
        await in_thread(conversation.admit, may_start=may_start)
        return conversation

    def _respond(self, conversation: Conversation, start: Place | Refusal, stream_id: str) -> Response:
        self._worker.wake()
        return EventSourceResponse(_frames(conversation, start, stream_id), sep="\n")


async def _frames(
    conversation: Conversation, start: Place | Refusal, stream_id: str
) -> AsyncGenerator[bytes, None]:
    thread_id, version = conversation.thread_id, ui.PROTOCOL_VERSION
    yield _encode(
        ([ui.RunStartedEvent(thread_id=thread_id, run_id=stream_id, protocol_version=version)], None)
    )
    try:
        if isinstance(start, Refusal):
            raise start
        async with aclosing(conversation.events(start, stream_id)) as batches:
            async for batch in batches:
                if batch[0]:
                    yield _encode(batch)
    except Refusal as refusal:
        yield _encode(([ui.RunErrorEvent(message=str(refusal), code=refusal.code)], None))
    except Exception:
        log.exception("The stream of thread %r failed.", thread_id)
        yield _encode(([ui.RunErrorEvent(message=FAILED, code="failed")], None))


def _encode(batch: Batch) -> bytes:
    """Only a batch's last event has its id, so a client that resumes from an id has missed none."""
    events, seq = batch
    *first, last = map(EventEncoder().encode, events)
    return "".join([*first, last if seq is None else f"id: {seq}\n{last}"]).encode()


def _last_event_id(request: Request) -> int | None:
    if not (given := request.headers.get("last-event-id")):
        return None
    if not (given.isascii() and given.isdigit() and len(given) <= 18):
        raise HTTPException(422, "Last-Event-ID must be the id of an event of this thread.")
    return int(given)


def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        return JSONResponse({"error": error.detail}, error.status_code, error.headers)
    if isinstance(error, ThreadAccessError | UnknownThreadError):
        return JSONResponse({"error": "You have no such thread."}, 404)
    if isinstance(error, InputError):
        return JSONResponse({"error": str(error)}, 422)
    return JSONResponse({"error": FAILED}, 500)  # Starlette raises it again, for the server to log


def _check(agent: Agent[Any], **functions: object) -> None:
    if not isinstance(agent, Agent):
        raise ConfigError(
            f"agent_app takes an agent; got a {type(agent).__name__}. Wrap a graph with from_graph."
        )
    config = agent.agent_config
    if not config.db:
        raise ConfigError("agent_app works through the database. Build the agent with db=.")
    if not config.private_to:
        raise ConfigError(
            "agent_app serves only threads that have owners. Use private_to='user' or 'tenant'."
        )
    if not (config.graph.is_pattern or "messages" in config.graph.input_keys):
        raise ConfigError("agent_app gives the graph a user's messages, so its state needs `messages`.")
    for name, function in functions.items():
        if not callable(function):
            raise ConfigError(f"{name}= must be a function of the request; got {function!r}.")

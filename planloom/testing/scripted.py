"""A chat model that follows a script."""

import json
import re
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, BaseMessage, ToolCall
from langchain_core.messages.tool import tool_call, tool_call_chunk
from langchain_core.outputs import ChatGeneration, ChatGenerationChunk, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, PrivateAttr

from planloom.errors import PlanloomError
from planloom.models.calling import estimate_usage
from planloom.plumbing.data import as_text, shorten


class ScriptExhaustedError(PlanloomError, AssertionError):
    """The model was called more often than its script allows."""


@dataclass(frozen=True)
class Sent:
    """What one call sent to the model. `tools` holds the names of those it could call."""

    messages: list[BaseMessage]
    tools: list[str]
    settings: dict[str, Any]

    @property
    def text(self) -> str:
        return "\n".join(message.text for message in self.messages)


def call(name: str, /, **args: object) -> ToolCall:
    """A tool call, for a script."""
    return tool_call(name=name, args=args, id=None)


class ScriptedModel(BaseChatModel):
    """Gives the replies of a script in order, and fails when it runs out. `calls` records what it was sent.

    A reply is text; a `call(...)`; a list of text and calls, for one turn; a dict or a pydantic object, sent
    as JSON; an `AIMessage`; an exception to raise; or a function from what was sent to any of these. One
    function in place of the script answers every call, which suits calls that run in parallel.
    """

    _script: Iterator[object] = PrivateAttr()
    _calls: list[Sent] = PrivateAttr(default_factory=list)
    _lock: threading.Lock = PrivateAttr(default_factory=threading.Lock)

    def __init__(self, script: Iterable[object] | Callable[[Sent], object] = (), /, **fields: object) -> None:
        super().__init__(**cast(dict[str, Any], fields))
        lines = [script] if isinstance(script, str) else script
        self._script = repeat(lines) if callable(lines) else iter(lines)

    @property
    def calls(self) -> list[Sent]:
        return self._calls

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, tools: Sequence[Any], **settings: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **settings)

    def _generate(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **settings: Any
    ) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self._reply(messages, settings))])

    def _stream(
        self, messages: list[BaseMessage], stop: Any = None, run_manager: Any = None, **settings: Any
    ) -> Iterator[ChatGenerationChunk]:
        reply = self._reply(messages, settings)
        content = reply.content
        for piece in (
            re.findall(r"\s+|\S+\s*", content) if isinstance(content, str) else [[b] for b in content]
        ):
            yield ChatGenerationChunk(message=AIMessageChunk(content=piece, id=reply.id))
        calls = [(c["name"], json.dumps(c["args"]), c["id"]) for c in reply.tool_calls]
        calls += [(c["name"] or "", c["args"] or "", c["id"]) for c in reply.invalid_tool_calls]
        last = AIMessageChunk(
            content="",
            id=reply.id,
            tool_call_chunks=[
                tool_call_chunk(name=n, args=a, id=i, index=at) for at, (n, a, i) in enumerate(calls)
            ],
            usage_metadata=reply.usage_metadata,
            additional_kwargs=reply.additional_kwargs,
            response_metadata=reply.response_metadata,
            chunk_position="last",
        )
        yield ChatGenerationChunk(message=last)

    def _reply(self, messages: list[BaseMessage], settings: dict[str, Any]) -> AIMessage:
        tools = settings.pop("tools", [])
        sent = Sent(list(messages), [tool["function"]["name"] for tool in tools], settings)
        with self._lock:
            self._calls.append(sent)
            line = next(self._script, None)
        if line is None:
            last = shorten(messages[-1].text, 200)
            raise ScriptExhaustedError(
                f"The script ran out at call {len(self._calls)}, which ended: {last!r}"
            )
        reply = _as_message(line(sent) if callable(line) else line)
        reply.usage_metadata = reply.usage_metadata or estimate_usage(messages, tools, reply)
        return reply


def _as_message(line: object) -> AIMessage:
    if isinstance(line, BaseException):
        raise line
    if isinstance(line, AIMessage):
        return line.model_copy(deep=True)
    parts = line if isinstance(line, list) else [line]
    calls = [part for part in parts if isinstance(part, dict) and part.get("type") == "tool_call"]
    said = [
        part.model_dump_json() if isinstance(part, BaseModel) else as_text(part)
        for part in parts
        if part not in calls
    ]
    return AIMessage(
        "".join(said), tool_calls=[c | {"id": c["id"] or f"call_{uuid.uuid4().hex[:12]}"} for c in calls]
    )

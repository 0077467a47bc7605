"""The ways in which a streamed reply misleads once LangChain has added up its chunks."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, AIMessageChunk, UsageMetadata
from langchain_core.messages.tool import invalid_tool_call
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from planloom.models.providers.base import Provider
from planloom.state.messages import BROKEN, ending_words

_CHECK = ContextVar["StreamCheck | None"]("planloom_stream_check", default=None)
register_configure_hook(_CHECK, inheritable=False)


@dataclass
class _Stream:
    usage: UsageMetadata | None = None  # the latest
    with_calls: list[AIMessageChunk] = field(default_factory=list)


class StreamCheck(BaseCallbackHandler):
    """Corrects, in place, the replies of one provider's model."""

    run_inline = ignore_chain = ignore_chat_model = ignore_agent = ignore_retriever = ignore_retry = True

    def __init__(self, provider: type[Provider], require_finish_signal: bool | None) -> None:
        """A real provider always says how a stream ended, unless the user has said that this one does not."""
        self._must_end = provider is not Provider and require_finish_signal is not False
        self._repeats_usage = provider.repeats_usage
        self._streams: defaultdict[UUID, _Stream] = defaultdict(_Stream)

    @contextmanager
    def listening(self) -> Iterator[None]:
        token = _CHECK.set(self)
        try:
            yield
        finally:
            _CHECK.reset(token)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        stream = self._streams[run_id]
        if isinstance(message := getattr(chunk, "message", None), AIMessageChunk):
            if message.tool_call_chunks:
                stream.with_calls.append(message)
            if message.usage_metadata and message.usage_metadata["input_tokens"]:
                stream.usage = message.usage_metadata

    def on_stream_event(self, event: Any, *, run_id: UUID, **_: Any) -> None:
        self._streams.setdefault(run_id, _Stream())

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        stream, reply = self._streams.pop(run_id, None), getattr(response.generations[0][0], "message", None)
        if not isinstance(reply, AIMessage):
            return
        is_cached = (
            reply.usage_metadata and "total_cost" in reply.usage_metadata
        )  # perhaps from a broken stream
        if self._must_end and (stream or is_cached) and not ending_words(reply):
            reply.response_metadata["finish_reason"] = BROKEN
        if stream and stream.usage and self._repeats_usage:
            reply.usage_metadata = stream.usage
        if stream and stream.with_calls:
            _disown_unfinished_calls(reply, stream.with_calls)


def _disown_unfinished_calls(reply: AIMessage, chunks: list[AIMessageChunk]) -> None:
    """LangChain closes unfinished JSON, and so would read `{"dollars": 24` as 24."""
    calls = (chunks[0] + chunks[1:]).tool_call_chunks
    if unfinished := [call for call in calls if not _is_json_object(call["args"] or "{}")]:
        finished = [call for call in calls if call not in unfinished]
        reply.tool_calls = AIMessageChunk(content="", tool_call_chunks=finished).tool_calls
        reply.invalid_tool_calls = [
            invalid_tool_call(name=call["name"], args=call["args"], id=call["id"]) for call in unfinished
        ]


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text, strict=False), dict)
    except (ValueError, RecursionError):
        return False

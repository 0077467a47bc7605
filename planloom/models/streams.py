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
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, InvalidToolCall, UsageMetadata
from langchain_core.messages.tool import invalid_tool_call
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from planloom.models.providers.base import Provider
from planloom.plumbing import pregel
from planloom.state.messages import BROKEN, ending_words

_UNFINISHED = "planloom_unfinished_calls"
_CHECK = ContextVar["StreamCheck | None"]("planloom_stream_check", default=None)
register_configure_hook(_CHECK, inheritable=False)


@dataclass
class _Stream:
    usage: UsageMetadata | None = None  # the latest
    with_calls: list[AIMessageChunk] = field(default_factory=list)

    def unfinished_calls(self) -> list[InvalidToolCall]:
        """LangChain closes unfinished JSON, and so would read `{"dollars": 24` as 24."""
        chunks, self.with_calls = self.with_calls, []
        calls = (chunks[0] + chunks[1:]).tool_call_chunks if chunks else []
        unfinished = (call for call in calls if not _is_json_object(call["args"] or "{}"))
        return [invalid_tool_call(name=call["name"], args=call["args"], id=call["id"]) for call in unfinished]


class StreamCheck(BaseCallbackHandler):
    """Corrects, in place, the replies of one provider's model."""

    run_inline = ignore_chain = ignore_chat_model = ignore_agent = ignore_retriever = ignore_retry = True

    def __init__(self, provider: type[Provider], require_finish_signal: bool | None) -> None:
        """A real provider always says how a stream ended, unless the user has said that this one does not."""
        self._must_end = provider is not Provider and require_finish_signal is not False
        self._repeats_usage = provider.repeats_usage
        self._streams: defaultdict[UUID, _Stream] = defaultdict(_Stream)

    @classmethod
    def of(cls, provider: type[Provider], chat: BaseChatModel) -> "StreamCheck":
        """A test may have put a stream of its own in a real client."""
        is_stock = str(getattr(pregel.stream_method(chat), "__module__", "")).startswith("langchain")
        return cls(provider, chat.require_finish_signal if is_stock else False)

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
            if ending_words(message) and (unfinished := stream.unfinished_calls()):
                message.response_metadata[_UNFINISHED] = unfinished  # before a cache is given the reply

    def on_stream_event(self, event: Any, *, run_id: UUID, **_: Any) -> None:
        self._streams.setdefault(run_id, _Stream())

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        stream, reply = self._streams.pop(run_id, None), getattr(response.generations[0][0], "message", None)
        if not isinstance(reply, AIMessage):
            return
        has_ended = ending_words(reply) or reply.response_metadata.get("done")
        if self._must_end and (stream or is_from_a_cache(reply)) and not has_ended:
            reply.response_metadata["finish_reason"] = BROKEN
        if stream and stream.usage and self._repeats_usage:
            reply.usage_metadata = stream.usage
        if unfinished := reply.response_metadata.pop(_UNFINISHED, None) or (
            stream and stream.unfinished_calls()
        ):
            names = {(call["name"], call["id"]) for call in unfinished}
            reply.tool_calls = [call for call in reply.tool_calls if (call["name"], call["id"]) not in names]
            reply.invalid_tool_calls = unfinished


def is_from_a_cache(reply: AIMessage) -> bool:
    """LangChain marks it so. The cache is given a reply before anyone has seen that its stream broke."""
    return "total_cost" in (reply.usage_metadata or ())


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text, strict=False), dict)
    except (ValueError, RecursionError):
        return False

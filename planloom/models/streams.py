"""Guarding against the ways in which streamed replies mislead."""

from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, UsageMetadata
from langchain_core.outputs import LLMResult

from planloom.plumbing import pregel


def guarded(chat: BaseChatModel) -> BaseChatModel:
    changes: dict[str, Any] = {}
    # On a custom base URL these clients would pass a broken stream off as a whole reply.
    if pregel.llm_type(chat) in ("openai-chat", "anthropic-chat") and chat.require_finish_signal is None:
        changes["require_finish_signal"] = True
    if pregel.llm_type(chat) == "openai-chat" and isinstance(callbacks := chat.callbacks or [], list):
        changes["callbacks"] = [CountUsageOnce(), *callbacks]
    return chat.model_copy(update=changes) if changes else chat


class CountUsageOnce(BaseCallbackHandler):
    """Some servers that speak OpenAI's API repeat the usage in every chunk, and LangChain adds them up."""

    run_inline = True

    def __init__(self) -> None:
        self._latest: dict[UUID, UsageMetadata] = {}

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        if chunk and (usage := getattr(chunk.message, "usage_metadata", None)) and usage["input_tokens"]:
            self._latest[run_id] = usage

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if usage := self._latest.pop(run_id, None):
            reply = getattr(response.generations[0][0], "message", None)
            if isinstance(reply, AIMessage):
                reply.usage_metadata = usage

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        self._latest.pop(run_id, None)

"""A model's words, passed on as they are written and taken back if their reply fails."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any
from uuid import UUID

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import RunnableConfig
from langchain_core.tracers.context import register_configure_hook
from langgraph.constants import TAG_NOSTREAM

from planloom.models import wrappers
from planloom.plumbing import pregel
from planloom.plumbing.data import clean
from planloom.runtime.scope import Scope
from planloom.runtime.task import Task

_FEED = ContextVar["TextFeed | None"]("planloom_text_feed", default=None)
register_configure_hook(_FEED, inheritable=False)


class TextFeed(BaseCallbackHandler):
    """For one call, through its retries and fallbacks."""

    run_inline = ignore_chain = ignore_agent = ignore_retriever = ignore_retry = True

    def __init__(self, scope: Scope) -> None:
        self._scope, self._is_heard = scope, True
        self.message_id: str | None = None  # once some of the text has been passed on

    def discard(self) -> None:
        if self.message_id:
            self._scope.emit({"event": "text_discarded", "message_id": self.message_id})
            self.message_id = None

    def on_chat_model_start(self, *_: Any, tags: list[str] | None = None, **__: Any) -> None:
        self.discard()
        self._is_heard = TAG_NOSTREAM not in (tags or ())

    def on_llm_new_token(self, token: Any, *, run_id: UUID, chunk: Any = None, **_: Any) -> None:
        message = getattr(chunk, "message", None)
        if self._is_heard and message and message.text:
            self.message_id = self.message_id or message.id or str(run_id)
            self._scope.say(str(self.message_id), clean(str(message.text)))


class WantsTokens(BaseCallbackHandler):
    """LangChain streams a reply for any handler that has these two methods."""

    run_inline = True

    def tap_output_iter(self, run_id: UUID, output: object) -> object:
        return output

    tap_output_aiter = tap_output_iter


_WANTS_TOKENS = ContextVar[WantsTokens | None]("planloom_wants_tokens", default=None)
register_configure_hook(_WANTS_TOKENS, inheritable=False)


@contextmanager
def wanting_tokens(is_wanted: bool) -> Iterator[None]:
    token = _WANTS_TOKENS.set(WantsTokens() if is_wanted else None)
    try:
        yield
    finally:
        _WANTS_TOKENS.reset(token)


@contextmanager
def feeding(scope: Scope, *, streams: bool) -> Iterator[TextFeed]:
    """With `streams`, the model is asked to, even though the run's caller reads no tokens."""
    token = _FEED.set(feed := TextFeed(scope))
    try:
        with wanting_tokens(streams), pregel.running_under(_as_the_top_agents(scope)):
            yield feed
    except BaseException:
        feed.discard()
        raise
    finally:
        _FEED.reset(token)


def can_stream(chat: object) -> bool:
    """Whether a stream would give the same reply."""
    return isinstance(core := wrappers.unwrap(chat).core, BaseChatModel) and pregel.has_a_true_stream(core)


def _as_the_top_agents(scope: Scope) -> RunnableConfig:
    """LangGraph's `messages` stream leaves out a subgraph's tokens, which it knows by this label."""
    config, label = pregel.running_config(), "langgraph_checkpoint_ns"
    if not scope.parent:
        return config
    *_, top = Task.current().lineage()
    return {**config, "metadata": {**config["metadata"], label: top.config["metadata"][label]}}

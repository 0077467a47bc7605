"""Handing a prompt to a LangChain chat model, by the cheapest way that gives the same reply."""

import functools
from collections.abc import Sequence
from typing import Any, cast

from langchain_core.callbacks import CallbackManager
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.config import get_config

from planloom.models.streams import CountUsageOnce
from planloom.plumbing import threads

_WRAPPERS = ("invoke", "generate_prompt", "generate", "ainvoke", "agenerate_prompt", "agenerate")


async def invoke(
    model: Runnable[Any, Any],
    messages: Sequence[BaseMessage],
    config: RunnableConfig | None,
    settings: dict[str, Any],
    *,
    is_plain: bool,
) -> AIMessage:
    """`is_plain` vouches that no message has an image or a file, whose forms `invoke` would convert."""
    # An async HTTP client belongs to one event loop, so sync callers keep to the sync client.
    kind: type = type(getattr(model, "bound", model))
    use_async = _has_async_client(kind) and not threads.CALLER_IS_SYNC.get()
    if (
        is_plain
        and isinstance(model, BaseChatModel)
        and _has_stock_wrappers(type(model))
        and not _is_watched(model)
    ):
        # The wrappers only serve callbacks, and walk the whole history three times to do it.
        generate = model._agenerate_with_cache if use_async else model._generate_with_cache
        return cast(
            AIMessage, (await threads.call(generate, list(messages), **settings)).generations[0].message
        )
    reply: AIMessage = await threads.call(
        model.ainvoke if use_async else model.invoke, list(messages), config, **settings
    )
    return reply


def _is_watched(model: BaseChatModel) -> bool:
    handlers = CallbackManager.configure(
        get_config().get("callbacks"), model.callbacks, model.verbose
    ).handlers
    return bool(getattr(model, "streaming", False)) or not all(
        isinstance(h, CountUsageOnce) for h in handlers
    )


@functools.cache
def _has_stock_wrappers(kind: type) -> bool:
    return all(getattr(kind, name) is getattr(BaseChatModel, name) for name in _WRAPPERS)


@functools.cache
def _has_async_client(kind: type) -> bool:
    return any(
        getattr(kind, name, None) is not getattr(BaseChatModel, name) for name in ("_agenerate", "_astream")
    )

"""One model call: its retries and fallbacks, the cheapest way to make it, and what it cost."""

import asyncio
import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, cast

from langchain_core.callbacks import CallbackManager
from langchain_core.exceptions import ContextOverflowError, ModelAuthenticationError, ModelNotFoundError
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, UsageMetadata
from langchain_core.messages.tool import tool_call
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig
from langgraph.config import get_config
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp

from planloom.errors import ConfigError, ModelCallError, PlanloomError
from planloom.models import providers
from planloom.models.model import Model, Specs
from planloom.models.prices import Pricer
from planloom.models.streams import CountUsageOnce
from planloom.plumbing import pregel, threads
from planloom.plumbing.data import plain, shorten
from planloom.plumbing.failures import LONGEST_WAIT, http_status, is_transient, wait_before_retry
from planloom.state.budget import Usage
from planloom.state.messages import message_tokens, text_tokens
from planloom.state.structured import json_values

_WRAPPERS = ("invoke", "generate_prompt", "generate", "ainvoke", "agenerate_prompt", "agenerate")
_STOCK = {name: getattr(BaseChatModel, name) for name in _WRAPPERS}
MOST_BINDINGS = 256
_OVERFLOW = re.compile(r"context[ _](length|window|size)|prompt is too long", re.IGNORECASE)


class PromptTooLongError(ModelCallError):
    """The prompt did not fit the model's window."""


@dataclass(frozen=True)
class Prompt:
    messages: Sequence[BaseMessage]
    tools: Specs = ()
    may_call: bool = True
    schema: dict[str, Any] | None = None
    is_plain: bool = False  # it holds no images or files, so LangChain need not convert it
    settings: Mapping[str, Any] = field(default_factory=dict)  # for the model, from middleware
    known_as: Callable[["Prompt"], object] | None = (
        None  # if set, the reply is journalled under what this gives
    )
    streamed: bool = True  # False for the runtime's own calls, which a chat window should not show


async def call_model(model: Model, prompt: Prompt, seconds: float) -> tuple[AIMessage, Usage]:
    """The first reply from the model or its fallbacks, and what it cost."""
    failures: list[tuple[Model, Exception]] = []
    for candidate in (model, *model.fallbacks):
        try:
            reply = await _with_retries(candidate, prompt, seconds)
        except (PlanloomError, GraphBubbleUp):
            raise
        except Exception as error:
            failures.append((candidate, error))
        else:
            reply = tidy(reply, read_text_calls=candidate.text_calls and bool(prompt.tools))
            return reply, usage_of(reply, prompt, candidate.cost)
    raise _explained(failures) from failures[0][1]


async def _with_retries(model: Model, prompt: Prompt, seconds: float) -> AIMessage:
    shape = providers.json_settings(model.chat, prompt.schema) if prompt.schema else {}
    # Hang up soon after the deadline, as a sync call that is merely abandoned goes on being billed.
    timeout = {"timeout": seconds + 1} if model.takes_timeout and math.isfinite(seconds) else {}
    failures = 0
    while True:
        try:
            return await _invoke(model, prompt, shape | timeout)
        except Exception as error:
            if shape and (http_status(error) == 400 or "FinishReason" in type(error).__name__):
                shape = {}  # not every server that speaks OpenAI's API takes a schema; the prompt has it too
                continue
            failures += 1
            wait = wait_before_retry(failures, error)
            if failures > model.retries or not is_transient(error) or wait > LONGEST_WAIT:
                raise
            await asyncio.sleep(wait)


async def _invoke(model: Model, prompt: Prompt, extra: dict[str, Any]) -> AIMessage:
    chat, own = _prepared(model, prompt.tools, may_call=prompt.may_call)
    messages, settings = list(prompt.messages), {**extra, **own, **prompt.settings}
    # An async HTTP client belongs to one event loop, so sync callers keep to the sync client.
    kind: type = type(getattr(chat, "bound", chat))
    use_async = _has_async_client(kind) and not threads.CALLER_IS_SYNC.get()
    if prompt.is_plain and isinstance(chat, BaseChatModel) and not _is_watched(chat):
        # The wrappers only serve callbacks, and walk the whole history three times to do it.
        result = await threads.call(pregel.bare_generate(chat, use_async), messages, **settings)
        return cast(AIMessage, result.generations[0].message)
    config: RunnableConfig | None = None if prompt.streamed else {"tags": [TAG_NOSTREAM]}
    reply: AIMessage = await threads.call(
        chat.ainvoke if use_async else chat.invoke, messages, config, **settings
    )
    return reply


def usage_of(reply: AIMessage, prompt: Prompt, price: Pricer | None) -> Usage:
    reported = reply.usage_metadata if reply.usage_metadata and reply.usage_metadata["total_tokens"] else None
    counts = reported or estimate_usage(prompt.messages, prompt.tools, reply)
    return Usage(
        input_tokens=counts["input_tokens"],
        output_tokens=counts["output_tokens"],
        usd=price(counts) if price else 0.0,
        estimated=reported is None,
    )


def _explained(failures: list[tuple[Model, Exception]]) -> PlanloomError:
    model, error = failures[0]
    told = "; ".join(f"{m.name}: {type(e).__name__}: {shorten(str(e), 500)}" for m, e in failures)
    if isinstance(error, ContextOverflowError) or (_OVERFLOW.search(str(error)) and not is_transient(error)):
        return PromptTooLongError(f"The prompt is too long ({told}). Shorten it, or set Model(window=).")
    if isinstance(error, ModelAuthenticationError) or "resolve authentication" in str(error):
        return providers.missing_key(model.provider, told)
    if isinstance(error, ModelNotFoundError):
        return ConfigError(f"The provider does not know this model ({told}). Check its name.")
    failed = ModelCallError(f"The model call failed ({told}). Once that is mended, resume the thread.")
    failed.is_outage = any(is_transient(cause) for _, cause in failures)
    return failed


def _is_watched(chat: BaseChatModel) -> bool:
    """Whether a callback, a cache, a mock or a subclass would notice if the wrappers were skipped."""
    if getattr(chat, "streaming", False) or chat.verbose or chat.cache or get_llm_cache():
        return True
    if any(getattr(getattr(chat, name), "__func__", None) is not stock for name, stock in _STOCK.items()):
        return True
    own = chat.callbacks or []
    return not (isinstance(own, list) and all(isinstance(handler, CountUsageOnce) for handler in own))


def has_listeners() -> bool:
    """Whether the run has callbacks, a tracer or a context manager that would hear of a model call."""
    return bool(CallbackManager.configure(get_config().get("callbacks")).handlers)


@functools.cache
def _has_async_client(kind: type) -> bool:
    return any(
        getattr(kind, name, None) is not getattr(BaseChatModel, name) for name in ("_agenerate", "_astream")
    )


def tidy(reply: AIMessage, *, read_text_calls: bool) -> AIMessage:
    """A copy of the reply that can be stored."""
    calls = plain(reply.tool_calls)
    if read_text_calls and not calls:
        calls = [tool_call(name=name, args=plain(args), id=None) for name, args in _text_calls(reply.text)]
    # OpenAI's client keeps raw copies, which it would send back in place of calls that we drop.
    extras = {k: v for k, v in reply.additional_kwargs.items() if k not in ("tool_calls", "parsed")}
    return reply.model_copy(
        update={
            "content": plain(reply.content),
            "tool_calls": calls,
            "invalid_tool_calls": plain(reply.invalid_tool_calls),
            "additional_kwargs": plain(extras),
        }
    )


def _text_calls(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for value in json_values(text):
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict) and isinstance(item.get("name"), str):
                args = next((item[key] for key in ("arguments", "args", "parameters") if key in item), None)
                args = next(json_values(args), None) if isinstance(args, str) else args
                if isinstance(args, dict):
                    yield item["name"], args


def estimate_usage(prompt: Iterable[BaseMessage], tools: object, reply: AIMessage) -> UsageMetadata:
    sent = sum(map(message_tokens, prompt)) + text_tokens(str(tools))
    received = message_tokens(reply)
    return {"input_tokens": sent, "output_tokens": received, "total_tokens": sent + received}


def _prepared(model: Model, tools: Specs, *, may_call: bool) -> tuple[Runnable[Any, Any], dict[str, Any]]:
    """The runnable to call with these tools, and the settings to call it with."""
    if not tools or not (may_call or providers.is_anthropic(model.chat)):
        return model.chat, model.settings
    key = (id(tools), may_call)
    if not (known := model.bindings.get(key)):
        # Anthropic gets the tools even when it may not call them, which keeps its cached prefix.
        choice: dict[str, Any] = {} if may_call else {"tool_choice": {"type": "none"}}
        try:
            bound = model.chat.bind_tools(tools, **choice)
        except NotImplementedError:
            raise ConfigError(f"{model.name} cannot call tools. Use a model that has bind_tools.") from None
        settings = providers.cache_settings(model.chat) | model.settings
        if isinstance(bound, RunnableBinding) and not (bound.config or bound.config_factories):
            settings = dict(bound.kwargs) | settings
            bound = bound.bound  # one wrapper fewer at each call
        if len(model.bindings) >= MOST_BINDINGS:  # tool search makes ever new sets of tools
            model.bindings = {}
        # Holding `tools` keeps its id from being reused.
        model.bindings[key] = known = tools, bound, settings
    return known[1:]

"""One model call: its retries and fallbacks, the cheapest way to make it, and whether its reply is whole."""

import asyncio
import functools
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, cast

from langchain_core.callbacks import CallbackManager
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.globals import get_llm_cache
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, UsageMetadata
from langchain_core.messages.tool import tool_call
from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.config import get_config
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp

from planloom.errors import ConfigError, ModelCallError, PlanloomError
from planloom.models import providers
from planloom.models.history import accepted_by, without_tools_media
from planloom.models.model import RETRIES, Binding, Model, Specs
from planloom.models.providers.base import Provider, Settings, status_of
from planloom.models.streams import StreamCheck
from planloom.plumbing import pregel, threads
from planloom.plumbing.data import plain, shorten
from planloom.plumbing.failures import LONGEST_WAIT, wait_before_retry
from planloom.state.messages import BROKEN, EndingKind, ending_words, has_media, message_tokens, text_tokens
from planloom.state.structured import json_values

_WRAPPERS = ("invoke", "generate_prompt", "generate", "ainvoke", "agenerate_prompt", "agenerate")
_STOCK = {name: getattr(BaseChatModel, name) for name in _WRAPPERS}
_TOLD: dict[EndingKind, str] = {
    "cut_off": "was cut off by the token limit",
    "refused": "was a refusal, or was filtered",
    "paused": "was paused before its end",
    "malformed": "was malformed",
    "failed": "broke off",
    "unknown": "ended in a way that is not known to be whole",
}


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


@dataclass(frozen=True)
class Ending:
    """Why a reply may not be acted on."""

    kind: EndingKind
    word: str  # the provider's

    def __str__(self) -> str:
        return f"{self.told} ({self.word})"

    @property
    def told(self) -> str:
        return _TOLD[self.kind]

    @property
    def is_final(self) -> bool:
        """Whether asking again would be paying for the same."""
        return self.kind in ("refused", "unknown")


def bad_ending(reply: AIMessage) -> Ending | None:
    """None if the reply is whole, or comes from a model that reports no ending."""
    if not (metadata := reply.response_metadata):
        return None
    blocked = _word_in(metadata.get("prompt_feedback"), "block_reason")  # Gemini then gives no ending
    if blocked and not blocked.endswith("UNSPECIFIED"):
        return Ending("refused", blocked)
    detail = _word_in(metadata.get("incomplete_details"), "reason")
    langchains = _kind_of(_word_in(metadata, "normalized_finish_reason"))
    words = [detail] if detail else ending_words(reply)
    endings = [Ending(_kind_of(word) or langchains or "unknown", word) for word in words]
    # A refusal, or a gateway's cut-off, may come with a plain "stop".
    besides = [_word_in(metadata, key) for key in ("native_finish_reason", "normalized_finish_reason")]
    besides += ["incomplete"] * (metadata.get("status") == "incomplete")
    endings += [Ending(kind, word) for word in besides if (kind := _kind_of(word))]
    return next((ending for ending in endings if ending.kind != "whole"), None)


def _word_in(details: object, key: str) -> str:
    word = details.get(key) if isinstance(details, dict) else None
    return str(getattr(word, "value", word) or "")


def _kind_of(word: str) -> EndingKind | None:
    """LangChain joins the words of a stream that gives its ending twice."""
    word = providers.spelling(word)
    return providers.ENDINGS.get(word) or providers.ENDINGS.get(re.sub(r"^(.+?)\1+$", r"\1", word))


def require_unbroken(reply: AIMessage) -> None:
    """Raise an error that is worth a retry, if the provider failed in the middle of this reply."""
    if (ending := bad_ending(reply)) and ending.kind == "failed":
        raise IncompleteStreamError(f"The reply {ending}.", raw_message=reply)


async def call_model(model: Model, prompt: Prompt, seconds: float) -> tuple[AIMessage, Model]:
    """The first reply from the model or its fallbacks, and which of them gave it."""
    failures: list[tuple[Model, Exception]] = []
    for candidate in (model, *model.fallbacks):
        candidate = candidate.configured(get_config()) if candidate.is_configurable else candidate
        try:
            reply = await _with_retries(candidate, prompt, seconds)
        except (PlanloomError, GraphBubbleUp):
            raise
        except Exception as error:
            failures.append((candidate, error))
        else:
            return tidy(reply, read_text_calls=candidate.text_calls and bool(prompt.tools)), candidate
    raise _explained(failures) from failures[0][1]


async def _with_retries(model: Model, prompt: Prompt, seconds: float) -> AIMessage:
    rules, failures, has_learnt = model.rules, 0, False
    while True:
        key = id(prompt.tools), prompt.may_call
        binding = model.bindings.get(key) or model.bind(prompt.tools, may_call=prompt.may_call)
        held = rules.reply_format(prompt.schema, has_tools=binding.has_tools) if prompt.schema else {}
        try:
            require_unbroken(reply := await _invoke(model, binding, prompt, held, seconds))
        except Exception as error:
            if reported := rules.reply_in(error):
                return reported
            kind = rules.failure_kind(error)
            if not has_learnt and (has_learnt := rules.learns_from(error)):
                model.bindings = {}
            elif kind == "lasting" and (plainer := _plainer(prompt, error, is_held=bool(held))):
                prompt = plainer
            else:
                failures += 1
                if kind != "passing" or (wait := _wait_to_retry(model, error, failures)) is None:
                    raise
                if BROKEN in str(error) and has_cache(model.chat):
                    model = model.uncached()  # or it would be given the same broken reply
                await asyncio.sleep(wait)
        else:
            return reply


def _wait_to_retry(model: Model, error: Exception, failures: int) -> float | None:
    """A reply is found to be broken only after it has left any `with_retry()`."""
    is_ours = isinstance(error, IncompleteStreamError) and "retries" not in model.options_given
    wait, most = wait_before_retry(failures, error), RETRIES if is_ours else model.retries
    return None if failures > most or wait > LONGEST_WAIT or model.rules.has_retried(error) else wait


def _plainer(prompt: Prompt, error: Exception, *, is_held: bool) -> Prompt | None:
    """A refused request without what may be the cause, and can be done without."""
    if not (status_of(error) or isinstance(error, TypeError)):
        return None
    if is_held:  # not every server or subclass takes every schema, and the text gives it too
        return replace(prompt, schema=None)
    if any(message.type == "tool" and has_media(message.content) for message in prompt.messages):
        return replace(prompt, messages=without_tools_media(prompt.messages))  # or no later turn would pass
    return None


async def _invoke(
    model: Model, binding: Binding, prompt: Prompt, held: Settings, seconds: float
) -> AIMessage:
    rules, chat, messages = model.rules, binding.chat, list(prompt.messages)
    settings = _merged(held, binding.settings, prompt.settings)
    if type(rules) is not Provider:
        messages = accepted_by(rules, messages)
        # Hang up soon after the deadline, as a sync call that is merely abandoned goes on being billed.
        # A cache's key has every setting in it, and this one is never the same twice.
        timeout = {} if math.isinf(seconds) or has_cache(model.chat) else rules.timeout(seconds + 1)
        settings = _merged(timeout, settings, rules.for_history(messages))
    # An async HTTP client belongs to one event loop, so sync callers keep to the sync client.
    use_async = _has_async_client(type(model.chat)) and not threads.CALLER_IS_SYNC.get()
    may_stream = rules.always_streams or settings.get("stream")
    if prompt.is_plain and isinstance(chat, BaseChatModel) and not (may_stream or _is_watched(chat)):
        # The wrappers only serve callbacks, and walk the whole history three times to do it.
        result = await threads.call(pregel.bare_generate(chat, use_async), messages, **settings)
        return cast(AIMessage, result.generations[0].message)
    config: RunnableConfig = {} if prompt.streamed else {"tags": [TAG_NOSTREAM]}
    if not isinstance(chat, BaseChatModel):  # its own callbacks would take the place of the run's
        config = merge_configs(get_config(), config)
    with StreamCheck.of(type(rules), model.chat).listening():
        invoke = chat.ainvoke if use_async else chat.invoke
        return cast(AIMessage, await threads.call(invoke, messages, config or None, **settings))


def _merged(*parts: Mapping[str, Any]) -> Settings:
    """The last has the say. Each may add fields to OpenAI's `extra_body`."""
    body = {name: value for part in parts for name, value in (part.get("extra_body") or {}).items()}
    return {name: value for part in parts for name, value in part.items()} | (
        {"extra_body": body} if body else {}
    )


def _explained(failures: list[tuple[Model, Exception]]) -> PlanloomError:
    told = "; ".join(f"{m.name}: {type(e).__name__}: {shorten(str(e), 500)}" for m, e in failures)
    kinds = [model.rules.failure_kind(error) for model, error in failures]
    match kinds[0]:
        case "too_long":
            return PromptTooLongError(f"The prompt is too long ({told}). Shorten it, or set Model(window=).")
        case "bad_key":
            return providers.missing_key(failures[0][0].provider, told)
        case "no_such_model":
            return ConfigError(f"The provider does not know this model ({told}). Check its name.")
        case "no_credit":
            failed = ModelCallError(
                f"The account has no credit left ({told}). Add some, and resume the thread."
            )
        case _:
            failed = ModelCallError(
                f"The model call failed ({told}). Once that is mended, resume the thread."
            )
    failed.is_outage = "passing" in kinds
    return failed


def _is_watched(chat: BaseChatModel) -> bool:
    """Whether a callback, a cache, a mock or a subclass would notice if the wrappers were skipped."""
    if getattr(chat, "streaming", False) or chat.callbacks or chat.verbose or has_cache(chat):
        return True
    return any(getattr(getattr(chat, name), "__func__", None) is not stock for name, stock in _STOCK.items())


def has_cache(chat: BaseChatModel) -> bool:
    return bool(chat.cache or get_llm_cache())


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
                args = next(iter(json_values(args)), None) if isinstance(args, str) else args
                if isinstance(args, dict):
                    yield item["name"], args


def estimate_usage(prompt: Iterable[BaseMessage], tools: object, reply: AIMessage) -> UsageMetadata:
    sent = sum(map(message_tokens, prompt)) + text_tokens(str(tools))
    received = message_tokens(reply)
    return {"input_tokens": sent, "output_tokens": received, "total_tokens": sent + received}

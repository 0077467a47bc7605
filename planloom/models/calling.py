"""One model call, with its retries and fallbacks."""

import asyncio
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.exceptions import ContextOverflowError, ModelAuthenticationError, ModelNotFoundError
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.runnables import RunnableConfig
from langgraph.constants import TAG_NOSTREAM
from langgraph.errors import GraphBubbleUp

from planloom.errors import ConfigError, ModelCallError, PlanloomError
from planloom.models import providers
from planloom.models.invoking import invoke
from planloom.models.model import Model, Specs
from planloom.models.replies import tidy
from planloom.models.tokens import estimate_usage
from planloom.plumbing.data import shorten
from planloom.plumbing.failures import LONGEST_WAIT, http_status, is_transient, wait_before_retry
from planloom.state.budget import Usage

_OVERFLOW = re.compile(r"context[ _](length|window|size)|prompt is too long", re.IGNORECASE)


class PromptTooLongError(ModelCallError):
    """The prompt did not fit the model's window."""


@dataclass(frozen=True)
class Prompt:
    messages: Sequence[BaseMessage]
    tools: Specs = ()
    may_call: bool = True
    schema: dict[str, Any] | None = None
    is_plain: bool = False  # known to hold no images or files
    streamed: bool = True  # False for the harness's own calls, which a chat window should not show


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
            return reply, _usage(candidate, prompt, reply)
    raise _explained(failures) from failures[0][1]


async def _with_retries(model: Model, prompt: Prompt, seconds: float) -> AIMessage:
    shape = providers.json_settings(model.chat, prompt.schema) if prompt.schema else {}
    failures = 0
    while True:
        try:
            return await _invoke(model, prompt, shape | providers.timeout_settings(model.chat, seconds))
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
    runnable, settings = model.prepared(prompt.tools, may_call=prompt.may_call)
    config: RunnableConfig | None = None if prompt.streamed else {"tags": [TAG_NOSTREAM]}
    return await invoke(runnable, prompt.messages, config, extra | settings, is_plain=prompt.is_plain)


def _usage(model: Model, prompt: Prompt, reply: AIMessage) -> Usage:
    reported = reply.usage_metadata if reply.usage_metadata and reply.usage_metadata["total_tokens"] else None
    counts = reported or estimate_usage(prompt.messages, prompt.tools, reply)
    return Usage(
        input_tokens=counts["input_tokens"],
        output_tokens=counts["output_tokens"],
        usd=model.cost(counts) if model.cost else 0.0,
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

"""What differs from one provider to the next."""

import os
from typing import Any

from langchain_core.language_models import BaseChatModel

from planloom.errors import ConfigError
from planloom.plumbing import pregel
from planloom.plumbing.data import choices
from planloom.plumbing.extras import how_to_install

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_THINKING_TOKENS = {"low": 1_024, "medium": 4_096, "high": 16_384}


def load(spec: str) -> BaseChatModel:
    """Build the model that a "provider:model" string names."""
    from langchain.chat_models import init_chat_model

    provider, _, name = spec.partition(":")
    if not (provider and name):
        raise ConfigError(
            f"The model {spec!r} must be written 'provider:model', as in 'anthropic:claude-sonnet-4-6'."
        )
    # On a custom base URL, OpenAI's client streams no usage unless asked to.
    settings: dict[str, Any] = {"stream_usage": True} if provider == "openai" else {}
    try:
        chat: BaseChatModel = init_chat_model(name, model_provider=provider, **settings)
    except ImportError as error:
        fix = f"Run: {how_to_install(provider)}." if provider in ("anthropic", "openai") else error
        raise ConfigError(f"The model {spec!r} needs a package that is not installed. {fix}") from error
    except Exception as error:
        if "key" in str(error).lower():
            raise missing_key(provider, error) from error
        raise ConfigError(f"Cannot load the model {spec!r}. {error}") from error
    if provider == "anthropic" and not any(name.startswith("ANTHROPIC_") for name in os.environ):
        # This client complains only at its first call; it may still find a profile on disk.
        client = pregel.anthropic_client(chat)
        if not any(getattr(client, source, None) for source in ("api_key", "auth_token", "credentials")):
            raise missing_key(provider, "none was found")
    return chat


def missing_key(provider: str, cause: object) -> ConfigError:
    variable = f"{provider.upper().removesuffix('_GENAI')}_API_KEY"
    return ConfigError(
        f"The {provider} model has no valid key ({cause}). Set {variable}, or pass a chat model "
        "that was built with its key."
    )


def identify(chat: BaseChatModel) -> tuple[str, str]:
    """The provider and the model's name."""
    labels = pregel.model_labels(chat)
    return labels.get("ls_provider", ""), labels.get("ls_model_name") or type(chat).__name__


def is_anthropic(chat: BaseChatModel) -> bool:
    return pregel.llm_type(chat).startswith("anthropic")


def without_own_retries(chat: BaseChatModel) -> BaseChatModel | None:
    """A copy whose client does not retry, or None if this client retries and we cannot stop it."""
    if hasattr(root := getattr(chat, "root_async_client", None), "with_options"):
        clients: dict[str, Any] = {"max_retries": 0}
        for name, source in (("client", getattr(chat, "root_client", None)), ("async_client", root)):
            if source is not None:
                clients[f"root_{name}"] = quiet = source.with_options(max_retries=0)
                clients[name] = quiet.chat.completions
        return chat.model_copy(update=clients)
    if not getattr(chat, "max_retries", None):
        return chat
    if is_anthropic(chat) and not getattr(chat, "client", None):
        return pregel.with_new_clients(chat, max_retries=0)
    return None


def effort_settings(chat: BaseChatModel, effort: str) -> dict[str, Any]:
    """The provider's own way to ask for this much reasoning."""
    profile = chat.profile or {}
    name = identify(chat)[1]
    if profile.get("reasoning_output") is False:
        raise ConfigError(f"{name} is not a reasoning model, so it takes no effort. Leave effort= out.")
    levels = profile.get("reasoning_effort_levels")
    by_tokens = is_anthropic(chat) and bool(profile) and "max" not in (levels or ())
    if effort not in (valid := levels or (_THINKING_TOKENS if by_tokens else EFFORTS)):
        raise ConfigError(f"{name} has no effort {effort!r}. {choices(effort, valid)}")
    if isinstance(reasoning := getattr(chat, "reasoning", None), dict):
        return {"reasoning": reasoning | {"effort": effort}}  # OpenAI's Responses API
    if not is_anthropic(chat):
        return {"reasoning_effort": effort}
    settings: dict[str, Any] = {"reasoning_effort": effort} if levels or not by_tokens else {}
    # Effort alone does not switch thinking on, except where the client does that itself ("xhigh" models).
    if not getattr(chat, "thinking", None) and "xhigh" not in (levels or ()):
        settings["thinking"] = (
            {"type": "enabled", "budget_tokens": _THINKING_TOKENS[effort]}
            if by_tokens
            else {"type": "adaptive"}
        )
    return settings


def cache_settings(chat: BaseChatModel) -> dict[str, Any]:
    """Anthropic caches a prompt's prefix only on request; the others do it unasked."""
    return {"cache_control": {"type": "ephemeral"}} if is_anthropic(chat) else {}


def json_settings(chat: BaseChatModel, schema: dict[str, Any]) -> dict[str, Any]:
    """Hold the reply to a schema, where the provider can do that without forcing a tool."""
    if pregel.llm_type(chat) != "openai-chat" or (chat.profile or {}).get("structured_output") is False:
        return {}
    described = {"name": "reply", "schema": schema, "strict": False}
    return {"response_format": {"type": "json_schema", "json_schema": described}}


def takes_timeout(chat: BaseChatModel) -> bool:
    """Whether a call takes `timeout=`, and the user has set none."""
    own_limit = getattr(chat, "request_timeout", None) or getattr(chat, "default_request_timeout", None)
    return pregel.llm_type(chat) in ("openai-chat", "anthropic-chat") and not own_limit

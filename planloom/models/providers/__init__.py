"""The table of providers. docs/models.md shows what each supports."""

import os
import re
import sys
from typing import Any

from langchain_core.language_models import BaseChatModel

from planloom.errors import ConfigError
from planloom.models.providers.anthropic import Anthropic
from planloom.models.providers.base import Provider, Settings
from planloom.models.providers.bedrock import Bedrock
from planloom.models.providers.deepseek import DeepSeek
from planloom.models.providers.gemini import Gemini
from planloom.models.providers.groq import Groq
from planloom.models.providers.mistral import Mistral
from planloom.models.providers.ollama import Ollama
from planloom.models.providers.openai import Azure, OpenAI
from planloom.models.providers.openrouter import OpenRouter
from planloom.plumbing import pregel
from planloom.plumbing.extras import how_to_install
from planloom.state.messages import EndingKind

# A client that extends another comes before it.
PROVIDERS = (Azure, DeepSeek, OpenAI, Anthropic, Gemini, Bedrock, Ollama, Mistral, Groq, OpenRouter)


def spelling(word: str) -> str:
    """The same for "end_turn", "endTurn" and "FinishReason.END_TURN"."""
    return re.sub(r"^\w+\.|[\W_]", "", word.lower())


# All in one, since gateways pass on the words of whichever provider is behind them.
ENDINGS: dict[str, EndingKind] = {
    spelling(word): kind
    for provider in (Provider, *PROVIDERS)
    for kind, words in provider.endings.items()
    for word in words.split()
}


def provider_of(chat: BaseChatModel, settings: Settings) -> Provider:
    def is_client(provider: type[Provider]) -> bool:
        package, _, name = provider.client.rpartition(".")
        return isinstance(chat, getattr(sys.modules.get(package), name, ()))

    return next(filter(is_client, PROVIDERS), Provider)(chat, settings)


def labelled(label: str) -> type[Provider]:
    """For a call that we only hear of."""
    return next((provider for provider in PROVIDERS if provider.label == label), Provider)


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


def missing_key(label: str, cause: object) -> ConfigError:
    variable = labelled(label).key_variable or f"{label.upper()}_API_KEY"
    return ConfigError(
        f"The {label} model has no valid key ({cause}). Set {variable}, or pass a chat model "
        "that was built with its key."
    )

"""A chat model with the settings for calling it."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableBinding, RunnableWithFallbacks

from planloom.errors import ConfigError
from planloom.models import providers, streams
from planloom.models.prices import Price, pricer

Specs: TypeAlias = Sequence[dict[str, Any]]


class Model:
    """A chat model with its settings. Use it wherever a model or a "provider:model" string is taken.

    Args:
        fallbacks: Models to try in order once this one has failed.
        effort: How hard it reasons, in the provider's own words, such as "low" or "high".
        retries: Further attempts after a retryable error. The provider client's own are switched off.
        price: Dollars per million tokens, for a model that genai-prices does not know.
        window: The context size in tokens, where the model's profile lacks it or you want less.
        text_calls: Read tool calls that the model writes as text, as small models do.
    """

    def __init__(
        self,
        model: "ModelLike",
        *,
        fallbacks: Sequence["ModelLike"] = (),
        effort: str | None = None,
        retries: int | None = None,
        price: Price | None = None,
        window: int | None = None,
        text_calls: bool | None = None,
    ) -> None:
        given: dict[str, Any] = {"fallbacks": fallbacks or None, "effort": effort, "retries": retries}
        given |= {"price": price, "window": window, "text_calls": text_calls}
        options = {name: value for name, value in given.items() if value is not None}
        if isinstance(model, Model):
            options = model.options_given | options
            model = model.chat_as_given
        if isinstance(model, RunnableWithFallbacks):
            options = {"fallbacks": model.fallbacks} | options
            model = model.runnable
        _check(options)
        self.chat_as_given: Runnable[Any, Any] = providers.load(model) if isinstance(model, str) else model
        self.options_given: dict[str, Any] = options
        chat, self.settings = _unwrap(self.chat_as_given)
        quiet = providers.without_own_retries(chat)
        self.chat = streams.guarded(quiet or chat)
        self.retries: int = options.get("retries", 2) if quiet else 0
        self.provider, self.name = providers.identify(chat)
        self.fallbacks = [as_model(fallback) for fallback in options.get("fallbacks", ())]
        self.window: int | None = options.get("window") or (chat.profile or {}).get("max_input_tokens")
        self.takes_timeout = providers.takes_timeout(chat)
        self.text_calls: bool = options.get("text_calls", False)
        listed_name = None if self.name == type(chat).__name__ else self.name
        self.cost = pricer(self.provider, listed_name, options.get("price"))
        if "effort" in options:
            self.settings |= providers.effort_settings(chat, options["effort"])
        self.bindings: dict[tuple[int, bool], tuple[Specs, Runnable[Any, Any], dict[str, Any]]] = {}

    def __repr__(self) -> str:
        return f"Model({self.provider}:{self.name})"


ModelLike: TypeAlias = Model | Runnable[Any, Any] | str


def as_model(model: ModelLike) -> Model:
    return model if isinstance(model, Model) else Model(model)


def is_model(candidate: object) -> bool:
    return isinstance(candidate, Model | BaseChatModel | RunnableBinding | RunnableWithFallbacks | str)


def _unwrap(model: object) -> tuple[BaseChatModel, dict[str, Any]]:
    if isinstance(model, BaseChatModel):
        return model, {}
    if isinstance(model, RunnableBinding) and "tools" not in model.kwargs:
        chat, settings = _unwrap(model.bound)
        return chat, settings | dict(model.kwargs)
    raise ConfigError(
        "A model is a LangChain chat model with no tools bound, or a string such as "
        f"'anthropic:claude-sonnet-4-6'; got a {type(model).__name__}."
    )


def _check(options: dict[str, Any]) -> None:
    for name, least in (("retries", 0), ("window", 1000)):
        if not (isinstance(value := options.get(name, least), int) and value >= least):
            raise ConfigError(f"{name}={value!r} must be a whole number, {least} or more.")
    if not isinstance(options.get("fallbacks", ()), list | tuple):
        raise ConfigError("fallbacks must be a list of models, as in fallbacks=['openai:gpt-5'].")

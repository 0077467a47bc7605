"""A chat model with the settings for calling it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, cast

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig

from planloom.errors import ConfigError
from planloom.models import providers, wrappers
from planloom.models.prices import Price, Tariff, check_price
from planloom.models.providers.base import Provider, Settings
from planloom.models.wrappers import Chat

Specs: TypeAlias = Sequence[dict[str, Any]]

RETRIES = 2
MOST_BINDINGS = 256
_DESCRIBES_A_FUNCTION = ("function", "parameters", "input_schema", "function_declarations", "toolSpec")


@dataclass(frozen=True)
class Binding:
    """How to call a model with one set of tools."""

    tools: Specs  # holding them keeps their id from being reused
    chat: Chat
    settings: Settings
    has_tools: bool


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
            options, model = model.options_given | options, model.chat_as_given
        first, *others = wrappers.alternatives(providers.load(model) if isinstance(model, str) else model)
        self.chat_as_given: Chat = first
        self.options_given: dict[str, Any] = {"fallbacks": others} | options if others else options
        self._unwrapped = unwrapped = wrappers.unwrap(self.chat_as_given)
        _check(unwrapped, self.options_given)
        self.fallbacks = [as_model(fallback) for fallback in self.options_given.get("fallbacks", ())]
        self.retries: int = options.get("retries", 0 if unwrapped.has_retries else RETRIES)
        self.window: int | None = options.get("window")
        self.text_calls: bool = options.get("text_calls", False)
        self.bindings: dict[tuple[int, bool], Binding] = {}
        self.chat, self.settings = cast(BaseChatModel, unwrapped.core), unwrapped.settings
        self.is_configurable = unwrapped.is_configurable
        if self.is_configurable:  # it is never called: `configured` gives the model that is
            self.provider, self.name = "", "a configurable model"
            self.tariff = Tariff(Provider, "", None, options.get("price"))
            return
        self.rules = rules = providers.provider_of(self.chat, self.settings)
        self.name = rules.name or type(self.chat).__name__
        self.chat, self.provider = rules.chat, rules.traced_as
        self.window = self.window or rules.profile.get("max_input_tokens")
        self.tariff = Tariff.of(rules, options.get("price"))
        if "effort" in options:
            self.settings |= rules.effort(options["effort"])

    def __repr__(self) -> str:
        return f"Model({self.provider}:{self.name})"

    @property
    def can_be_priced(self) -> bool:
        """Now, or once a reply says which model it is."""
        return self.is_configurable or self.tariff.provider.is_priced_by_reply or self.tariff.is_known

    def configured(self, config: RunnableConfig) -> "Model":
        return Model(wrappers.configured(self.chat_as_given, config), **self.options_given)

    def uncached(self) -> "Model":
        return Model(wrappers.uncached(self.chat_as_given), **self.options_given)

    def with_effort(self, effort: str | None) -> "Model":
        return Model(self, effort=effort)

    def with_provider_tools(self, tools: Sequence[dict[str, Any]]) -> "Model":
        """Those that the provider runs itself, such as its web search."""
        every = [*self.settings.get("tools", ()), *tools]
        return Model(RunnableBinding(bound=self.chat_as_given, kwargs={"tools": every}), **self.options_given)

    def bind(self, tools: Specs, *, may_call: bool) -> Binding:
        settings = (self.rules.for_tools() if tools else {}) | self.settings
        choice = {} if may_call else self.rules.no_calls()
        shown = [*tools, *settings.pop("tools", ())]
        bound: Chat = self.rules.chat
        if has_tools := bool(shown) and choice is not None:
            try:
                bound = self.rules.chat.bind_tools(shown, **choice or {})
            except NotImplementedError:
                raise ConfigError(
                    f"{self.name} cannot call tools. Use a model that has bind_tools."
                ) from None
        if isinstance(bound, RunnableBinding) and not (bound.config or bound.config_factories):
            settings, bound = dict(bound.kwargs) | settings, bound.bound  # one wrapper fewer at each call
        if len(self.bindings) >= MOST_BINDINGS:  # tool search makes ever new sets of tools
            self.bindings = {}
        binding = Binding(tools, self._unwrapped.around(bound), settings, has_tools)
        self.bindings[id(tools), may_call] = binding
        return binding


ModelLike: TypeAlias = Model | Runnable[Any, Any] | str


def as_model(model: ModelLike) -> Model:
    return model if isinstance(model, Model) else Model(model)


def is_model(candidate: object) -> bool:
    if isinstance(candidate, Runnable):
        return wrappers.unwrap(wrappers.alternatives(candidate)[0]).is_model
    return isinstance(candidate, Model | str)


def _check(model: wrappers.Unwrapped, options: dict[str, Any]) -> None:
    if not model.is_model:
        raise ConfigError(
            "A model is a LangChain chat model, or a string such as 'anthropic:claude-sonnet-4-6'; "
            f"got a {type(model.core).__name__}."
        )
    if not all(map(_is_providers_own, model.settings.get("tools") or ())):
        raise ConfigError(
            "A model must come with no tools bound, and a dict can only be a provider's own tool, such as "
            "its web search. Give your functions themselves to the agent, in tools=."
        )
    for name, least in (("retries", 0), ("window", 1000)):
        if not (isinstance(value := options.get(name, least), int) and value >= least):
            raise ConfigError(f"{name}={value!r} must be a whole number, {least} or more.")
    if not isinstance(options.get("fallbacks", ()), list | tuple):
        raise ConfigError("fallbacks must be a list of models, as in fallbacks=['openai:gpt-5'].")
    if "price" in options:
        check_price(options["price"])


def _is_providers_own(tool: object) -> bool:
    return isinstance(tool, str) or (isinstance(tool, dict) and not any(map(tool.get, _DESCRIBES_A_FUNCTION)))

"""What LangChain's `bind`, `with_config`, `with_retry`, `with_fallbacks` and configurable fields wrap."""

from dataclasses import dataclass, field
from typing import Any, TypeAlias

from langchain_core.language_models import BaseChatModel
from langchain_core.runnables import Runnable, RunnableBinding, RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.configurable import DynamicRunnable
from langchain_core.runnables.retry import RunnableRetry

from planloom.models.providers.base import Settings
from planloom.plumbing import pregel

Chat: TypeAlias = Runnable[Any, Any]


@dataclass
class Unwrapped:
    core: object
    settings: Settings = field(default_factory=dict)
    layers: list[RunnableBindingBase[Any, Any]] = field(default_factory=list)  # that do more; inner first

    @property
    def is_configurable(self) -> bool:
        return isinstance(self.core, DynamicRunnable) or bool(pregel.model_chooser(self.core))

    @property
    def is_model(self) -> bool:
        return isinstance(self.core, BaseChatModel) or self.is_configurable

    @property
    def has_retries(self) -> bool:
        return any(isinstance(layer, RunnableRetry) for layer in self.layers)

    def around(self, inner: Chat) -> Chat:
        """The same layers, but for their settings, round another runnable."""
        for layer in self.layers:
            inner = layer.model_copy(update={"bound": inner, "kwargs": {}})
        return inner


def unwrap(model: object) -> Unwrapped:
    if not isinstance(model, RunnableBindingBase):
        return Unwrapped(model)
    inner = unwrap(model.bound)
    does_more = model.config or model.config_factories or isinstance(model, RunnableRetry)
    layers = [*inner.layers, model] if does_more else inner.layers
    return Unwrapped(inner.core, inner.settings | dict(model.kwargs), layers)


def alternatives(model: Chat) -> list[Chat]:
    """The model, and then its fallbacks, each inside whatever wraps them all."""
    if isinstance(model, RunnableWithFallbacks):
        return [each for option in model.runnables for each in alternatives(option)]
    if isinstance(model, RunnableBindingBase) and len(inner := alternatives(model.bound)) > 1:
        return [model.model_copy(update={"bound": each}) for each in inner]
    return [model]


def configured(model: Chat, config: RunnableConfig) -> Chat:
    """With each configurable model inside it replaced by the one that this config chooses."""
    if isinstance(model, RunnableBindingBase):
        chosen = {**model.config.get("configurable", {}), **config.get("configurable", {})}
        return model.model_copy(update={"bound": configured(model.bound, {"configurable": chosen})})
    if isinstance(model, DynamicRunnable):
        inner = configured(model.prepare(config)[0], config)
        return RunnableBinding(bound=inner, config=model.config) if model.config else inner
    return choose(config) if (choose := pregel.model_chooser(model)) else model


def uncached(model: Chat) -> Chat:
    if isinstance(model, RunnableBindingBase):
        return model.model_copy(update={"bound": uncached(model.bound)})
    return model.model_copy(update={"cache": False}) if isinstance(model, BaseChatModel) else model

"""A model that each run chooses for itself."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, cast

from cachetools import LRUCache
from langchain_core.language_models import BaseChatModel

from planloom.errors import ConfigError
from planloom.models.model import Model, ModelLike, as_model
from planloom.plumbing.arguments import function_of_the_run

MODELS_KEPT = 64


class Unchosen(BaseChatModel):
    @property
    def _llm_type(self) -> str:
        return "chosen for each run"

    def _generate(self, *args: object, **kwargs: object) -> NoReturn:
        raise ConfigError("This run has yet to choose its model, so a hook that chooses cannot call it.")


class ModelChoice(Model):
    """Stands where the model will, until `choose(run)` has named one and `prepare` has made it ready."""

    def __init__(
        self, choose: Callable[..., object], prepare: Callable[[ModelLike], Model] = as_model
    ) -> None:
        super().__init__(Unchosen())
        self.choose, self._prepare = choose, prepare
        self._prepared = LRUCache[str | int, tuple[ModelLike, Model]](MODELS_KEPT)
        self._lock = threading.Lock()

    @property
    def can_be_priced(self) -> bool:
        return True  # each run checks the one that it chooses

    def prepared(self, chosen: ModelLike) -> Model:
        """Runs that choose the same model share its client and its bound tools."""
        key = chosen if isinstance(chosen, str) else id(chosen)  # it is held, so that its id is not reused
        with self._lock:
            if key not in self._prepared:
                self._prepared[key] = chosen, self._prepare(chosen)
            return self._prepared[key][1]

    def _then(self, change: Callable[[Model], Model]) -> "ModelChoice":
        return ModelChoice(self.choose, lambda chosen: change(self._prepare(chosen)))

    def with_effort(self, effort: str | None) -> Model:
        return self._then(lambda model: model.with_effort(effort))

    def with_provider_tools(self, tools: Sequence[dict[str, Any]]) -> Model:
        return self._then(lambda model: model.with_provider_tools(tools))


def is_a_choice(given: object) -> bool:
    """A class, or an object that can be invoked, is meant as the model itself."""
    return callable(given) and not (isinstance(given, type) or hasattr(given, "invoke"))


def model_or_choice(given: ModelLike | Callable[..., object], option: str = "model") -> Model:
    if is_a_choice(given):
        return ModelChoice(function_of_the_run(option, given))
    return as_model(cast(ModelLike, given))

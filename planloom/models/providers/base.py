"""What holds for any chat model. A provider's class says only where it differs."""

import re
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, Literal, TypeAlias

from langchain_core.exceptions import ContextOverflowError, ModelAuthenticationError, ModelNotFoundError
from langchain_core.language_models import BaseChatModel, ModelProfile
from langchain_core.messages import AIMessage, BaseMessage

from planloom.errors import ConfigError
from planloom.plumbing import pregel
from planloom.plumbing.data import choices
from planloom.plumbing.failures import causes, http_status, is_transient
from planloom.state.messages import BROKEN, EndingKind

Settings: TypeAlias = dict[str, Any]  # keywords of a call
Schema: TypeAlias = dict[str, Any]
FailureKind = Literal["passing", "lasting", "too_long", "bad_key", "no_such_model", "no_credit"]

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
LOW_TO_HIGH = ("low", "medium", "high")
THINKING_TOKENS = {"low": 1_024, "medium": 4_096, "high": 16_384}
_BY_TYPE: dict[type[Exception], FailureKind] = {
    ContextOverflowError: "too_long",
    ModelAuthenticationError: "bad_key",
    ModelNotFoundError: "no_such_model",
}
_BY_STATUS: dict[int | None, FailureKind] = {401: "bad_key", 402: "no_credit"}
_OVERFLOW = re.compile(r"context[ _](length|window|size)|prompt is too long", re.IGNORECASE)


class Provider:
    """One model's client. This class itself stands for those that we know nothing of, fakes included."""

    client: ClassVar[str] = ""  # the LangChain class, as "package.Class"
    label: ClassVar[str] = ""  # `ls_provider` in LangChain's traces
    signs_as: ClassVar[str] = ""  # `model_provider` in a reply
    key_variable: ClassVar[str] = ""

    # The words that end a reply. One that no provider lists is not known to be whole.
    endings: ClassVar[Mapping[EndingKind, str]] = {
        "whole": "stop complete completed done end end_of_turn eos eos_token finish finished normal "
        "none null ok stop_criteria_met stop_token success tool_call",
        "cut_off": "length context_exceeded",
        "refused": "refusal content_filter",
        "failed": BROKEN,
    }
    errors: ClassVar[Mapping[FailureKind, str]] = {}  # patterns, where the type and the status mislead
    timeout_field: ClassVar[str] = ""  # the client's own setting, if a call can be given a timeout
    never_retries: ClassVar[bool] = False  # once it is prepared, whatever its `max_retries` says
    always_streams: ClassVar[bool] = False
    repeats_usage: ClassVar[bool] = False  # in every chunk of a stream, where LangChain would add them up

    price_list: ClassVar[str | None] = None  # its id in genai-prices, if that is not its label
    reply_names_model: ClassVar[bool] = True  # the one that answered, and not just the client's setting
    is_priced_by_reply: ClassVar[bool] = False  # even when the name that is asked for tells nothing

    media: ClassVar[Collection[str]] = ()  # among "image", "pdf" and "audio"
    media_in_results: Collection[str] = ()  # the rest of `media` must come in a user's message
    answers_results_first = False  # only the model may speak after a tool
    keeps_own_blocks = False  # it takes back its own reasoning and other blocks, and not just text and calls

    def __init__(self, chat: BaseChatModel, settings: Settings) -> None:
        """`settings` are those that the user bound, which may name another model."""
        self.chat, self.settings = chat, settings
        own, labels = pregel.model_labels(chat), pregel.model_labels(chat, **settings)
        self.traced_as: str = labels.get("ls_provider", "")
        self.name: str | None = settings.get("model_id") or labels.get("ls_model_name")
        is_other = self.name and self.name != own.get("ls_model_name")
        self.profile: ModelProfile = (
            pregel.profile_of(chat, str(self.name)) if is_other else chat.profile
        ) or {}
        self.prepare()

    def prepare(self) -> None:
        """Replace `chat` with a copy that suits us, such as one whose retries would not multiply ours."""

    def setting(self, name: str) -> Any:
        """As it was bound, or else as the client was built."""
        return self.settings.get(name, getattr(self.chat, name, None))

    def effort(self, effort: str) -> Settings:
        """The provider's own way to ask for this much reasoning."""
        return {"reasoning_effort": self.checked_effort(effort)}

    def checked_effort(self, effort: str, valid: Collection[str] | None = None) -> str:
        valid = (self.profile.get("reasoning_effort_levels") or EFFORTS) if valid is None else valid
        if self.profile.get("reasoning_output") is False or not valid:
            raise ConfigError(f"{self.name} has no reasoning that effort= could set. Leave effort= out.")
        if effort not in valid:
            raise ConfigError(
                f"{self.name or 'The model'} has no effort {effort!r}. {choices(effort, valid)}"
            )
        return effort

    def for_tools(self) -> Settings:
        """For a loop of calls, whose prompts share a start that is worth caching. It may replace `chat`."""
        return {}

    def no_calls(self) -> Settings | None:
        """For `bind_tools`, if tools that may not be called should stay, to keep the cached prefix."""
        return None

    def reply_format(self, schema: Schema, *, has_tools: bool) -> Settings:
        """Holds the reply to the schema, where that hinders neither tools nor thinking."""
        return {}

    def timeout(self, seconds: float) -> Settings:
        return {"timeout": seconds} if self.timeout_field and not self.setting(self.timeout_field) else {}

    def for_history(self, messages: list[BaseMessage]) -> Settings:
        """What must be sent with these messages, and the client would leave out."""
        return {}

    def reply_in(self, error: Exception) -> AIMessage | None:
        """Some clients raise for an ending that others report."""
        return None

    def learns_from(self, error: Exception) -> bool:
        """Whether this refusal has changed how we will ask, so that asking again is worth it."""
        return False

    def has_retried(self, error: Exception) -> bool:
        """Whether the client has already been through retries that we could not switch off."""
        return not self.never_retries and bool(getattr(self.chat, "max_retries", None) and http_status(error))

    def failure_kind(self, error: Exception) -> FailureKind:
        said = f"{error} {getattr(error, 'body', '')}"
        by_words = (kind for kind, pattern in self.errors.items() if re.search(pattern, said, re.IGNORECASE))
        by_type = (kind for base, kind in _BY_TYPE.items() if isinstance(error, base))
        if kind := next(by_words, None) or next(by_type, None) or _BY_STATUS.get(status_of(error)):
            return kind
        return "passing" if is_transient(error) else "too_long" if _OVERFLOW.search(said) else "lasting"

    def takes(self, media: str) -> bool:
        return media in self.media and bool(self.profile.get(f"{media}_inputs", media != "audio"))

    @classmethod
    def listed_name(cls, name: str) -> str:
        """As the price list has it."""
        return name

    @classmethod
    def billed(cls, metadata: Mapping[str, Any]) -> float | None:
        """The dollars that a reply says it cost."""
        return None


def status_of(error: Exception) -> int | None:
    return next(filter(None, map(http_status, causes(error))), None)


def json_schema_format(schema: Schema, **more: object) -> Settings:
    """In the form of OpenAI's API, which most clients take. Its root must be an object."""
    described = {"name": "reply", "schema": schema, **more}
    is_object = schema.get("type") == "object"
    return {"response_format": {"type": "json_schema", "json_schema": described}} if is_object else {}

"""A declared tool."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import (
    TYPE_CHECKING,
    Any,
    Generic,
    Literal,
    ParamSpec,
    Protocol,
    Self,
    TypeAlias,
    TypeVar,
    get_args,
)

from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel

from planloom.errors import ConfigError
from planloom.plumbing.arguments import one_of, unfilled
from planloom.state.messages import Action, Result
from planloom.state.verdict import Verdict
from planloom.tools.arguments import Parameters

if TYPE_CHECKING:
    from planloom.runtime.context import RunContext

P = ParamSpec("P")
R = TypeVar("R")
AnyGraph: TypeAlias = Pregel[Any, Any, Any, Any]
# What `tools=` takes. A declared tool is a callable.
ToolLike: TypeAlias = Callable[..., object] | BaseTool | AnyGraph
Effect: TypeAlias = Literal["read", "write", "irreversible"]


class _ApprovalOfTheRun(Protocol):
    def __call__(self, args: dict[str, Any], /, *, run: "RunContext") -> bool | Awaitable[bool]: ...


_Checked: TypeAlias = bool | Verdict | Awaitable[bool | Verdict]


class _CheckOfTheRun(Protocol):
    def __call__(self, args: dict[str, Any], /, *, run: "RunContext") -> _Checked: ...


class _UndoOfTheRun(Protocol):
    def __call__(self, args: dict[str, Any], result: Any, /, *, run: "RunContext") -> object: ...


# `run` is passed by keyword. Its positional form is here too, since mypy matches a lambda to no protocol.
ApprovalRule: TypeAlias = (
    Callable[[dict[str, Any]], bool | Awaitable[bool]]
    | Callable[[dict[str, Any], "RunContext"], bool | Awaitable[bool]]
    | _ApprovalOfTheRun
)
Check: TypeAlias = (
    Callable[[dict[str, Any]], _Checked] | Callable[[dict[str, Any], "RunContext"], _Checked] | _CheckOfTheRun
)
Undo: TypeAlias = (
    Callable[[dict[str, Any], Any], object]
    | Callable[[dict[str, Any], Any, "RunContext"], object]
    | _UndoOfTheRun
)


class _Unstated(float):
    """A default that can be told from the same number, written out."""


DEFAULT_TIMEOUT = _Unstated(120)


@dataclass(frozen=True, kw_only=True)
class Conduct:
    """How the runtime treats a tool. `tool()` documents each field."""

    effect: Effect = "write"
    approval: bool | Callable[..., object] | None = None
    approvers: int = 1
    expires: float | timedelta | None = None
    on_expiry: Literal["reject", "approve"] = "reject"
    timeout: float | None = DEFAULT_TIMEOUT
    undo: Callable[..., object] | None = None
    cache: float | None = None
    untrusted: bool = False
    private: bool = False
    check: Callable[..., object] | None = None
    validate_result: bool = False
    expires_after: float | None = field(init=False, repr=False)  # in seconds
    has_checks: bool = field(init=False, repr=False)

    def __post_init__(self) -> None:
        vars(self)["expires_after"] = (
            self.expires.total_seconds() if isinstance(self.expires, timedelta) else self.expires
        )
        vars(self)["has_checks"] = bool(self.check or self.validate_result)
        one_of("effect", self.effect, get_args(Effect))
        for name in ("expires", "timeout", "cache"):
            seconds = self.expires_after if name == "expires" else getattr(self, name)
            if seconds is not None and not (isinstance(seconds, int | float) and seconds > 0):
                raise ConfigError(f"{name}={seconds!r} must be a positive number of seconds, or None.")
        irreversible = self.effect == "irreversible"
        if not (self.approval is None or isinstance(self.approval, bool) or callable(self.approval)):
            raise ConfigError(f"approval={self.approval!r} must be a bool, or a function of the arguments.")
        if irreversible and self.approval not in (None, True):
            raise ConfigError(
                "An irreversible tool always needs approval. Drop approval=, or use effect='write'."
            )
        if not isinstance(self.approvers, int) or self.approvers < 1:
            raise ConfigError(f"approvers={self.approvers!r} must be a whole number, 1 or more.")
        if self.on_expiry not in ("reject", "approve"):
            raise ConfigError("on_expiry must be 'reject' or 'approve'.")
        if self.on_expiry == "approve" and (irreversible or self.approvers != 1 or not self.expires):
            raise ConfigError(
                "on_expiry='approve' needs expires=, and is never for an irreversible tool or two approvers."
            )
        if self.undo is not None and (self.effect == "read" or not callable(self.undo)):
            raise ConfigError("undo= takes a function undo(args, result), on a tool that is not a read.")
        if self.cache is not None and self.effect != "read":
            raise ConfigError("Only effect='read' tools can take cache=.")
        if not (isinstance(self.untrusted, bool) and isinstance(self.private, bool)):
            raise ConfigError("untrusted= and private= must be True or False.")
        if self.check is not None and not _is_a_check(self.check):
            raise ConfigError(
                "check= takes a function check(args, run), or check(args), that gives a bool or a Verdict."
            )
        if not isinstance(self.validate_result, bool):
            raise ConfigError(
                "validate_result= must be True or False. The type is the function's return annotation."
            )


def _is_a_check(given: object) -> bool:
    if not callable(given):
        return False
    try:
        inspect.signature(given).bind_partial("args")
    except TypeError:
        return False
    except ValueError:  # a builtin need not say what it takes
        return True
    return len(unfilled(given, after=1)) <= 1


@dataclass(frozen=True)
class Noted:
    """A kit's return value, with words of our own that the model must read beside it."""

    value: object
    note: str


@dataclass(eq=False, repr=False, kw_only=True)
class Tool(Generic[P, R]):
    """A function that agents may call. It stays callable with its own signature."""

    name: str
    description: str
    parameters: Parameters
    conduct: Conduct
    function: Callable[P, R]
    # Takes the arguments as sent, as validated, and the hidden ones. None where the runtime does the work.
    run: Callable[[dict[str, Any], dict[str, Any], dict[str, Any]], Awaitable[Any]] | None = None
    # In place of `run`, for a tool that works the runtime itself. Takes the scope, the action and the call.
    drive: Callable[[Any, Action, Any], Awaitable[Result]] | None = None
    agent: Any = None
    shown: Literal["always", "when found", "never"] = "always"
    calls_tools: bool = False  # a program: it is a read itself, but may make writes
    finds_tools: bool = False  # it is how the model comes by those that are shown "when found"
    pinned: bool = False  # its latest result outlasts a summary
    ends_loop: bool = False  # a handoff: once it has run, its caller has no more to do
    return_direct: bool = False  # its result is the answer
    keeps_placeholders: bool = False  # a model will read what it is given, so it gets no redacted values
    output_schema: dict[str, Any] | None = None  # as its server gives it
    source: BaseTool | None = None  # the LangChain tool that it was made from
    is_declared: bool = True  # False for one that came in a user's graph, and says nothing of itself

    def __post_init__(self) -> None:
        self.writes = self.conduct.effect != "read"

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.function(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<tool {self.name}: {'agent' if self.agent else self.conduct.effect}>"

    def __deepcopy__(self, memo: object) -> Self:
        return self

"""Everything that an agent was built with."""

from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypedDict, TypeVar

from langgraph.store.base import BaseStore

from planloom.errors import ConfigError
from planloom.models.choice import ModelChoice
from planloom.models.model import Model, ModelLike
from planloom.models.prices import no_price
from planloom.runtime.approvals.requests import Decision, Request
from planloom.runtime.tracing import Telemetry
from planloom.state.agent import Exposure, Outcome, RunInfo
from planloom.state.budget import Limits
from planloom.state.evidence import Call
from planloom.state.guard import Guard, ReversibleGuard
from planloom.state.structured import Shape
from planloom.storage.checkpoints import TypeNames
from planloom.storage.owners import PrivateTo
from planloom.storage.sqlite.database import Sqlite
from planloom.tools.policy import Policy
from planloom.tools.tool import AnyGraph, Tool
from planloom.tools.toolbox import Toolbox

if TYPE_CHECKING:
    from planloom.runtime.calls.middleware import Middleware
    from planloom.runtime.context import RunContext
    from planloom.runtime.scope import Scope
    from planloom.storage.postgres.database import Postgres

V = TypeVar("V")
OfTheRun: TypeAlias = Callable[["RunContext"], V | Awaitable[V]]
ModelOption: TypeAlias = ModelLike | OfTheRun[ModelLike]

ROLES = ("judge", "summariser", "stronger")


class Recalled(TypedDict):
    text: str
    exposure: Exposure


class RunMemory(Protocol):
    def require_owner(self, run: RunInfo) -> None: ...

    async def at_start(self, task: str, run: RunInfo) -> Recalled | None: ...

    async def at_end(self, scope: "Scope", outcome: Outcome) -> None: ...


@dataclass(frozen=True, kw_only=True)
class GraphFacts:
    """What the runtime must know of an agent's graph."""

    # A pattern's state extends `AgentState`, and its nodes end the run. A user's graph may be any.
    is_pattern: bool = True
    shape: str = ""  # a run goes on only in a graph of the shape that began it
    keys: tuple[str, ...] = ()  # of its state
    # The triggers of nodes that do no work before the next save, as one that begins with a model call.
    saved_later: frozenset[str] = frozenset()
    settings: dict[str, Any] = field(default_factory=dict)  # what each node was built with
    fresh_state: dict[str, Any] = field(default_factory=dict)  # what each new run of a pattern resets
    is_one_call: bool = False  # its first usable reply ends its run
    # The rest is for a user's graph.
    input_keys: tuple[str, ...] = ()
    deltas: dict[str, str] = field(default_factory=dict)  # the channels that we store by their changes
    keeps_state: bool = False  # as a subgraph, it has one state for all the calls that are made of it
    refuses_plain_tools: bool = False  # a `ToolNode` that was not adopted may not run
    calls_of: Callable[[Any], list[Call]] | None = None  # from its state, if `messages` does not hold them
    types: TypeNames | None = None  # that its checkpoints may hold


@dataclass(frozen=True, kw_only=True, eq=False)
class PerRun:
    """The options that are functions of the run. A pattern shares this one object with its helpers."""

    prompt: Callable[..., object] | None
    select_tools: Callable[..., object] | None
    deps_factory: Callable[..., object] | None
    brought_tools: frozenset[str]  # by memory and middleware: they are not among `tools=`


@dataclass(kw_only=True, eq=False)
class AgentConfig:
    pattern: str
    name: str
    description: str
    prompt: str
    prompts: dict[str, str]  # in place of our own, by role
    output: Shape | None
    model: Model | None  # None in a team that only directs other agents, or a graph that calls its own
    roles: dict[str, Model]
    toolbox: Toolbox
    db: "Postgres | Sqlite | None"
    store: BaseStore | None
    limits: Limits
    daily: Limits
    states_usd: bool  # the user has set a dollar limit, and not just left the default
    concurrency: int
    on_request: Callable[[Request], object] | None
    on_decision: Callable[[Request, Decision], object] | None
    telemetry: Telemetry | None
    policy: Policy | None
    rule_of_two: bool | None  # None: as the agent above, and on at the top
    ask_after_untrusted: bool
    guards: list[Guard]
    memory: RunMemory | None
    deps: object
    per_run: PerRun
    own_private_to: PrivateTo
    adopt: Callable[[AnyGraph], Any]  # makes an `Agent` of any compiled graph
    is_taped: bool  # whether its checkpoints are in `db`, where an export would look for them
    is_dry_run: bool = False
    allows_writes: bool = True
    middleware: "Middleware | None" = None  # a pattern's; `create_agent` has its own in its graph
    children: list["AgentConfig"] = field(default_factory=list)
    rules_from: "AgentConfig | None" = None  # the member whose `prompt=` stands for this team's
    graph: GraphFacts = field(default_factory=GraphFacts)

    @cached_property
    def depends_on_the_run(self) -> bool:
        hooks, models = self.per_run, (self.model, *self.roles.values())
        return bool(self.prompt_hook or hooks.select_tools or hooks.deps_factory) or any(
            isinstance(model, ModelChoice) for model in models
        )

    @cached_property
    def reversible_guard(self) -> ReversibleGuard | None:
        return next((guard for guard in self.guards if isinstance(guard, ReversibleGuard)), None)

    @property
    def prompt_hook(self) -> Callable[..., object] | None:
        return self.rules_from.prompt_hook if self.rules_from else self.per_run.prompt

    @cached_property
    def private_to(self) -> PrivateTo:
        """A child shares the thread, so one that keeps it to its user does so for all."""
        is_personal = any(member.own_private_to == "user" for member in self.family())
        return "user" if is_personal else self.own_private_to

    def below(self) -> list["AgentConfig"]:
        return [*self.children, *(tool.agent.agent_config for tool in self.toolbox.whole if tool.agent)]

    def family(self) -> Iterator["AgentConfig"]:
        """This agent and all those below it."""
        yield self
        for child in self.below():
            yield from child.family()

    def all_tools(self) -> list[Tool[..., Any]]:
        return list(dict.fromkeys(tool for member in self.family() for tool in member.toolbox))

    def models(self) -> list[Model]:
        firsts = [model for m in self.family() for model in (m.model, *m.roles.values()) if model]
        return [model for first in firsts for model in (first, *first.fallbacks)]

    def toolbox_of(self, agent: str, tool: str) -> Toolbox | None:
        """The toolbox from which the agent of this name called this tool."""
        named = (member.toolbox.whole for member in self.family() if member.name == agent)
        return next((toolbox for toolbox in named if toolbox.get(tool)), None)

    def all_types(self) -> TypeNames | None:
        named = [member.graph.types for member in self.family() if member.graph.types is not None]
        return frozenset().union(*named) if named else None

    def require_prices(self, *limits: Limits) -> None:
        if all(given.get("usd") is None for given in limits):
            return
        for model in self.models():
            if not model.can_be_priced:
                raise ConfigError(
                    f"A usd limit needs a price, and {no_price(model.name)}, or drop the limit."
                )

"""Everything that an agent was built with."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, Protocol, TypedDict

from langgraph.store.base import BaseStore
from pydantic import BaseModel

from planloom.errors import ConfigError
from planloom.harness.tracing import Telemetry
from planloom.models.model import Model
from planloom.state.agent import Outcome, RunInfo
from planloom.state.budget import Limits
from planloom.state.exposure import Exposure
from planloom.state.guard import Guard
from planloom.state.requests import Request
from planloom.storage.postgres import Postgres
from planloom.storage.sqlite import Sqlite
from planloom.tools.policy import Policy
from planloom.tools.tool import Tool
from planloom.tools.toolbox import Toolbox


class Recalled(TypedDict):
    text: str
    exposure: Exposure


class RunMemory(Protocol):
    def require_owner(self, run: RunInfo) -> None: ...

    async def at_start(self, task: str, run: RunInfo) -> Recalled | None: ...

    async def at_end(self, scope: Any, outcome: Outcome) -> None: ...


@dataclass(kw_only=True, eq=False)
class Harness:
    pattern: str
    name: str
    description: str
    prompt: str
    output: type[BaseModel] | None
    model: Model | None  # None in a team that only directs other agents
    roles: dict[str, Model]
    toolbox: Toolbox
    db: Postgres | Sqlite | None
    store: BaseStore | None
    default_limits: Limits
    stated_limits: Limits
    daily: Limits
    concurrency: int
    on_request: Callable[[Request], Any] | None
    telemetry: Telemetry
    policy: Policy | None
    rule_of_two: bool | None  # None: as the agent above, and on at the top
    guards: list[Guard]
    memory: RunMemory | None
    is_taped: bool  # whether its checkpoints are in `db`, where an export would look for them
    is_rehearsal: bool = False
    may_write: bool = True
    children: list["Harness"] = field(default_factory=list)
    fresh_state: dict[str, Any] = field(default_factory=dict)  # what each new run resets
    settings: dict[str, Any] = field(default_factory=dict)  # its pattern's own options, by node
    shape: str = ""

    @property
    def limits(self) -> Limits:
        return self.default_limits | self.stated_limits

    def model_for(self, role: str) -> Model:
        if model := self.roles.get(role, self.model):
            return model
        raise ConfigError(f"{self.name} has no model to act as its {role}. Give it one with judge=.")

    def family(self) -> Iterator["Harness"]:
        """This agent and all those below it."""
        yield self
        for child in (*self.children, *(tool.agent.harness for tool in self.toolbox if tool.agent)):
            yield from child.family()

    def all_tools(self) -> list[Tool[..., Any]]:
        return list(dict.fromkeys(tool for member in self.family() for tool in member.toolbox))

    def models(self) -> list[Model]:
        firsts = [model for m in self.family() for model in (m.model, *m.roles.values()) if model]
        return [model for first in firsts for model in (first, *first.fallbacks)]

    def toolbox_of(self, agent: str, tool: str) -> Toolbox | None:
        """The toolbox from which the agent of this name called this tool."""
        return next((m.toolbox for m in self.family() if m.name == agent and m.toolbox.get(tool)), None)

    def require_prices(self, *limits: Limits) -> None:
        if all(given.get("usd") is None for given in limits):
            return
        for model in self.models():
            if model.cost is None:
                raise ConfigError(
                    f"A usd limit needs a price, and {model.name} has no known one. Give it in dollars per "
                    "million tokens, as in Model(model, price={'input': 3, 'output': 15}), or drop the limit."
                )

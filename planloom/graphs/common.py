"""What the patterns' constructors share."""

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

from langchain_core.runnables import Runnable
from langgraph.graph import END
from langgraph.pregel import Pregel

from planloom.authoring import Member, Model, ModelOption, Pattern, edge, model_or_choice
from planloom.errors import ConfigError
from planloom.state.budget import Budget
from planloom.state.evidence import Call
from planloom.state.verdict import Verdict

LOOP = Budget(steps=50, tokens=2_000_000, usd=5, seconds=900)
NESTED = Budget(steps=100, tokens=4_000_000, usd=10, seconds=1800)

_Judged: TypeAlias = bool | Verdict | Awaitable[bool | Verdict]
Verify: TypeAlias = Callable[[str, Any], _Judged] | Callable[[str, Any, list[Call]], _Judged]
Graph: TypeAlias = Pregel[Any, Any, Any, Any]


def required(model: ModelOption) -> Model:
    """Only a team may go without a model."""
    return model_or_choice(model)


def unless_ended(target: str) -> Runnable[Any, Any]:
    return edge(lambda state: END if state["outcome"] else target)


def require_reads_only(pattern: str, *holders: Pattern | Member) -> None:
    if writes := [tool.name for holder in holders for tool in holder.all_tools if tool.writes]:
        raise ConfigError(
            f"{pattern} drops most of the work that it does, so it takes only read tools, not "
            f"{', '.join(writes)}. Declare a tool that changes nothing with @tool(effect='read')."
        )

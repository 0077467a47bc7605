"""Classify the task, then hand it to one agent."""

from typing import Any, Literal

from pydantic import create_model

from planloom.harness.model_calls import ask_json
from planloom.harness.scope import Scope
from planloom.models.structured import UnreadableError
from planloom.nodes.conversation import condense, so_far
from planloom.nodes.team.member import assign, conclude, describe
from planloom.state.agent import Update
from planloom.state.brief import bullets
from planloom.state.team import RouteState

_INSTRUCTIONS = "Choose the agent for the user's latest message. If several fit, choose the cheapest of them."


async def classify(scope: Scope, state: RouteState, *, agents: dict[str, Any]) -> Update:
    condensed: Any = await condense(scope, state)
    names: Any = Literal[tuple(agents)]
    menu = bullets([describe(agent) for agent in agents.values()])
    system = f"{scope.harness.prompt}\n\n{_INSTRUCTIONS}\n{menu}"
    try:
        choice: Any = await ask_json(
            scope,
            "model",
            create_model("Choice", agent=(names, ...)),
            system,
            so_far(state["messages"], (state | condensed).get("summary")),
        )
    except UnreadableError as error:
        return scope.end("incomplete", f"no agent was chosen: {error}", None)
    return {"choice": choice.agent, **condensed}


async def hand_over(scope: Scope, state: RouteState, *, agent: Any) -> Update:
    report, update = await assign(scope, agent.name, agent, so_far(state["messages"], state.get("summary")))
    return update | await conclude(scope, report.status, report.reason, report.answer)

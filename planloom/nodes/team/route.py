"""Classify the task, then hand it to one agent."""

from typing import Any, Literal

from pydantic import create_model

from planloom.authoring import Member, PatternRun, UnreadableError, Update
from planloom.nodes.conversation import condense, so_far
from planloom.nodes.team.member import assign, conclude_with, describe
from planloom.state.brief import bullets
from planloom.state.team import RouteState


async def classify(run: PatternRun, state: RouteState, *, agents: dict[str, Member]) -> Update:
    condensed: Any = await condense(run, state)
    names: Any = Literal[tuple(agents)]
    menu = bullets([describe(agent) for agent in agents.values()])
    system = f"{run.prompt}\n\n{run.instructions('router')}\n{menu}"
    shape = create_model("Choice", agent=(names, ...))
    try:
        choice: Any = await run.ask_json("model", shape, system, so_far(state | condensed))
    except UnreadableError as error:
        return run.end(None, status="incomplete", reason=f"no agent was chosen: {error}")
    return {"choice": choice.agent, **condensed}


async def hand_over(run: PatternRun, state: RouteState, *, agent: Member) -> Update:
    report, update = await assign(run, agent.name, agent, so_far(state), speaks=True)
    return update | await conclude_with(run, agent, report)

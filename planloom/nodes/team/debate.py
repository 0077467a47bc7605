"""Agents answer, read each other and answer again. Then a judge decides."""

from typing import Any

from langchain_core.messages import HumanMessage, SystemMessage

from planloom.harness.model_calls import ask_whole
from planloom.harness.scope import Scope
from planloom.models.calling import Prompt
from planloom.models.structured import json_instruction
from planloom.nodes.conversation import condense, so_far
from planloom.nodes.team.member import assign_one_of_many, conclude, halt_of
from planloom.plumbing import pregel
from planloom.plumbing.data import as_text
from planloom.state.agent import Update
from planloom.state.brief import bullets
from planloom.state.messages import conversation, with_addition
from planloom.state.team import Contribution, DebateState

_REBUT = "Point out any mistake in the other answers, or in your own. Then give your answer again, in full."
_JUDGE = (
    "Agents have debated the user's task. Weigh their arguments, not their number, and give the best answer."
)


def seats(round_number: int, agents: list[Any]) -> list[str]:
    return [f"{round_number}:{seat}" for seat in range(len(agents))]


async def argue(scope: Scope, key: str, *, agents: list[Any]) -> Update:
    round_number, seat = map(int, key.split(":"))
    said = _positions(pregel.read_state("contributions"), seats(round_number - 1, agents))
    heard = f"\n\nYou are debater {seat + 1}. The last round:\n{bullets(said)}\n\n{_REBUT}" if said else ""
    work = with_addition(conversation(pregel.read_state("messages")), heard)
    return await assign_one_of_many(scope, key, agents[seat], work, reserve=1)


async def close_round(scope: Scope, state: DebateState, *, agents: list[Any]) -> Update:
    keys = seats(state["round"], agents)
    if halt := halt_of(scope, state, keys):
        raise halt
    if not _positions(state["contributions"], keys):
        return scope.end(
            "incomplete", f"no debater answered: {state['contributions'][keys[0]]['reason']}", None
        )
    return {"round": state["round"] + 1} | await condense(scope, state)


async def judge(scope: Scope, state: DebateState, *, agents: list[Any]) -> Update:
    rounds = (
        f"Round {n + 1}:\n{bullets(_positions(state['contributions'], seats(n, agents)))}"
        for n in range(state["round"])
    )
    form = json_instruction(scope.harness.output) if scope.harness.output else ""
    system = SystemMessage(f"{scope.harness.prompt}\n\n{_JUDGE}\n\n{form}".strip())
    messages = [system, *so_far(state["messages"], state.get("summary")), HumanMessage("\n\n".join(rounds))]
    reply = await ask_whole(
        scope, scope.harness.model_for("judge"), Prompt(messages, streamed=False), "judge"
    )
    if not reply.text.strip():
        return scope.end("incomplete", "the judge gave no answer", None)
    return await conclude(scope, "completed", "", str(reply.text))


def _positions(contributions: dict[str, Contribution], keys: list[str]) -> list[str]:
    given = ((seat, contributions.get(key)) for seat, key in enumerate(keys, 1))
    return [f"Debater {seat}: {as_text(c['answer'])}" for seat, c in given if c and c["answer"] is not None]

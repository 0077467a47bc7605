"""Agents answer, read each other and answer again. Then a judge decides."""

from langchain_core.messages import HumanMessage, SystemMessage

from planloom.authoring import Member, PatternRun, Prompt, Update
from planloom.nodes.conversation import condense, so_far
from planloom.nodes.team.member import assign_one_of_many, conclude, halt_of
from planloom.plumbing.data import as_text
from planloom.state.brief import bullets
from planloom.state.messages import conversation, with_addition
from planloom.state.structured import json_instruction
from planloom.state.team import Contribution, DebateState


def seats(round_number: int, agents: list[Member]) -> list[str]:
    return [f"{round_number}:{seat}" for seat in range(len(agents))]


async def argue(run: PatternRun, key: str, *, agents: list[Member]) -> Update:
    round_number, seat = map(int, key.split(":"))
    state = run.read(DebateState)
    said = _positions(state["contributions"], seats(round_number - 1, agents))
    rebut = run.instructions("debater")
    heard = f"\n\nYou are debater {seat + 1}. The last round:\n{bullets(said)}\n\n{rebut}" if said else ""
    work = with_addition(conversation(state["messages"]), heard)
    return await assign_one_of_many(run, key, agents[seat], work, reserve=1)


async def close_round(run: PatternRun, state: DebateState, *, agents: list[Member]) -> Update:
    keys = seats(state["round"], agents)
    if halt := halt_of(run, state, keys):
        raise halt
    if not _positions(state["contributions"], keys):
        why = state["contributions"][keys[0]]["reason"]
        return run.end(None, status="incomplete", reason=f"no debater answered: {why}")
    return {"round": state["round"] + 1} | await condense(run, state)


async def judge(run: PatternRun, state: DebateState, *, agents: list[Member]) -> Update:
    rounds = (
        f"Round {n + 1}:\n{bullets(_positions(state['contributions'], seats(n, agents)))}"
        for n in range(state["round"])
    )
    form = json_instruction(run.output) if run.output else ""
    system = SystemMessage(f"{run.prompt}\n\n{run.instructions('debate_judge')}\n\n{form}".strip())
    messages = [system, *so_far(state), HumanMessage("\n\n".join(rounds))]
    reply = await run.ask_whole(run.model("judge"), Prompt(messages, streamed=False), "judge")
    if not reply.text.strip():
        return run.end(None, status="incomplete", reason="the judge gave no answer")
    return await conclude(run, "completed", "", str(reply.text))


def _positions(contributions: dict[str, Contribution], keys: list[str]) -> list[str]:
    given = ((seat, contributions.get(key)) for seat, key in enumerate(keys, 1))
    return [f"Debater {seat}: {as_text(c['answer'])}" for seat, c in given if c and c["answer"] is not None]

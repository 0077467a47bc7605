"""Counting the attempts' votes, and what follows when too few agree."""

import logging
from dataclasses import dataclass, field, replace

from planloom.authoring import Member, PatternRun, Update
from planloom.errors import HookError
from planloom.nodes.checks import passed_on
from planloom.nodes.team.final_answer import final_answer, whole_text
from planloom.nodes.team.member import as_given, assign, conclude, conclude_with, halt_of
from planloom.state.agent import Hook
from planloom.state.messages import conversation
from planloom.state.team import AgreementState, Contribution, TeamState

log = logging.getLogger("planloom")


@dataclass
class Votes:
    attempts: int = 0
    groups: list[tuple[object, list[Contribution]]] = field(default_factory=list)  # a vote may have no hash
    faults: list[str] = field(default_factory=list)  # why attempts failed, or broke the hook

    def add(self, vote: object, given: Contribution) -> None:
        for other, group in self.groups:
            if other == vote:
                group.append(given)
                return
        self.groups.append((vote, [given]))

    @property
    def most(self) -> int:
        return max((len(group) for _, group in self.groups), default=0)

    @property
    def leaders(self) -> list[Contribution]:
        """The first attempt to give each answer that has the most votes."""
        most = self.most
        return [group[0] for _, group in self.groups if len(group) == most]

    def __str__(self) -> str:
        if self.most > 1 or self.most == self.attempts:
            said = f"{self.most} of {self.attempts} attempts gave this answer"
            said += ", in a tie" if len(self.leaders) > 1 else ""
        else:
            said = f"no two of {self.attempts} attempts agreed"
        return said + self.abstentions

    @property
    def abstentions(self) -> str:
        silent = self.attempts - sum(len(group) for _, group in self.groups)
        why = f" ({self.faults[0]})" if self.faults else ""
        return f"; {silent} gave no vote{why}" if silent else ""


async def count_votes(
    run: PatternRun, state: TeamState, agent: Member, keys: list[str], vote: Hook | None
) -> Votes:
    """In the order in which the attempts were started. Only those that are new since the last count."""
    votes = run.memo(Votes)
    for key in keys[votes.attempts :]:
        given = state["contributions"][key]
        ballot: object = None
        if given["status"] != "completed":
            votes.faults.append(given["reason"] or given["status"])
        elif vote is None:
            ballot = (whole_text if run.replays_first_release else final_answer)(given["answer"])
        else:
            try:
                ballot = await run.call_hook("vote", vote, as_given(agent, given))
            except HookError as error:  # an answer that breaks the hook abstains, and the others still vote
                votes.faults.append(f"the vote hook raised {error.__cause__ or error!r}")
                log.warning("Attempt %s abstains: %s", key, votes.faults[-1])
        votes.attempts += 1
        if ballot is not None:
            votes.add(ballot, given)
    return votes


async def tally(
    run: PatternRun,
    state: AgreementState,
    *,
    agent: Member,
    keys: list[str],
    vote: Hook | None,
    agree: int,
    escalates: bool,
) -> Update:
    """End if enough agree. Otherwise ask for just as many more attempts as the leading answer lacks."""
    made = keys[: state["wanted"]]
    if halt := halt_of(run, state, made):
        raise halt
    votes = await count_votes(run, state, agent, made, vote)
    if votes.most >= agree:
        return await conclude(run, "completed", str(votes), passed_on(run, agent, votes.leaders[0]))
    if (wanted := len(made) + agree - votes.most) <= len(keys):
        return {"wanted": wanted}
    found = f"only {votes.most}" if votes.most > 1 else "no two"
    reason = f"{found} of {len(made)} attempts agreed, short of agree={agree}{votes.abstentions}"
    if escalates:
        return {"disagreement": reason}
    completed = [given for key in made if (given := state["contributions"][key])["status"] == "completed"]
    best = votes.leaders or completed
    return await conclude(run, "incomplete", reason, passed_on(run, agent, best[0]) if best else None)


async def escalate(run: PatternRun, state: AgreementState, *, agent: Member) -> Update:
    """The other agent sees the task and none of the attempts, which would only sway it."""
    task = conversation(state["messages"])
    report, update = await assign(run, "otherwise", agent, task, speaks=True, keeps_calls=True)
    if report.status == "completed":
        report = replace(report, reason=f"{state['disagreement']}, so the `otherwise` agent answered")
    return update | await conclude_with(run, agent, report)

"""One run of one case by one agent."""

import uuid
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, TypeAlias

from langgraph.types import Command

from planloom.agents.agent import Agent
from planloom.agents.export import recording_of
from planloom.agents.inspection import TimelineEntry, recorded_timeline
from planloom.errors import BlockedError, ConfigError, HookError, ModelCallError
from planloom.evals.cases import Case
from planloom.plumbing import threads
from planloom.plumbing.data import shorten
from planloom.runtime.approvals.requests import Request
from planloom.runtime.lifecycle.inputs import checked_thread_id
from planloom.runtime.run import Run
from planloom.runtime.scope import RunOptions
from planloom.state.budget import Usage
from planloom.state.tape import Recording
from planloom.storage import listings, retention, runs

# Names or globs of what to approve, or a function from a request to a bool or a decision.
Approve: TypeAlias = Collection[str] | Callable[[Request], Any]

_LONGEST_MOMENT = 4000


@dataclass(frozen=True, kw_only=True)
class Trial:
    """`status` is a run's, or "failed" if it raised. With `output=`, `answer` is in its JSON form."""

    agent: str
    case: str
    number: int
    status: str
    reason: str
    answer: Any = None
    usage: Usage = field(default_factory=Usage)
    tools: list[str] = field(default_factory=list)  # the calls that worked, in the order in which they ended
    tried: list[str] = field(default_factory=list)  # every call, even if it or its plan was refused
    passed: bool = False
    feedback: str = ""
    trajectory: list[TimelineEntry] = field(default_factory=list, repr=False)


async def run_trial(
    name: str, agent: Agent[Any], case: Case, number: int, approve: Approve
) -> tuple[Trial, Recording | None]:
    """A fault of the agent's is a failed trial. An outage or a missing key is raised instead."""
    thread_id, db = checked_thread_id(None), agent.agent_config.db
    assert db
    planned: list[str] = []
    try:
        run = await agent.arun(
            case.task, thread_id=thread_id, user=case.user, tenant=case.tenant, context=case.context
        )
        while run.pending:
            plans = (request.args["steps"] for request in run.pending if request.type == "plan_review")
            planned += (step["tool"] for steps in plans for step in steps if "tool" in step)
            run = await _decide(agent, run, approve)
    except BlockedError as blocked:
        return Trial(agent=name, case=case.id, number=number, status="failed", reason=str(blocked)), None
    except (ModelCallError, HookError) as error:
        if getattr(error, "is_outage", False) or not await db.call(runs.latest, db, thread_id):
            raise

    def read() -> tuple[Recording, Usage]:
        found = recording_of(db, thread_id), listings.runs(db, thread_id, None, 1)[0].usage
        runs.cancel(db, thread_id)
        retention.delete_thread(db, thread_id)  # or a long eval would fill the disk
        return found

    recording, usage = await db.call(read)
    calls = [entry for entry in recording.entries if entry["kind"] == "tool"]
    tried = [call["name"] for call in calls]
    return Trial(
        agent=name,
        case=case.id,
        number=number,
        **recording.ending.model_dump(),
        usage=usage,
        tools=[call["name"] for call in calls if call["got"]["ok"]],
        tried=[*tried, *(name for name in dict.fromkeys(planned) if name not in tried)],
        trajectory=[
            TimelineEntry(m.kind, m.title, shorten(m.text, _LONGEST_MOMENT))
            for m in recorded_timeline(recording)
        ],
    ), recording


async def _decide(agent: Agent[Any], run: Run[Any], approve: Approve) -> Run[Any]:
    decisions = {}
    for request in run.pending:
        ruling = await threads.call(approve, request) if callable(approve) else _is_listed(request, approve)
        if not isinstance(ruling, bool | dict):
            raise ConfigError(f"approve= must return True, False or a decision; it returned {ruling!r}.")
        decision = ruling if isinstance(ruling, dict) else {"type": "approve" if ruling else "reject"}
        if decision.get("edited_action") == {"name": request.name, "args": request.args}:
            decision = {"type": "approve"}  # the same edit again would start the count of approvers afresh
        if decision.get("type") == "approve" and request.type == "question":
            decision = {"type": "reject"}  # a question takes an answer, which only a decision can give
        # Under a new name each time, since a tool may need several approvers.
        decisions[request.id] = decision | {"by": f"eval rule {uuid.uuid4().hex[:6]}"}
    return await agent._drive(Command(resume=decisions), run.thread_id, RunOptions())


def _is_listed(request: Request, patterns: Collection[str]) -> bool:
    """A list never runs a write again whose outcome is unknown."""
    return request.type != "unknown_outcome" and any(fnmatchcase(request.name, name) for name in patterns)

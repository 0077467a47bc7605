"""One run of one case by one agent."""

import copy
import uuid
from collections.abc import Awaitable, Callable, Collection, Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import Any, NamedTuple, TypeAlias

from langgraph.types import Command

from planloom.agents.agent import Agent
from planloom.agents.export import recording_of
from planloom.agents.inspection import TimelineEntry, recorded_timeline
from planloom.errors import BlockedError, ConfigError, HookError, ModelCallError, PlanloomError
from planloom.evals.cases import Case
from planloom.plumbing import threads
from planloom.plumbing.data import shorten
from planloom.plumbing.failures import is_transient
from planloom.runtime.approvals import inbox
from planloom.runtime.approvals.requests import Request, StoredRequest, parse_decision
from planloom.runtime.lifecycle.inputs import checked_thread_id
from planloom.runtime.run import Run
from planloom.runtime.scope import RunOptions
from planloom.state.budget import Usage
from planloom.state.tape import Recording
from planloom.storage import listings, retention, runs
from planloom.storage.database import Database

# Names or globs of what to approve, or a function from a request to a bool or a decision.
Approve: TypeAlias = Collection[str] | Callable[[Request], object]

_LONGEST_MOMENT = 4000
_MOST_PAUSES = 100  # a graph may ask for ever, with no budget to stop it


@dataclass(frozen=True, kw_only=True)
class Trial:
    """`status` is a run's, or "failed" if it raised. With `output=`, `answer` is in its JSON form."""

    agent: str
    case: str
    number: int
    status: str
    reason: str
    answer: object = None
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
    overruled: dict[str, Any] = {}

    async def unless_it_fails(running: Awaitable[Run[Any]]) -> Run[Any] | None:
        try:
            return await running
        except Exception as error:
            if _is_the_agents_fault(error) and await db.call(runs.latest, db, thread_id) is not None:
                return None
            raise

    try:
        task = copy.deepcopy(case.task)  # a graph may change its input in place
        run = await unless_it_fails(
            agent.arun(task, thread_id=thread_id, user=case.user, tenant=case.tenant, context=case.context)
        )
        pauses, is_pattern = 0, agent.agent_config.graph.is_pattern
        while (
            run
            and run.status == "waiting"
            and (run.pending or (run.reason == "interrupt" and not is_pattern))
        ):
            plans = (request.args["steps"] for request in run.pending if request.type == "plan_review")
            planned += (step["tool"] for steps in plans for step in steps if "tool" in step)
            asked = [await db.call(inbox.get, db, request.id) for request in run.pending]
            pauses += not asked or any(s.terms.interrupt_id or "answer" in s.allowed for s in asked)
            if pauses > _MOST_PAUSES:
                overruled = {"status": "failed", "reason": f"It still asked after {_MOST_PAUSES} decisions."}
                break
            if not (decided := await _decide(db, asked, approve)).can_go_on:
                overruled = {"status": "cancelled", "reason": "a request that takes no rejection was refused"}
                break
            options = RunOptions(context=None if is_pattern else case.context)  # it may not have been saved
            run = await unless_it_fails(agent._drive(decided.command, thread_id, options))
    except BlockedError as blocked:
        return Trial(agent=name, case=case.id, number=number, status="failed", reason=str(blocked)), None

    def read() -> tuple[Recording, Usage]:
        found = recording_of(db, thread_id), listings.runs(db, thread_id, None, 1)[0].usage
        runs.cancel(db, thread_id)
        retention.delete_thread(db, thread_id)  # or a long eval would fill the disk
        return found

    recording, usage = await db.call(read)
    calls = list(_calls(recording))
    tried = [tool for tool, _ in calls]
    return Trial(
        agent=name,
        case=case.id,
        number=number,
        **recording.ending.model_dump() | overruled,
        usage=usage,
        tools=[tool for tool, worked in calls if worked],
        tried=[*tried, *(name for name in dict.fromkeys(planned) if name not in tried)],
        trajectory=[
            TimelineEntry(m.kind, m.title, shorten(m.text, _LONGEST_MOMENT))
            for m in recorded_timeline(recording)
        ],
    ), recording


def _is_the_agents_fault(error: Exception) -> bool:
    """A user's graph raises what its nodes raise, a provider's own errors among them."""
    if isinstance(error, ModelCallError):
        return not error.is_outage
    return isinstance(error, HookError) or not (isinstance(error, PlanloomError) or is_transient(error))


def _calls(recording: Recording) -> Iterator[tuple[str, bool]]:
    """Each tool call, and whether it worked. One that middleware holds back is only a request."""
    for entry in recording.entries:
        if entry["kind"] == "tool":
            yield entry["name"], entry["got"]["ok"]
        elif entry["name"] == "tool_approval" and entry["asked"].get("asked_by") == "the graph":
            decided = entry["got"]["type"] if "got" in entry else None
            if decided not in ("approve", "edit"):
                yield entry["asked"]["tool"], decided == "respond"


class _Decided(NamedTuple):
    can_go_on: bool
    command: Command[Any] | None = None


async def _decide(db: Database, asked: list[StoredRequest], approve: Approve) -> _Decided:
    """A graph's own interrupt would take a decision in a `Command` for its value, so those are filed."""
    filed, sent = {}, {}
    for stored in asked:
        if stored.status != "pending":
            continue
        if not (decision := await _decision(stored, approve)):
            return _Decided(False)
        # Under a new name each time, since a tool may need several approvers.
        decision = decision | {"by": f"eval rule {uuid.uuid4().hex[:6]}", "version": stored.version}
        if stored.terms.interrupt_id:
            filed[stored.request.id] = parse_decision(decision)
        else:
            sent[stored.request.id] = decision
    await db.call(inbox.decide, db, filed)
    return _Decided(True, Command(resume=sent) if sent else None)


async def _decision(stored: StoredRequest, approve: Approve) -> dict[str, Any] | None:
    """None if the rule says no, and the request cannot be told so."""
    request = stored.shown
    ruling = await threads.call(approve, request) if callable(approve) else _is_listed(request, approve)
    if not isinstance(ruling, bool | dict):
        raise ConfigError(f"approve= must return True, False or a decision; it returned {ruling!r}.")
    decision = ruling if isinstance(ruling, dict) else {"type": "approve" if ruling else "reject"}
    if stored.approvals and decision.get("edited_action") == {"name": request.name, "args": request.args}:
        decision = {"type": "approve"}  # the same edit again would start the count of approvers afresh
    if decision.get("type") == "approve" and "approve" not in stored.allowed:
        decision = {"type": "reject"}  # as for a question, whose answer only a decision can give
    return None if decision.get("type") == "reject" and "reject" not in stored.allowed else decision


def _is_listed(request: Request, patterns: Collection[str]) -> bool:
    """A list never runs a write again whose outcome is unknown."""
    return request.type != "unknown_outcome" and any(fnmatchcase(request.name, name) for name in patterns)

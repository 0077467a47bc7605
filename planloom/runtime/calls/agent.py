"""Handing work to a child agent, inside this run's budget, ledger and thread."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from langchain_core.messages import AnyMessage, HumanMessage
from pydantic import JsonValue

from planloom.errors import BlockedError
from planloom.plumbing import pregel
from planloom.plumbing.data import as_text, shorten
from planloom.runtime.lifecycle.finish import read_run
from planloom.runtime.recording import tape
from planloom.runtime.run import Run
from planloom.runtime.scope import RunOptions, Scope
from planloom.runtime.task import Task
from planloom.state.agent import Status
from planloom.state.brief import Brief, attachments
from planloom.state.budget import Halt, Usage
from planloom.state.evidence import Call, calls_in
from planloom.state.messages import unknown_outcome
from planloom.state.structured import Answered
from planloom.storage import ledger


@dataclass(frozen=True)
class Report:
    status: Status
    reason: str
    answer: JsonValue
    ns: str
    messages: list[AnyMessage]
    actions: list[str]  # the writes of a child that did not complete, so that nobody repeats them
    halt: Halt | None  # set when the child stopped for its parent's limits, not for its own
    run: Callable[[], Run[Any]]  # as the child's own `run()` would have reported it
    source: JsonValue = None
    calls: Sequence[Call] = ()

    @property
    def answered(self) -> Answered:
        """To keep in state, with what the child's `output=` made it from."""
        return (
            {"answer": self.answer} if self.source is None else {"answer": self.answer, "source": self.source}
        )

    def summary(self) -> dict[str, Any]:
        told = {"status": self.status, "reason": self.reason, "answer": self.answer, "actions": self.actions}
        return {key: value for key, value in told.items() if value or key == "answer"}


async def delegate(
    scope: Scope,
    agent: Any,
    work: Brief | Sequence[AnyMessage] | Mapping[str, Any],
    *,
    task: str | None = None,
    reserve: int = 1,
    escalated: bool = False,
    continues: str | None = None,
    speaks: bool = False,
    is_one_of_many: bool = False,
) -> Report:
    """Run a child on a brief, or on this agent's own task as a conversation, keeping `reserve` steps back."""
    messages: list[AnyMessage] = []
    if isinstance(work, Brief):
        messages = [with_attachments(work.text())]
    elif not isinstance(work, Mapping):
        messages = list(work)
    given = work if isinstance(work, Mapping) else {"messages": messages}
    task = task or (work.goal if isinstance(work, Brief) else scope.task)
    options = RunOptions(
        task=task,
        reserve=reserve,
        escalated=escalated or scope.escalated,
        continues=continues,
        speaks=speaks,
        is_one_of_many=is_one_of_many,
    )
    try:
        state = await agent.ainvoke(given, {"configurable": {pregel.OPTIONS: options}})
    except BlockedError as blocked:
        refused = partial(
            Run,
            thread_id=scope.session.thread_id,
            status="incomplete",
            reason=str(blocked),
            answer=None,
            usage=Usage(),
            pending=[],
            state={},
        )
        return Report(
            "incomplete",
            str(blocked),
            None,
            ns="never begun",
            messages=[],
            actions=[],
            halt=None,
            run=refused,
        )
    assert options.scope and options.scope.outcome
    outcome, ns = options.scope.outcome, options.scope.ns
    status, reason = outcome["status"], outcome["reason"]
    actions = (
        [] if status == "completed" else await tape.fact(scope, "actions", lambda: _writes_within(scope, ns))
    )
    said = state.get("messages", [])[len(messages) :] if isinstance(state, dict) else []
    calls_of = options.scope.config.graph.calls_of
    return Report(
        status=status,
        reason=reason,
        answer=outcome["answer"],
        ns=ns,
        messages=said,
        actions=actions,
        halt=options.scope.parents_halt(),
        run=partial(read_run, options.scope, state),
        source=outcome.get("source"),
        calls=calls_of(state) if calls_of else calls_in(said),
    )


def with_attachments(text: str) -> HumanMessage:
    """With the images and files that this agent's own model can see."""
    task = Task.current()
    state = task.state()
    summary = state.get("summary") if task.scope.config.graph.is_pattern else None
    blocks = attachments(state.get("messages"), since=summary and summary["until"])
    return HumanMessage([{"type": "text", "text": text}, *blocks] if blocks else text)


async def _entries_within(scope: Scope, ns: str) -> list[ledger.Entry]:
    session = scope.session
    return await session.db.call(ledger.of_run, session.db, session.thread_id, session.run["id"], ns)


async def _writes_within(scope: Scope, ns: str) -> list[str]:
    entries = await _entries_within(scope, ns)
    return [shorten(f"{e.name}({as_text(e.args)})", 300) for e in entries if e.happened is not False]


async def standing_writes(scope: Scope) -> list[Call]:
    async def read() -> list[dict[str, Any]]:
        entries = await _entries_within(scope, scope.ns)
        undone = {entry.undoes for entry in entries if entry.happened}
        standing = (entry for entry in entries if not entry.undoes and entry.id not in undone)
        return [vars(Call.of(e.name, e.args, e.result or unknown_outcome(e.name))) for e in standing]

    return [Call(**call) for call in await tape.fact(scope, "writes", read)]

"""The `interrupt()` of a user's graph as requests, and their decisions as its resume value."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, cast

from langchain_core.messages import AIMessage, BaseMessage
from langgraph.types import Interrupt
from pydantic import ValidationError

from planloom.errors import DecisionError
from planloom.plumbing import pregel
from planloom.plumbing.data import as_text, clean, digest, explain, plain, shorten
from planloom.runtime.approvals import chat_ui, gate, inbox
from planloom.runtime.approvals.requests import (
    ALLOWED,
    Decision,
    DecisionRules,
    DecisionType,
    RequestType,
    StoredRequest,
    is_a_request,
    parse_decision,
)
from planloom.runtime.task import Task
from planloom.runtime.vault import Vault
from planloom.state.budget import Halt
from planloom.state.messages import PERSON_REPLIED, Action


async def open_for(task: Task, interrupts: Sequence[Interrupt], messages: Sequence[BaseMessage]) -> None:
    """Open the requests for those that are not the runtime's own. Raises `Halt` if one has been rejected."""
    scope, session = task.scope, task.scope.session
    seen = grouped(session.requests)
    for pause in interrupts if session.saver else ():
        group = seen.get(pause.id)
        if pause.id in (session.waits or ()):
            continue
        if group and (not group[0].terms.interrupt_id or group[0].terms.interrupt_task != task.ns):
            continue
        group = [await _open(task, pause, *asked) for asked in _what_it_asks(task, pause, messages)]
        if group[0].cancels_its_run:
            raise Halt("cancelled", "its interrupt was rejected")
        if pause.id in session.answers_sent:  # the graph has asked again, so that answer is spent
            await reopen(task, group, "")
        for stored in group:
            if session.requests[stored.request.id].status == "pending":
                await gate.announce(scope, session.requests[stored.request.id])
        session.interrupted_by.add(pause.id)


async def reopen_refused(task: Task, error: BaseException) -> bool:
    """The graph has refused an answer, which leaves its request open.

    Says whether that came from the inbox.
    """
    session = task.scope.session
    groups = grouped(session.requests)
    refused = [
        i for i in session.answers_sent if i in groups and groups[i][0].terms.interrupt_task == task.ns
    ]
    for interrupt_id in refused:
        why = explain(error) if isinstance(error, ValidationError) else str(error)
        await reopen(task, groups[interrupt_id], f"An answer was refused: {why}")
    return bool(refused) and not any(session.answers_sent[interrupt_id] for interrupt_id in refused)


async def reopen(task: Task, group: list[StoredRequest], why: str) -> None:
    session = task.scope.session
    for stored in group:
        reopened = await session.db.call(inbox.reopen, session.db, stored.request.id, why)
        await gate.announce(task.scope, reopened)


def decisions_in(value: object, group: list[StoredRequest]) -> dict[str, Decision]:
    """What a resume value for an interrupt says of each of its requests."""
    if group[0].request.type == "interrupt":
        return {group[0].request.id: Decision(type="answer", value=plain(value))}
    if not group[0].terms.is_batched:
        return {group[0].request.id: parse_decision(value)}
    decisions = value.get("decisions") if isinstance(value, Mapping) else None
    if not (isinstance(decisions, list | tuple) and len(decisions) == len(group)):
        raise DecisionError(
            f"This pause has {len(group)} action(s), so it takes {{'decisions': [...]}} with one "
            f"decision for each, in order; got {shorten(repr(value), 200)}."
        )
    return {
        stored.request.id: chat_ui.read_decision(decision, stored)
        for stored, decision in zip(group, decisions, strict=True)
    }


def is_refused_by_its_middleware(value: object, group: list[StoredRequest]) -> bool:
    """One that asks about a single call checks the decision itself, and raises an error of its own."""
    if group[0].request.type == "interrupt" or group[0].terms.is_batched:
        return False
    kind = value.get("type") if isinstance(value, Mapping) else None
    needed = {"edit": "edited_action", "respond": "message"}.get(str(kind), "type")
    return kind not in group[0].allowed or needed not in cast(Mapping[str, object], value)


def answers(requests: Mapping[str, StoredRequest], interrupt_ids: Iterable[str]) -> dict[str, Any]:
    """The resume value of each of these interrupts whose requests are all decided."""
    groups = grouped(requests)
    return {
        interrupt_id: _answer(group, decisions)
        for interrupt_id in interrupt_ids
        if (group := groups.get(interrupt_id))
        and group[0].terms.interrupt_id
        and not group[0].cancels_its_run
        if len(decisions := [stored.decision for stored in group if stored.decision]) == len(group)
    }


async def with_placeholders(
    vault: Vault, requests: Mapping[str, StoredRequest], resume: Mapping[str, object]
) -> dict[str, object]:
    """`HumanInTheLoopMiddleware` puts what a person typed into the messages."""
    reviews = {stored.terms.interrupt_id for stored in requests.values() if "answer" not in stored.allowed}
    return {key: await vault.hide_in(plain(said)) if key in reviews else said for key, said in resume.items()}


def grouped(requests: Mapping[str, StoredRequest]) -> dict[str, list[StoredRequest]]:
    """By the id of the interrupt that shows them."""
    groups: dict[str, list[StoredRequest]] = {}
    for request_id, stored in requests.items():
        groups.setdefault(stored.terms.interrupt_id or request_id, []).append(stored)
    return groups


def _answer(group: list[StoredRequest], decisions: list[Decision]) -> Any:
    if group[0].request.type == "interrupt":
        return decisions[0].value
    said = list(map(_for_the_middleware, decisions))
    return {"decisions": said} if group[0].terms.is_batched else said[0]


def _for_the_middleware(decision: Decision) -> dict[str, object]:
    """An approver's reply is marked as one. LangChain's own decisions, which name nobody, go as they came."""
    said = decision.model_dump(include={"type", "message", "edited_action"}, exclude_none=True)
    is_marked = decision.type == "respond" and decision.by
    return said | {"message": f"{decision.message}\n\n[{PERSON_REPLIED}]"} if is_marked else said


class _Asked(NamedTuple):
    kind: RequestType
    action: Action
    description: str
    terms: DecisionRules


def _what_it_asks(task: Task, pause: Interrupt, messages: Sequence[BaseMessage]) -> Iterator[_Asked]:
    value = plain(pause.value)
    schema = pause.response_schema if isinstance(pause.response_schema, dict) else None
    reply = next((message for message in reversed(messages) if isinstance(message, AIMessage)), AIMessage(""))
    match value:
        case {"action_requests": [*actions], "review_configs": [*reviews]} if (
            actions
            and len(actions) == len(reviews)
            and all(map(_is_review, actions, reviews))
            and not is_a_request(value)  # another agent's, which a node passes on
        ):
            calls = list(reply.tool_calls)
            for number, (action, review) in enumerate(zip(actions, reviews, strict=True)):
                asks = (action["name"], action["args"])
                call = next((c for c in calls if (c["name"], plain(c["args"])) == asks), None)
                calls = [other for other in calls if other is not call]
                terms = DecisionRules(allowed=review["allowed_decisions"], is_batched=True)
                yield _approval(
                    digest(pause.id, number), action | {"tool_call_id": call and call["id"]}, reply, terms
                )
        case {"type": "tool_approval", "tool_call_id": str(), "name": str(), "args": dict()} if (
            allowed := _decision_types(schema)
        ):
            yield _approval(pause.id, value, reply, DecisionRules(allowed=allowed))
        case _:
            name = pregel.task_position(task.config)[0]
            asked: Action = {
                "id": pause.id,
                "name": name,
                "args": {"value": value},
                "tool_call_id": "",
                "reason": "",
            }
            yield _Asked(
                "interrupt", asked, shorten(as_text(value), 4000), DecisionRules(answer_schema=schema)
            )


def _is_review(action: Any, review: Any) -> bool:
    match action, review:
        case {"name": str(), "args": dict()}, {"allowed_decisions": [*allowed]}:
            return bool(allowed) and all(kind in ALLOWED["tool_approval"] for kind in allowed)
    return False


def _decision_types(schema: dict[str, Any] | None) -> list[DecisionType]:
    """Those that the middleware's schema for one decision takes."""
    schema = schema or {}
    named = schema.get("discriminator", {}).get("mapping") or [
        schema.get("properties", {}).get("type", {}).get("const")
    ]
    return [kind for kind in ALLOWED["tool_approval"] if kind in named]


def _approval(request_id: str, asked: dict[str, Any], reply: AIMessage, terms: DecisionRules) -> _Asked:
    action: Action = {
        "id": request_id,
        "name": asked["name"],
        "args": asked["args"],
        "tool_call_id": asked["tool_call_id"] or "",
        "reason": shorten(clean(reply.text), 1000),
    }
    return _Asked("tool_approval", action, str(asked.get("description", "")), terms)


async def _open(
    task: Task, pause: Interrupt, kind: RequestType, action: Action, description: str, terms: DecisionRules
) -> StoredRequest:
    scope, session = task.scope, task.scope.session
    terms.interrupt_id, terms.interrupt_task = pause.id, task.ns
    tool = scope.config.toolbox.get(action["name"]) if kind == "tool_approval" else None
    if tool:
        terms.args_schema = tool.parameters.schema_for_edits
    expires_after = tool.conduct.expires_after if tool and "reject" in (terms.allowed or ()) else None
    action["nth"] = task.key_for(
        "interrupt", action["name"], action["args"], pregel.answers_given(task.config)
    )
    is_new = action["id"] not in session.requests
    # A copy of a thread has the same ids.
    if is_new and await session.db.call(inbox.find, session.db, action["id"]) is not None:
        action["id"] = scope.id_for(action["id"])
    return await gate.open_request(scope, kind, action, description, terms, expires_after=expires_after)

"""Turning `Command(resume=)` into recorded decisions, before the graph sees any of it."""

import re
from collections.abc import Mapping
from typing import Any, get_args

from langgraph.constants import END
from langgraph.types import Command, Interrupt

from planloom.errors import DecisionError, InputError
from planloom.plumbing import pregel
from planloom.plumbing.data import choices, plain, shorten
from planloom.runtime.approvals import chat_ui, inbox, interrupts
from planloom.runtime.approvals.requests import (
    Decision,
    DecisionType,
    StoredRequest,
    parse_decision,
    refused_edit,
)
from planloom.runtime.config import AgentConfig
from planloom.runtime.lifecycle.saving import RunSaver
from planloom.state.messages import failure_in
from planloom.storage import runs, steering
from planloom.storage.database import Database
from planloom.tools.toolbox import Call

WAITS_FOR = "planloom_waits_for"  # the one key of the interrupt that shows a wait


def without_waits(shown: list[Interrupt], answer: object) -> list[Interrupt]:
    """No resume value ends a wait. If it were let through, it would answer whatever the run asked next."""
    asking = [each for each in shown if not (isinstance(each.value, dict) and WAITS_FOR in each.value)]
    if shown and not asking and answer is not None and not is_keyed(answer):
        raise DecisionError(
            "This run waits for a time or a signal, so there is nothing to decide. "
            "Send a signal with Threads.signal(), or call resume() with no value."
        )
    return asking


def is_keyed(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and bool(value)
        and all(isinstance(k, str) and re.fullmatch("[0-9a-f]{32}", k) for k in value)
    )


def listed_decisions(value: object) -> list[dict[str, Any]]:
    """Those of `{"decisions": [...]}`, which is how LangChain's clients answer."""
    match value:
        case {"decisions": [*decisions], **rest} if not rest and all(map(_is_a_decision, decisions)):
            return decisions
    return []


def _is_a_decision(value: object) -> bool:
    return isinstance(value, dict) and value.get("type") in get_args(DecisionType)


async def record_resume(
    db: Database,
    config: AgentConfig,
    answers: Mapping[str, Any],
    requests: Mapping[str, StoredRequest],
    shown: list[Interrupt],
) -> None:
    """Record every answer that is for one of the run's requests, or raise and record none."""
    pauses, decisions, from_the_graph = interrupts.grouped(requests), dict[str, Decision](), list[str]()
    for key, value in answers.items():
        if key in pauses and pauses[key][0].terms.interrupt_id:
            if db.durable or not interrupts.is_refused_by_its_middleware(value, pauses[key]):
                decisions |= (said := interrupts.decisions_in(value, pauses[key]))
                from_the_graph += said
        elif key in requests:
            decisions[key] = decision = _decision_in(value, requests[key])
            if not isinstance(value, _Bare):
                decision.request = decision.request or key
            requests[key].require_pending()
        elif not any(key == pending.id for pending in shown):
            waiting = ", ".join(i for i, stored in requests.items() if stored.status == "pending") or "none"
            raise DecisionError(
                f"{shorten(key, 80)!r} is no request of this thread's run. Pending: {waiting}."
            )
    for request_id, decision in decisions.items():
        _check_edit(config, requests[request_id], decision)
    await db.call(inbox.decide, db, decisions, from_the_graph)


def address(value: Any, requests: Mapping[str, StoredRequest], shown: list[Interrupt]) -> dict[str, Any]:
    """A resume value, keyed by the request or the interrupt that it answers."""
    pauses = interrupts.grouped(requests)
    pending = [i for i, group in pauses.items() if any(stored.status == "pending" for stored in group)]
    takes_any_value = any(pauses[i][0].request.type == "interrupt" for i in pending)
    if is_keyed(value):
        return dict(value)
    if isinstance(value, dict) and "request" in value and not takes_any_value:
        return {str(value["request"]): value}
    listed = listed_decisions(value)
    named = {str(each.get("request")): {"decisions": [each]} for each in listed}
    are_ours = all(i in requests and not requests[i].terms.interrupt_id for i in named)
    if named and len(named) == len(listed) and are_ours and not takes_any_value:
        return named
    # What the caller was last shown counts, even if the inbox has decided it since.
    seen = list(dict.fromkeys([*(interrupt.id for interrupt in shown), *pending]))
    open_ids = [i for i in seen if i not in pauses or i in pending]
    if not (candidates := open_ids or seen[-1:] or list(pauses)[-1:]):
        raise DecisionError("Nothing is pending on this thread, so there is nothing to decide.")
    if len(candidates) > 1:
        raise DecisionError(
            f"{len(candidates)} requests are pending, so key each decision by its interrupt id: "
            f"Command(resume={{id: decision}}). The ids: {', '.join(candidates)}. "
            "If your client cannot, decide them in the inbox."
        )
    stored = requests.get(candidates[0])
    if not stored or stored.terms.interrupt_id:
        return {candidates[0]: value}
    if stored.status == "pending" and (why := _needs_its_id(stored, value, len(seen), requests)):
        raise DecisionError(
            f"{stored.request.name} {why}, so the decision must name it: key it by the interrupt id, "
            f"or add 'request': {stored.request.id!r}. If your client cannot, decide it in the inbox."
        )
    return {candidates[0]: _Bare(value) if isinstance(value, dict) else value}


def _decision_in(value: Any, stored: StoredRequest) -> Decision:
    """`ask_person` takes its answer as it is, too."""
    is_the_answer = "decisions" in (stored.terms.answer_schema or {}).get("properties", ())
    if (listed := listed_decisions(value)) and not is_the_answer:
        if len(listed) > 1:
            raise DecisionError(f"{stored.request.name} takes one decision, and got {len(listed)}.")
        return chat_ui.read_decision(listed[0], stored)
    if "answer" in stored.allowed and not _is_a_decision(value):
        return Decision(type="answer", value=plain(value))
    return parse_decision(value)


class _Bare(dict[str, Any]):
    """A decision that named no request."""


def _needs_its_id(
    stored: StoredRequest, value: Any, shown: int, requests: Mapping[str, StoredRequest]
) -> str | None:
    decision = _decision_in(value, stored)
    if stored.terms.irreversible:
        return "is irreversible"
    if shown > 1:
        return "was one of several requests"
    could_be_a_duplicate = any(
        t.decision == decision and not t.decision.request for t in requests.values() if t.decision
    )
    if stored.request.type == "unknown_outcome" and decision.type == "approve" and could_be_a_duplicate:
        return "may have happened already"
    return None


def explain_if_decided(db: Database, thread_id: str, value: Any) -> None:
    """A decision that lost a race should hear who won, rather than only that the thread is busy."""
    for request_id in value if is_keyed(value) else ():
        if (
            (stored := inbox.find(db, request_id))
            and stored.request.thread_id == thread_id
            and not stored.terms.interrupt_id
        ):
            stored.require_pending()


async def from_parent(
    conf: dict[str, Any],
    saver: RunSaver,
    requests: Mapping[str, StoredRequest],
    shown: list[Interrupt],
) -> dict[str, Any]:
    """The answers in a resume that was given to the user's graph above us."""
    if pregel.node_attempt(conf) > 1:
        return {}  # the first attempt recorded them
    ours = {*requests, *(pending.id for pending in shown)}
    if (keyed := conf.get(pregel.keys.CONFIG_KEY_RESUME_MAP)) is not None:
        return {request_id: value for request_id, value in keyed.items() if request_id in ours}
    if not shown or (bare := pregel.parents_bare_resume(conf, consume=True)) is None:
        return {}
    # LangGraph keeps a bare value with the parent's checkpoint, where it would answer our next request too.
    parent = pregel.checkpoint_at(conf, "", conf["checkpoint_map"][""])
    await saver.aput_writes(parent, [(pregel.keys.RESUME, None)], pregel.keys.NULL_TASK_ID)
    return address(bare, requests, shown)


def _check_edit(config: AgentConfig, stored: StoredRequest, decision: Decision) -> None:
    request, edit = stored.request, decision.edited_action
    if (
        edit
        and request.type == "tool_approval"
        and (toolbox := config.toolbox_of(request.agent, request.name))
    ):
        if not toolbox.get(edit.name):
            raise refused_edit(f"there is no tool {edit.name!r}. {choices(edit.name, toolbox.names)}")
        if not isinstance(checked := toolbox.check(edit.name, edit.args), Call):
            raise refused_edit(failure_in(checked)["error"])


def is_a_dismissal(given: object) -> bool:
    """As from "Mark as Resolved" in Agent Chat UI."""
    return isinstance(given, Command) and given.goto in (END, [END]) and given.resume is given.update is None


def dismiss(db: Database, thread_id: str, run_id: str) -> bool:
    """Cancel the run, if it waits for a decision. A node's own `interrupt()` is left to LangGraph."""
    requests = inbox.current(db, thread_id, run_id).values()
    if waits := any(s.status == "pending" and s.request.type != "interrupt" for s in requests):
        steering.remove(db, thread_id)
        runs.cancel(db, thread_id, "id = ?", run_id)
        inbox.close(db, thread_id, run_id, "its run was cancelled")
    return waits


def require_no_stale_click(given: object, requests: Mapping[str, StoredRequest]) -> None:
    """At an earlier checkpoint. It is from a window that was left open, and is not meant as a rewind."""
    is_a_click = is_a_dismissal(given) or (isinstance(given, Command) and listed_decisions(given.resume))
    if is_a_click and any(not stored.terms.interrupt_id for stored in requests.values()):
        raise DecisionError("The thread has moved on since this was shown. Reload it, and decide again.")


def require_a_decision(command: Command[Any]) -> None:
    if is_a_dismissal(command):
        return
    if command.update is not None or command.goto:
        raise InputError("A pattern takes only Command(resume=...). To change its state, use update_state().")
    if command.resume is None or command.resume == {}:
        raise DecisionError("Command(resume=) holds no decision. To carry on without one, call resume().")


def for_the_graph(
    given: Mapping[str, Any], requests: Mapping[str, StoredRequest], shown: list[Interrupt]
) -> tuple[dict[str, Any], dict[str, bool]]:
    """The resume value; and for each user's interrupt in it, whether the caller answered it just now."""
    pauses, shown_ids = interrupts.grouped(requests), [pause.id for pause in shown]
    decided = interrupts.answers(requests, shown_ids)
    resume = dict(decided)
    for key, value in given.items():
        if key not in pauses:
            if key not in requests:  # a tool's own interrupt, in a pattern
                resume[key] = value
        elif not (terms := pauses[key][0].terms).interrupt_id:
            resume[key] = "decided"  # its node reads the decision from its row
        elif not terms.is_batched and key in shown_ids:
            resume[key] = value  # as it was given, which need not be plain data
    return resume, {key: key in given for key in decided}

"""A thread's messages as a chat window shows them, read without its agent's code."""

from itertools import zip_longest
from typing import TYPE_CHECKING, cast

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage

from planloom.agents.inspection import stored_state
from planloom.errors import UnknownThreadError
from planloom.plumbing import pregel
from planloom.runtime.lifecycle.inputs import messages_in
from planloom.runtime.steering import as_message
from planloom.state.messages import is_note, note_kind
from planloom.storage import placeholders, queue, runs, steering
from planloom.storage.checkpoints import OpaqueSerializer
from planloom.storage.sqlite.database import Sqlite

if TYPE_CHECKING:
    from planloom.storage.postgres.database import Postgres


def conversation_on(db: "Postgres | Sqlite", thread_id: str) -> list[AnyMessage]:
    # In the order in which a message moves, so that one which moves meanwhile is not missed.
    steers = steering.waiting(db, thread_id)
    queued = [sent for sent in queue.waiting(db, thread_id) if not _has_ended(db, thread_id, sent)]
    last = runs.latest(db, thread_id)
    state = stored_state(db, thread_id) or (stored_state(db, thread_id, last.ns) if last and last.ns else {})
    if not (state or last or queued):
        raise UnknownThreadError(f"There is no thread {thread_id!r} in {db.label}.")
    run_ids = [sent.run_id for sent in queued]
    if (saved_run := (state.get("run") or {}).get("id")) in run_ids:
        queued = queued[run_ids.index(saved_run) + 1 :]
    saved = pregel.merge_messages([], [state.get("messages", [])])
    coming = [*map(as_message, steers), *(message for sent in queued for message in _messages_of(sent))]
    known = {message.id for message in saved}
    unsaved = {message.id: message for message in coming if message.id not in known}
    kept = (message for message, then in zip_longest(saved, saved[1:]) if not _is_taken_back(message, then))
    shown = [message for message in (*kept, *unsaved.values()) if _is_shown(message)]
    return placeholders.for_the_user(db, thread_id, shown)


def _has_ended(db: "Postgres | Sqlite", thread_id: str, sent: queue.Submission) -> bool:
    row = runs.find(db, thread_id, sent.run_id)
    return bool(row and row.status not in runs.UNFINISHED_STATUSES)


def _messages_of(sent: queue.Submission) -> list[AnyMessage]:
    given = OpaqueSerializer().unpack(sent.message.get("input"))
    messages = [HumanMessage(sent.message["task"])] if given is None else messages_in(given)
    return [
        cast(AnyMessage, message.model_copy(update={"id": message.id or f"{sent.run_id}-{n}"}))
        for n, message in enumerate(messages)
    ]


def _is_shown(message: AnyMessage) -> bool:
    is_summary = message.additional_kwargs.get("lc_source") == "summarization"  # LangChain's middleware's
    return message.type in ("human", "ai", "tool") and not (is_note(message) or is_summary)


def _is_taken_back(message: AnyMessage, following: AnyMessage | None) -> bool:
    """An answer that failed its check or broke off, as our word straight after it shows."""
    is_answer = isinstance(message, AIMessage) and not message.tool_calls
    return is_answer and following is not None and note_kind(following) in ("feedback", "unusable", "closing")

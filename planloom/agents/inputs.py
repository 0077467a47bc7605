"""Checking what a caller sends, and making a new run of it."""

import copy
import json
import uuid
from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, convert_to_messages, message_chunk_to_message

from planloom.errors import InputError
from planloom.harness.setup import Harness, Recalled
from planloom.plumbing.data import clean, plain, shorten
from planloom.state.agent import FORMAT, RunInfo
from planloom.state.exposure import stamp, stamped_on
from planloom.state.limits import CONTEXT_CHARACTERS, INPUT_CHARACTERS, THREAD_ID_CHARACTERS
from planloom.state.messages import note

CALLER_KEYS = ("user", "tenant", "context")


def checked_thread_id(given: object) -> str:
    thread_id = str(uuid.uuid4() if given is None else given)
    if not 0 < len(thread_id) <= THREAD_ID_CHARACTERS or "\0" in thread_id or clean(thread_id) != thread_id:
        raise InputError(
            f"A thread_id is 1 to {THREAD_ID_CHARACTERS} characters of text, with no NUL; this one has "
            f"{len(thread_id)}: {shorten(repr(thread_id), 60)}."
        )
    return thread_id


def as_input(task: object) -> dict[str, Any]:
    if not isinstance(task, str):
        raise InputError(f"The task must be text, not a {type(task).__name__}. For messages, use invoke().")
    return {"messages": [("user", task)]}


def read_messages(given: object) -> list[BaseMessage]:
    raw = given.get("messages") if isinstance(given, Mapping) else getattr(given, "messages", None)
    try:
        parsed = convert_to_messages(raw if isinstance(raw, list) else [raw] if raw else [])
    except (ValueError, NotImplementedError, TypeError, KeyError) as error:
        raise InputError(f"The input's messages cannot be read: {shorten(str(error), 300)}") from None
    if not any(message.text.strip() or not isinstance(message.content, str) for message in parsed):
        raise InputError("There is no task. Pass it as run('...'), or as {'messages': [('user', '...')]}.")
    if (size := sum(len(message.text) for message in parsed)) > INPUT_CHARACTERS:
        raise InputError(
            f"The input has {size:,} characters, and the limit is {INPUT_CHARACTERS:,}. "
            "Give the agent a tool that reads it instead."
        )
    return [_storable(message_chunk_to_message(message)) for message in parsed]


def new_run(
    harness: Harness, messages: list[BaseMessage], caller: Mapping[str, Any], task: str | None
) -> RunInfo:
    asked = next((message for message in reversed(messages) if message.type == "human"), messages[-1])
    user, tenant, context = (_plain_data(key, caller.get(key)) for key in CALLER_KEYS)
    return {
        "id": uuid.uuid4().hex,
        "task": task or str(asked.text),
        "user": user,
        "tenant": tenant,
        "context": context,
        "replaces": [],
        "forked_from": [],
        "has_old_review": False,
        "first_step": -1,
        "format": FORMAT,
        "shape": harness.shape,
    }


def with_recalled(messages: list[BaseMessage], recalled: Recalled | None) -> list[BaseMessage]:
    """What is recalled goes just before the task, where every pattern reads it and a resume finds it."""
    if not recalled:
        return messages
    stamp(message := note("recalled", recalled["text"]), recalled["exposure"])
    asked = max((n for n, message in enumerate(messages) if message.type == "human"), default=0)
    return [*messages[:asked], message, *messages[asked:]]


def starting_state(harness: Harness, run: RunInfo, messages: list[BaseMessage]) -> dict[str, Any]:
    state = {**copy.deepcopy(harness.fresh_state), "messages": messages, "run": run, "outcome": None}
    return state | {"exposure": exposure} if (exposure := stamped_on(messages)) else state


def continuing_state(run: RunInfo) -> dict[str, Any]:
    """The input that sends a run which hit its budget back to work, with all else as it was."""
    go_on = note("go_on", "The budget has been raised, and you may call tools again. Carry on with the task.")
    return {"messages": [go_on], "run": run, "outcome": None}


def _storable(message: BaseMessage) -> BaseMessage:
    changes = {"content": plain(message.content), "id": message.id or str(uuid.uuid4())}
    if isinstance(message, AIMessage):
        changes["tool_calls"] = plain(message.tool_calls)
    return message.model_copy(update=changes)


def _plain_data(name: str, value: Any) -> Any:
    try:
        size = len(json.dumps(value))
    except (TypeError, ValueError) as error:
        raise InputError(
            f"{name}= is saved with the run, so it must be plain JSON data ({error}). Pass an id, and look "
            "the object up in your tool."
        ) from None
    if size > CONTEXT_CHARACTERS:
        raise InputError(
            f"{name}= has {size:,} characters, and the limit is {CONTEXT_CHARACTERS:,}. Pass an id."
        )
    return plain(value)

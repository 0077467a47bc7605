"""Checking what a caller sends, and making a new run of it."""

import copy
import json
import logging
import re
import uuid
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any, TypeAlias, cast

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    HumanMessage,
    convert_to_messages,
    message_chunk_to_message,
)
from pydantic import JsonValue

from planloom.errors import BlockedError, ConfigError, InputError, UnknownThreadError
from planloom.plumbing.data import as_text, clean, plain, shorten
from planloom.runtime import guards
from planloom.runtime.config import AgentConfig, GraphFacts, Recalled
from planloom.runtime.scope import RunOptions
from planloom.runtime.vault import Vault
from planloom.state.agent import CONTEXT_CHARACTERS, FORMAT, INPUT_CHARACTERS, THREAD_ID_CHARACTERS, RunInfo
from planloom.state.messages import note
from planloom.storage.checkpoints import StrictSerializer, is_json
from planloom.storage.leases import Lease
from planloom.storage.owners import OPERATOR, Caller

Content: TypeAlias = str | Sequence[str | Mapping[str, object]]  # text, or content blocks
TaskInput: TypeAlias = Content | Mapping[str, object]  # or the graph's own input

CALLER_KEYS = ("user", "tenant", "context")
# Under `configurable`, these are LangGraph's and its server's. It stores none that starts with "__".
_NOT_THE_CALLERS = re.compile(r"__|langgraph_|checkpoint_(id|ns|map)$|(thread|run|task|graph|assistant)_id$")
_UNREADABLE = (ValueError, NotImplementedError, TypeError, KeyError)  # from `convert_to_messages`

log = logging.getLogger("planloom")


def checked_thread_id(given: object) -> str:
    thread_id = str(uuid.uuid4() if given is None else given)
    if not 0 < len(thread_id) <= THREAD_ID_CHARACTERS or "\0" in thread_id or clean(thread_id) != thread_id:
        raise InputError(
            f"A thread_id is 1 to {THREAD_ID_CHARACTERS} characters of text, with no NUL; this one has "
            f"{len(thread_id)}: {shorten(repr(thread_id), 60)}."
        )
    return thread_id


def named_thread_id(given: object) -> str:
    """Of a thread that must exist already."""
    if given is None:
        raise UnknownThreadError("thread_id is None. Give the id of a thread, as in run.thread_id.")
    return checked_thread_id(given)


def as_input(task: object, graph: GraphFacts) -> dict[str, Any]:
    """Text or content blocks are the user's message. A dict is the graph's input."""
    if isinstance(task, dict):
        return task
    if not isinstance(task, str | list):
        raise InputError(
            f"The task must be text, a list of content blocks or a dict; got a {type(task).__name__}."
        )
    if graph.is_pattern or "messages" in graph.input_keys:
        if isinstance(task, list) and not all(
            isinstance(b, str) or (isinstance(b, dict) and "type" in b) for b in task
        ):
            raise InputError("A list is a task's content blocks. For messages, pass {'messages': [...]}.")
        return {"messages": [HumanMessage(task)]}
    with suppress(ValueError, TypeError):  # as from a command line, or a file of cases
        if isinstance(given := json.loads(cast(str, task)), dict):
            return given
    keys = ", ".join(graph.input_keys)
    raise InputError(
        f"This graph has no messages, so its task is a dict, or a JSON object, with its keys: {keys}."
    )


def read_messages(given: object) -> list[BaseMessage]:
    try:
        parsed = _parsed_messages(given)
    except _UNREADABLE as error:
        raise InputError(f"The input's messages cannot be read: {shorten(str(error), 300)}") from None
    if not any(m.content.strip() if isinstance(m.content, str) else m.content for m in parsed):
        raise InputError("There is no task. Pass it as run('...'), or as {'messages': [('user', '...')]}.")
    if (size := sum(len(message.text) for message in parsed)) > INPUT_CHARACTERS:
        raise InputError(
            f"The input has {size:,} characters, and the limit is {INPUT_CHARACTERS:,}. "
            "Give the agent a tool that reads it instead."
        )
    return [_storable(message_chunk_to_message(message)) for message in parsed]


def require_only_messages(given: object) -> None:
    """A pattern has no use for other keys, though an earlier result may be sent back whole."""
    if not isinstance(given, Mapping) or (isinstance(run := given.get("run"), dict) and "shape" in run):
        return
    if others := [key for key in given if key != "messages"]:
        raise InputError(
            f"A pattern's input has only `messages`, and this has {shorten(repr(others), 200)} too. Pass "
            "data for its tools as context=, or keep state of your own with create_agent or from_graph."
        )


def keys_to_keep(config: AgentConfig, conf: Mapping[str, object]) -> dict[str, JsonValue]:
    """The caller's own plain values under `configurable`, which a resume gets back."""
    kept = dict[str, JsonValue]()
    for key, value in conf.items():
        is_in_the_run = config.graph.is_pattern and key in CALLER_KEYS
        if not isinstance(key, str) or _NOT_THE_CALLERS.match(key) or is_in_the_run or not is_json(value):
            continue
        if len(json.dumps(value)) > CONTEXT_CHARACTERS:
            log.warning("configurable[%r] is too large to save, so give it again on each resume", key)
        else:
            kept[key] = cast(JsonValue, value)
    return kept


def new_run(config: AgentConfig, task: str, caller: Mapping[str, Any]) -> RunInfo:
    user, tenant, context = (_plain_data(key, caller.get(key)) for key in CALLER_KEYS)
    return {
        "id": uuid.uuid4().hex,
        "task": task,
        "user": user,
        "tenant": tenant,
        "context": context,
        "replaces": [],
        "forked_from": [],
        "has_old_review": False,
        "first_step": -1,
        "format": FORMAT,
        "shape": config.graph.shape,
    }


def task_in(messages: Sequence[BaseMessage]) -> str:
    asked = next((message for message in reversed(messages) if message.type == "human"), messages[-1])
    return str(asked.text)


async def screened_input(config: AgentConfig, given: Any, vault: Vault | None) -> tuple[Any, str]:
    """The input to a user's graph, changed only by the guards, and the task that it sets."""
    messages = messages_in(given)
    if not (guards.task_checks(config, vault) or (vault and messages)):
        return given, clean(task_in(messages) if messages else shorten(as_text(given), CONTEXT_CHARACTERS))
    if messages:
        messages = await guards.screen_messages(config, messages, vault)
        return with_messages(given, messages), clean(task_in(messages))
    if (task := await guards.screen_task(config, text := as_text(given), vault)) != text:
        try:
            given = json.loads(task)
        except ValueError:
            raise BlockedError("A guard rewrote the graph's input into something that is not JSON.") from None
    return given, task


def messages_in(given: object) -> list[BaseMessage]:
    """None, if a user's graph keeps something else under that name. What it refuses is its own to say."""
    try:
        return _parsed_messages(given)
    except _UNREADABLE:
        return []


def with_messages(given: Any, messages: list[BaseMessage]) -> dict[str, Any]:
    return {**(given if isinstance(given, Mapping) else vars(given)), "messages": messages}


def packed_context(config: AgentConfig, context: object) -> Any:
    """As it is saved with a run, or None if it cannot be."""
    with suppress(ConfigError, InputError):
        return _plain_data("context", StrictSerializer(config.graph.types).pack(context))
    return None


def add_context(config: AgentConfig, run: RunInfo, options: RunOptions, *, can_keep: bool) -> None:
    """Save what was given as `context=` with the run, or note that a resume must bring it."""
    if options.context is None or (config.graph.is_pattern and run["context"] is not None):
        return
    if (can_keep or config.graph.is_pattern) and not options.needs_no_context:
        run["context"] = packed_context(config, options.context)
    if run["context"] is None:
        run["needs_context"] = True


def context_of(config: AgentConfig, run: RunInfo, options: RunOptions, lease: Lease) -> object:
    """A pattern keeps the one that it began with. A user's graph takes each call's, as in LangGraph."""
    if options.context is not None and not (config.graph.is_pattern and run["context"] is not None):
        return options.context
    if run.get("needs_context") and lease.db.durable and not options.needs_no_context:
        raise InputError(
            f"The context of thread {lease.thread_id!r} could not be saved. Give it again, with context=."
        )
    return StrictSerializer(config.graph.types).unpack(run["context"])


def caller_in(conf: Mapping[str, Any]) -> dict[str, Any]:
    """A user's graph may have its own use for these keys, and for objects under them."""
    return {key: conf[key] for key in ("user", "tenant") if key in conf and plain(conf[key]) == conf[key]}


def caller_of(conf: Mapping[str, Any], options: RunOptions | None = None) -> Caller:
    """Whom the call names."""
    named = conf if options is None or options.caller is None else options.caller
    is_operator = named.get("tenant") is None and named.get("user") is None
    return OPERATOR if is_operator else Caller.of(named.get("tenant"), named.get("user"))


def with_recalled(messages: list[BaseMessage], recalled: Recalled | None) -> list[BaseMessage]:
    """What is recalled goes just before the task, where every pattern reads it and a resume finds it."""
    if not recalled:
        return messages
    guards.stamp(message := note("recalled", recalled["text"]), recalled["exposure"])
    asked = max((n for n, message in enumerate(messages) if message.type == "human"), default=0)
    return [*messages[:asked], message, *messages[asked:]]


def starting_state(config: AgentConfig, run: RunInfo, messages: list[BaseMessage]) -> dict[str, Any]:
    state = {**copy.deepcopy(config.graph.fresh_state), "messages": messages, "run": run, "outcome": None}
    return state | {"exposure": exposure} if (exposure := guards.stamped_on(messages)) else state


def continuing_state(run: RunInfo) -> dict[str, Any]:
    """The input that sends a run which hit its budget back to work, with all else as it was."""
    go_on = note("go_on", "The budget has been raised, and you may call tools again. Carry on with the task.")
    return {"messages": [go_on], "run": run, "outcome": None}


def _parsed_messages(given: object) -> list[BaseMessage]:
    raw = given.get("messages") if isinstance(given, Mapping) else getattr(given, "messages", None)
    return convert_to_messages(raw if isinstance(raw, list) else [raw] if raw else [])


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


async def queued_run(
    config: AgentConfig, task: object, caller: dict[str, Any], vault: Vault | None
) -> tuple[RunInfo, Any]:
    """A run for a worker to start, and its input, packed. What could be refused later is refused now."""
    given = as_input(task, config.graph)
    if config.graph.is_pattern:
        messages = read_messages(given)
        require_only_messages(given)
        given = {"messages": messages}
    elif caller["context"] is not None:
        caller = caller | {"context": packed_context(config, caller["context"])}
        if caller["context"] is None:
            raise InputError(
                "A worker needs a context that can be saved: plain data, or the graph's context_schema."
            )
    given, asked = await screened_input(config, given, vault)
    run = new_run(config, asked, caller)
    if config.memory:
        config.memory.require_owner(run)
    is_text = isinstance(task, str) and messages_in(given)
    return run, None if is_text else StrictSerializer(config.graph.types).pack(given)

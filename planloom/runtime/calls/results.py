"""From what a tool returned or raised to a result that can be stored, and back to what LangChain expects."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage
from langchain_core.tools import ToolException
from langgraph.types import Command

from planloom.errors import BlockedError, ConfigError, ToolError
from planloom.plumbing.data import as_text, clean, plain, shorten, text_of
from planloom.plumbing.failures import is_transient, pack_error
from planloom.runtime import guards
from planloom.runtime.calls import offload
from planloom.runtime.scope import Scope
from planloom.state.messages import (
    INVALID_RESULT,
    Action,
    Result,
    failure,
    failure_in,
    has_media,
    parts_of,
    reply_in,
    result_message,
    success,
)
from planloom.tools.tool import Noted, Tool


async def result_of_value(
    scope: Scope, tool: Tool[..., Any], value: object, tool_call_id: str = ""
) -> Result:
    """Guarded before any of it is stored, and of bounded size.

    A `ToolMessage` in `value` is changed to match.
    """
    if isinstance(value, Noted):
        return with_note(await result_of_value(scope, tool, value.value, tool_call_id), value.note)
    if not parts_of(value):
        return await _screened(scope, tool, value)
    reply = reply_in(value, tool_call_id)
    result = await _screened(scope, tool, said := reply.content if reply else "")
    if reply and result["value"] != said:
        reply.content = result_message(result, tool.name, tool_call_id).content
    if reply and reply.status == "error":
        result = failure("tool_error", reply.text, "")
    extras = reply and (reply.artifact is not None or reply.additional_kwargs or reply.response_metadata)
    is_text_alone = value is reply and result["ok"] and isinstance(said, str) and not extras
    return result if is_text_alone else result | {"returned": _packed(scope, value, reply)}


async def result_of_error(
    scope: Scope, tool: Tool[..., Any], error: Exception, *, is_raised: bool = False
) -> Result:
    result = await guards.screened_error(scope, tool.name, describe(error, tool))
    return result | {"raised": pack_error(error, failure_in(result)["error"])} if is_raised else result


async def result_of_invalid(scope: Scope, tool: Tool[..., Any], fault: str, given: Result) -> Result:
    """Our own words are kept from the guards, since the model must learn that a write has happened."""
    screened = await guards.screened_error(scope, tool.name, failure("", shorten(fault, 2000), ""))
    fault = failure_in(screened)["error"]
    if not tool.writes:
        return failure(INVALID_RESULT, f"The result of {tool.name} is invalid: {fault}", "Do not rely on it.")
    said = f"{tool.name} ran, and its action has happened, but its result is invalid: {fault}"
    hint = "Do not call it again. Say that it was done, and that its result could not be read."
    return {**failure(INVALID_RESULT, said, hint), "invalid": given}


def with_note(result: Result, note: str | None) -> Result:
    """It goes before any that the result has."""
    return result | {"note": f"{note} {result.get('note', '')}".strip()} if note else result


def describe(error: Exception, tool: Tool[..., Any]) -> Result:
    message = shorten(text_of(error), 2000)
    if isinstance(error, TimeoutError) and not message:
        message = f"{tool.name} timed out after {tool.conduct.timeout} seconds."
    if isinstance(error, ToolError) and error.hint:
        hint = clean(error.hint)
    elif tool.writes and not isinstance(error, ToolError | ToolException):
        hint = "It may have had an effect before it failed. Check before you call it again."
    elif is_transient(error):
        hint = "The failure may pass. Try another way, or say that it is unavailable."
    else:
        hint = "Correct the arguments or try another way. The same call will fail again."
    return failure(type(error).__name__, message or type(error).__name__, hint)


async def bounded(scope: Scope, value: Any) -> Result:
    """Plain data as a result. Only a pattern can page through a large one, so only there is it offloaded."""
    if not scope.config.graph.is_pattern or len(as_text(value)) <= scope.longest_result or has_media(value):
        return success(value)
    return await offload.offloaded(scope, value, scope.longest_result)


def returned_by(scope: Scope, result: Result, action: Action, live: object = None) -> Any:
    """The `ToolMessage`, `Command` or list of those that a result stands for, as an answer to this call."""
    if not (parts_of(live) or "returned" in result):
        return result_message(result, action["name"], action["tool_call_id"])
    returned = live if parts_of(live) else scope.serde.unpack(result["returned"])
    if reply := reply_in(returned, action["tool_call_id"]):
        if returned is not live:  # a model that was asked again gives its calls new ids
            reply.tool_call_id = action["tool_call_id"]
        if "note" in result and "aside" not in result:
            told = f"\n\n[{result['note']}]"
            reply.content = reply.content + told if isinstance(reply.content, str) else [*reply.content, told]
    return returned


async def _screened(scope: Scope, tool: Tool[..., Any], value: object) -> Result:
    try:
        value = await guards.screen_result(scope, tool.name, plain(value))
    except BlockedError as blocked:
        if tool.writes:  # it happened, and a failure would invite the model to do it again
            return success(f"{tool.name} ran. {blocked}")
        hint = "It ran, and may have acted. Do not repeat it." if tool.agent else "Go on without it."
        return failure("blocked", str(blocked), hint)
    return await bounded(scope, value)


def _packed(scope: Scope, value: object, reply: ToolMessage | None) -> Any:
    """The tool has run, so what cannot be stored as it is must be stored as plain data."""
    with suppress(ConfigError):
        return scope.serde.pack(value)
    if reply and scope.session.db.durable:  # its graph is about to save this very message
        reply.artifact = plain(reply.artifact)
    parts = [_with_plain_data(part) for part in parts_of(value)]
    return scope.serde.pack(parts if isinstance(value, list) else parts[0])


def _with_plain_data(value: Any, levels: int = 4) -> Any:
    """A command holds its messages only a few levels down, and what lies deeper may be circular."""
    match value:
        case Command():
            return replace(value, update=_with_plain_data(value.update, levels))
        case ToolMessage():
            fields = ("content", "artifact", "additional_kwargs", "response_metadata")
            return value.model_copy(update={name: plain(getattr(value, name)) for name in fields})
        case dict() if levels:
            return {key: _with_plain_data(item, levels - 1) for key, item in value.items()}
        case list() if levels:
            return [_with_plain_data(item, levels - 1) for item in value]
    return value if isinstance(value, BaseMessage) else plain(value)


def reply_of(scope: Scope, result: Result, action: Action, message_id: str | None = None) -> ToolMessage:
    """The result as one message, with any artifact."""
    message = result_message(result, action["name"], action["tool_call_id"], message_id)
    if "returned" in result and (
        reply := reply_in(scope.serde.unpack(result["returned"]), action["tool_call_id"])
    ):
        message.artifact = reply.artifact
    return message


def commands_in(scope: Scope, result: Result, tool_call_id: str) -> list[Command[Any]]:
    """What the tool asked of its graph, besides its reply."""
    returned = scope.serde.unpack(result["returned"]) if "returned" in result else None
    reply = reply_in(returned, tool_call_id)

    def without_reply(command: Command[Any]) -> Command[Any]:
        if command.graph or not (
            isinstance(command.update, dict) and isinstance(written := command.update.get("messages"), list)
        ):
            return command
        return replace(command, update=command.update | {"messages": [m for m in written if m is not reply]})

    return [without_reply(part) for part in parts_of(returned) if isinstance(part, Command)]

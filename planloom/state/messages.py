"""Messages: tool calls and their results, our notes to the model, and reading a conversation back."""

import uuid
from collections.abc import Iterator, Sequence
from typing import Any, Literal, NotRequired, cast

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolMessage
from langgraph.types import Command
from typing_extensions import TypedDict

from planloom.plumbing.data import as_text

UNKNOWN_OUTCOME = "unknown_outcome"
# Follows a reply to a tool approval, which would otherwise read as the tool's own success.
PERSON_REPLIED = "The tool did not run. A person wrote this in reply to your call."


class Action(TypedDict):
    """One tool call. `id` is ours, and the same on every resume; `tool_call_id` is the model's."""

    id: str
    name: str
    args: dict[str, Any]
    tool_call_id: str
    reason: str
    continues: NotRequired[str]  # a halted child's namespace
    nth: NotRequired[int]  # its place among a program's calls
    shown_as: NotRequired[str]  # the id of the message that will hold its result


class Result(TypedDict):
    """A tool's return value as plain data, or for a failure `{"error", "type", "hint"}`."""

    ok: bool
    value: object
    note: NotRequired[str]  # something the model must know besides, such as an edit by a person
    aside: NotRequired[str]  # the id of the stored whole, when `value` is only its head
    halted: NotRequired[str]  # the budget that ran out before a child could end
    found: NotRequired[list[str]]  # hidden tools that the model is shown from now on
    child_ns: NotRequired[str]  # where that child goes on from
    returned: NotRequired[Any]  # packed: the `ToolMessage` or `Command`, where `value` does not say it all
    raised: NotRequired[dict[str, Any]]  # the exception, where a replay must raise it to middleware
    invalid: NotRequired["Result"]  # what a write gave that failed `validate_result`, for its undo


class Failure(TypedDict):
    error: str
    type: str
    hint: str


def failure_in(result: Result) -> Failure:
    """The value of a result that is not `ok`."""
    return cast(Failure, result["value"])


def is_a_persons_reply(result: Result) -> bool:
    """To a request for approval. It is `ok`, though the tool did not run."""
    return PERSON_REPLIED in result.get("note", "")


def success(value: object) -> Result:
    return {"ok": True, "value": value}


INVALID_RESULT = "invalid_result"
HELD = "held_back"  # the kind of failure of a write whose input gave nothing to act on


def failure(kind: str, error: str, hint: str) -> Result:
    return {"ok": False, "value": {"error": error, "type": kind, "hint": hint}}


# How a reply ended. Only one that is "whole" may be acted on.
EndingKind = Literal["whole", "cut_off", "refused", "paused", "malformed", "failed", "unknown"]
BROKEN = "broken_stream"  # our word for the ending of a stream that gave none
TRIMMED = "planloom_trimmed"  # in the metadata of a reply whose calls we took out
STEERED = "planloom_steered"  # in the metadata of a message that was sent to a run under way
NO_REPLY = "(no reply)"  # providers refuse an empty message in the history

_ENDING_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason")
_CALL_BLOCKS = ("tool_use", "function_call", "tool_call", "invalid_tool_call")

# On the safe side: English prose runs at four bytes a token, JSON and code nearer three.
BYTES_PER_TOKEN = 3
_PER_MESSAGE = 4
_PER_IMAGE = 1_500
_MEDIA = ("image", "image_url", "audio", "file")


def note(kind: str, text: str) -> HumanMessage:
    """The runtime's word to the model. It is a user message, as providers refuse a late system message."""
    # LangChain's Agent Chat UI hides a message whose id starts so.
    return HumanMessage(text, id=f"do-not-render-{uuid.uuid4()}", response_metadata={"planloom": kind})


def note_kind(message: BaseMessage) -> str | None:
    return message.response_metadata.get("planloom")


def is_note(message: object) -> bool:
    """Whether it only looks like the user's."""
    return isinstance(message, HumanMessage) and note_kind(message) is not None


def this_run(messages: Sequence[AnyMessage]) -> Iterator[AnyMessage]:
    """The messages since the user last spoke, newest first."""
    for message in reversed(messages):
        if message.type == "human" and not (note_kind(message) or STEERED in message.response_metadata):
            return
        yield message


def conversation(messages: Sequence[AnyMessage]) -> list[AnyMessage]:
    """The messages up to the one that started this run."""
    return list(messages[: len(messages) - sum(1 for _ in this_run(messages))])


def with_addition(messages: list[AnyMessage], text: str) -> list[AnyMessage]:
    """The conversation with `text` added to its last message, which keeps any images in that."""
    if not text:
        return messages
    content = messages[-1].content
    added = content + text if isinstance(content, str) else [*content, {"type": "text", "text": text}]
    return [*messages[:-1], HumanMessage(added)]


def is_media(block: object) -> bool:
    return isinstance(block, dict) and block.get("type") in (*_MEDIA, "input_audio")


def has_media(value: object) -> bool:
    """Whether a tool returned content blocks that the model must get as they are, not as JSON text."""
    if not (isinstance(value, list) and all(isinstance(block, dict) for block in value)):
        return False
    kinds = {str(block.get("type")) for block in value}
    sourced = any(block.keys() & {"base64", "image_url", "source"} for block in value)
    return sourced and kinds <= {"text", *_MEDIA} and kinds != {"text"}


def result_text(result: Result) -> str:
    text = as_text(result["value"])
    return f"{text}\n\n[{result['note']}]" if "note" in result else text


def result_message(
    result: Result, name: str, tool_call_id: str, message_id: str | None = None
) -> ToolMessage:
    value, notes = (
        result["value"],
        [{"type": "text", "text": f"[{result['note']}]"}] if "note" in result else [],
    )
    return ToolMessage(
        [*cast(list[Any], value), *notes] if has_media(value) else result_text(result),
        id=message_id,
        name=name,
        tool_call_id=tool_call_id,
        status="success" if result["ok"] else "error",
        artifact={"found": result["found"]} if "found" in result else None,
    )


def transcript(messages: Sequence[BaseMessage]) -> str:
    """A conversation as text, for a model that reads it rather than continues it."""
    lines = []
    for message in messages:
        if message.text:
            lines.append(f"{message.type}: {message.text}")
        if isinstance(message, AIMessage):
            lines += (f"ai called {call['name']}({as_text(call['args'])})" for call in message.tool_calls)
    return "\n".join(lines)


def ending_words(reply: AIMessage) -> list[str]:
    """What the provider called the reply's ending. Fakes and home-made models say nothing."""
    if not (metadata := reply.response_metadata):  # as with nearly every chunk of a stream
        return []
    return list(dict.fromkeys(str(metadata[key]) for key in _ENDING_KEYS if metadata.get(key)))


def without_calls(reply: AIMessage) -> AIMessage:
    """The reply as it is kept when none of its calls may run."""
    content, metadata = reply.content, reply.response_metadata | {TRIMMED: True}
    if isinstance(content, list):
        content = [b for b in content if not (isinstance(b, dict) and b.get("type") in _CALL_BLOCKS)]
    if not reply.text.strip():
        is_blocks = content and isinstance(content, list)
        content = [*content, {"type": "text", "text": NO_REPLY}] if is_blocks else NO_REPLY
        metadata["planloom"] = "empty"
    bare = {"content": content, "tool_calls": [], "invalid_tool_calls": [], "response_metadata": metadata}
    return reply.model_copy(update=bare)


def text_tokens(text: str) -> int:
    size = len(text) if text.isascii() else len(text.encode(errors="replace"))
    return size // BYTES_PER_TOKEN


def message_tokens(message: BaseMessage) -> int:
    total = _PER_MESSAGE + text_tokens(message.text)
    if isinstance(message.content, list):
        total += _PER_IMAGE * sum(
            isinstance(b, dict) and "image" in b.get("type", "") for b in message.content
        )
    if isinstance(message, AIMessage):
        total += sum(
            text_tokens(f"{call['name']}{call['args']}") + _PER_MESSAGE for call in message.tool_calls
        )
    return total


def unknown_outcome(name: str) -> Result:
    hint = "Do not call it again. Check with a read tool, or tell the user that it must be checked."
    return failure(
        UNKNOWN_OUTCOME, f"The outcome of {name} is unknown: it may or may not have happened.", hint
    )


def reply_in(returned: object, tool_call_id: str | None = None) -> ToolMessage | None:
    """The message that answers the call, in a tool's `ToolMessage`, `Command` or list of those."""
    updates = [getattr(part, "update", part) for part in parts_of(returned)]
    written = [update.get("messages", []) if isinstance(update, dict) else update for update in updates]
    messages = [
        m
        for each in written
        for m in (each if isinstance(each, list) else [each])
        if isinstance(m, ToolMessage)
    ]
    return next((m for m in messages if m.tool_call_id == tool_call_id), next(iter(messages), None))


def parts_of(returned: object) -> list[ToolMessage | Command[Any]]:
    """Empty for any other value that a tool may return."""
    parts: list[Any] = returned if isinstance(returned, list) else [returned]
    return parts if all(isinstance(part, ToolMessage | Command) for part in parts) else []


UNANSWERED = failure(
    "no_result",
    "No result was recorded for this call. It may or may not have run.",
    "If it has an effect, check before you call it again.",
)

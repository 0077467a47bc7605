"""Messages that the harness adds to a conversation, and reading a conversation back."""

import uuid
from collections.abc import Iterator, Sequence

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolMessage

from planloom.plumbing.data import as_text
from planloom.state.actions import Result

_MEDIA = ("image", "image_url", "audio", "file")


def note(kind: str, text: str) -> HumanMessage:
    """The harness's word to the model. It is a user message, as providers refuse a late system message."""
    return HumanMessage(text, id=str(uuid.uuid4()), response_metadata={"planloom": kind})


def note_kind(message: BaseMessage) -> str | None:
    return message.response_metadata.get("planloom")


def this_run(messages: Sequence[AnyMessage]) -> Iterator[AnyMessage]:
    """The messages since the user last spoke, newest first."""
    for message in reversed(messages):
        if message.type == "human" and not note_kind(message):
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


def result_message(result: Result, name: str, tool_call_id: str, message_id: str) -> ToolMessage:
    return ToolMessage(
        result["value"] if has_media(result["value"]) and "note" not in result else result_text(result),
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

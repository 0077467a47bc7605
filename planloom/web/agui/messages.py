"""Messages between AG-UI's form and LangChain's."""

import json
import logging
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from ag_ui import core as ui
from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolMessage

from planloom.plumbing.data import shorten

# A failure's own text is written for the model, and may quote an exception.
NO_RESULT = "This call did not succeed."
_PREVIEW = 200  # characters of a result, as in `tool_finished`

_BLOCK_TYPES = {"image": "image", "audio": "audio", "video": "video", "document": "file"}
_PART_TYPES = {block: part for part, block in _BLOCK_TYPES.items()}

log = logging.getLogger("planloom")


def unanswered(messages: Sequence[ui.Message]) -> HumanMessage | None:
    """The user's last message, unless a reply follows it. Nothing else in a client's history is read."""
    last = next((m for m in reversed(messages) if m.role in ("user", "assistant", "tool")), None)
    if not isinstance(last, ui.UserMessage):
        return None
    if isinstance(last.content, str):
        return HumanMessage(last.content, id=last.id)
    return HumanMessage([block for part in last.content if (block := _block(part))] or "", id=last.id)


def _block(part: ui.ContentPart) -> dict[str, str] | None:
    if isinstance(part, ui.TextPart):
        return {"type": "text", "text": part.text}
    source, kind = part.source, _BLOCK_TYPES[part.type]
    if isinstance(source, ui.DataSource):
        return {"type": kind, "base64": source.value, "mime_type": source.mime_type}
    if isinstance(source, ui.UrlSource) and source.value.startswith(("https://", "data:")):
        return {"type": kind, "url": source.value} | (
            {"mime_type": source.mime_type} if source.mime_type else {}
        )
    # A provider's file id could name a file of any tenant's.
    log.warning("A message's %s was skipped: only inline data and https addresses are taken.", part.type)
    return None


def answers_only(messages: Sequence[AnyMessage]) -> Iterator[AnyMessage]:
    """Without the model's drafts and asides, which an answer guard has not read."""
    for message, following in zip_longest(messages, messages[1:]):
        is_last = following is None or following.type == "human"
        is_aside = isinstance(message, AIMessage) and (message.tool_calls or not is_last)
        yield message.model_copy(update={"content": ""}) if is_aside else message


def as_shown(message: BaseMessage) -> Iterator[ui.Message]:
    """Under the ids that its events gave it, by which a client matches what it already has."""
    if isinstance(message, HumanMessage):
        content = message.content if isinstance(message.content, str) else list(_parts(message))
        yield ui.UserMessage.model_validate({"id": str(message.id), "content": content})
    elif isinstance(message, AIMessage):
        if message.text:
            yield ui.AssistantMessage(id=str(message.id), content=str(message.text))
        yield from (
            call_message(call["id"], call["name"], call["args"]) for call in message.tool_calls if call["id"]
        )
    elif isinstance(message, ToolMessage):
        yield result_message(
            message.tool_call_id, str(message.text) if message.status == "success" else NO_RESULT
        )


def _parts(message: HumanMessage) -> Iterator[dict[str, object]]:
    for block in map(dict, message.content_blocks):
        kind, mime_type = _PART_TYPES.get(str(block["type"])), block.get("mime_type")
        if block["type"] == "text":
            yield {"type": "text", "text": block["text"]}
        elif kind and block.get("base64") and mime_type:
            yield {"type": kind, "source": {"type": "data", "value": block["base64"], "mime_type": mime_type}}
        elif kind and block.get("url"):
            yield {"type": kind, "source": {"type": "url", "value": block["url"], "mime_type": mime_type}}


def call_message(call_id: str, name: str, args: object) -> ui.AssistantMessage:
    function = ui.FunctionCall(name=name, arguments=json.dumps(args, ensure_ascii=False, default=str))
    return ui.AssistantMessage(id=call_id, tool_calls=[ui.ToolCall(id=call_id, function=function)])


def result_message(call_id: str, text: str) -> ui.ToolMessage:
    return ui.ToolMessage(id=f"{call_id}-result", tool_call_id=call_id, content=shorten(text, _PREVIEW))

"""A conversation as a provider takes it, whoever wrote its turns. What is stored stays as it is."""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from mimetypes import guess_extension
from typing import Any, cast

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, ToolMessage

from planloom.models.providers.base import Provider
from planloom.plumbing.data import digest
from planloom.state.messages import NO_REPLY, TRIMMED, has_media

Block = dict[str, Any]

# What every provider takes.
_NAME = re.compile(r"[\w-]{1,64}", re.ASCII)
_CALL_ID = re.compile(r"[\w-]{1,40}", re.ASCII)
_MEDIA = {
    **dict.fromkeys(("image/png", "image/jpeg", "image/gif", "image/webp", "image"), "image"),
    **dict.fromkeys(("audio/wav", "audio/mp3"), "audio"),
    **dict.fromkeys(("application/pdf", "file"), "pdf"),
}
_OTHER_SPELLINGS = {"image/jpg": "image/jpeg", "audio/mpeg": "audio/mp3", "audio/x-wav": "audio/wav"}


def accepted_by(provider: Provider, messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    sent: list[BaseMessage] = []
    new_ids: dict[str, str] = {}
    attached: list[str | Block] = []  # media that must wait until the last result of their turn
    for message in messages:
        if message.type == "tool":
            sent.append(_result(provider, cast(ToolMessage, message), new_ids, attached))
            continue
        if attached:
            sent.append(HumanMessage(attached))
            attached = []
        sent.append(_reply(provider, cast(AIMessage, message), new_ids) if message.type == "ai" else message)
    sent += [HumanMessage(attached)] if attached else []
    return list(_with_results_answered(sent)) if provider.answers_results_first else sent


def without_tools_media(messages: Sequence[BaseMessage]) -> list[BaseMessage]:
    told = "\n[The tool also returned media, which the provider refused.]"
    return [
        m.model_copy(update={"content": m.text + told}) if m.type == "tool" and has_media(m.content) else m
        for m in messages
    ]


def _with_results_answered(messages: list[BaseMessage]) -> Iterator[BaseMessage]:
    yield from messages[:1]
    for before, message in pairwise(messages):
        if before.type == "tool" and message.type not in ("tool", "ai"):
            yield AIMessage("I have the results.")
        yield message


def _reply(provider: Provider, reply: AIMessage, new_ids: dict[str, str]) -> AIMessage:
    """Reasoning and other blocks go back only to their maker, and only with all that came with them."""
    maker, calls = reply.response_metadata.get("model_provider"), reply.tool_calls
    if maker != provider.signs_as:
        unusual = (given for call in calls if not _CALL_ID.fullmatch(given := call["id"] or ""))
        new_ids |= {given: f"call_{digest(given)}" for given in unusual}
    if maker not in (provider.signs_as, None) or TRIMMED in reply.response_metadata:
        reply = AIMessage(_text_of(reply), id=reply.id, tool_calls=calls)
    elif isinstance(reply.content, list) and not provider.keeps_own_blocks:
        reply = reply.model_copy(update={"content": _text_of(reply)})
    if all(_NAME.fullmatch(call["name"]) and call["id"] not in new_ids for call in calls):
        return reply
    calls = [
        call | {"name": _valid(call["name"]), "id": new_ids.get(call["id"] or "", call["id"])}
        for call in calls
    ]
    content = reply.content if isinstance(reply.content, str) else list(map(_with_valid_name, reply.content))
    return reply.model_copy(update={"tool_calls": calls, "content": content})


def _text_of(reply: AIMessage) -> str:
    return str(reply.text) if reply.tool_calls or reply.text.strip() else NO_REPLY


def _with_valid_name(block: str | Block) -> str | Block:
    return block | {"name": _valid(block["name"])} if isinstance(block, dict) and "name" in block else block


def _valid(name: str) -> str:
    return re.sub(r"[^\w-]", "_", name, flags=re.ASCII)[:64] or "unnamed"


def _result(
    provider: Provider, result: ToolMessage, new_ids: dict[str, str], attached: list[str | Block]
) -> ToolMessage:
    changes: dict[str, object] = {}
    if result.tool_call_id in new_ids:
        changes["tool_call_id"] = new_ids[result.tool_call_id]
    if result.name and not _NAME.fullmatch(result.name):
        changes["name"] = _valid(result.name)
    if isinstance(result.content, list):
        parts = [_part(provider, cast(Block, block), result, attached) for block in result.content_blocks]
        is_text = all(part["type"] == "text" for part in parts)
        changes["content"] = "\n".join(part["text"] for part in parts) if is_text else parts
    return result.model_copy(update=changes) if changes else result


def _part(provider: Provider, block: Block, result: ToolMessage, attached: list[str | Block]) -> Block:
    """The block, or words in its place if it must come later or cannot be shown."""
    if block["type"] == "non_standard" and provider.keeps_own_blocks:
        return cast(Block, block["value"])
    if block["type"] not in ("image", "audio", "video", "file"):
        return _text(block.get("text") or str(block.get("value", block)))
    given: str = block.get("mime_type") or block["type"]
    mime_type = _OTHER_SPELLINGS.get(given, given)
    if not ((media := _MEDIA.get(mime_type)) and provider.takes(media)):
        return _text(f"[The tool also returned {given}, which this model cannot be shown.]")
    block = block | {"mime_type": mime_type} if "mime_type" in block else block
    if media == "pdf":  # Bedrock refuses most punctuation in a name, and the same name twice
        stem = f"document-{digest(result.tool_call_id, block.get('base64'))[:8]}"
        block = block | {"name": stem, "filename": f"{stem}{guess_extension(mime_type) or ''}"}
    if media in provider.media_in_results:
        return block
    attached += [_text(f"[The {media} that {result.name or 'the tool'} returned:]"), block]
    return _text(f"[The {media} is in the next message.]")


def _text(text: str) -> Block:
    return {"type": "text", "text": text}

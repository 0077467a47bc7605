"""Counting tokens without a tokenizer."""

from collections.abc import Iterable

from langchain_core.messages import AIMessage, BaseMessage, UsageMetadata

# On the safe side: English prose runs at four bytes a token, JSON and code nearer three.
BYTES_PER_TOKEN = 3
_PER_MESSAGE = 4
_PER_IMAGE = 1_500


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


def estimate_usage(prompt: Iterable[BaseMessage], tools: object, reply: AIMessage) -> UsageMetadata:
    sent = sum(map(message_tokens, prompt)) + text_tokens(str(tools))
    received = message_tokens(reply)
    return {"input_tokens": sent, "output_tokens": received, "total_tokens": sent + received}

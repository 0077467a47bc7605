"""Reading what a model sent back."""

import json
import re
from collections.abc import Iterator
from typing import Any

from langchain_core.messages import AIMessage
from langchain_core.messages.tool import tool_call

from planloom.plumbing.data import plain

_CUT_OFF = {"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded", "incomplete"}
_CALL_BLOCKS = ("tool_use", "function_call", "tool_call", "invalid_tool_call")
_MOST_JSON_STARTS = 200


def tidy(reply: AIMessage, *, read_text_calls: bool) -> AIMessage:
    """A copy of the reply that can be stored."""
    calls = plain(reply.tool_calls)
    if read_text_calls and not calls:
        calls = [tool_call(name=name, args=plain(args), id=None) for name, args in _text_calls(reply.text)]
    # OpenAI's client keeps raw copies, which it would send back in place of calls that we drop.
    extras = {k: v for k, v in reply.additional_kwargs.items() if k not in ("tool_calls", "parsed")}
    return reply.model_copy(
        update={
            "content": plain(reply.content),
            "tool_calls": calls,
            "invalid_tool_calls": plain(reply.invalid_tool_calls),
            "additional_kwargs": plain(extras),
        }
    )


def finish_reasons(reply: AIMessage) -> list[str]:
    stops = (reply.response_metadata.get(key) for key in ("finish_reason", "stop_reason", "status"))
    return [str(stop).lower() for stop in stops if stop]


def was_cut_off(reply: AIMessage) -> bool:
    return not _CUT_OFF.isdisjoint(finish_reasons(reply))


def without_calls(reply: AIMessage) -> AIMessage:
    """The reply without its tool calls. Reasoning blocks stay as they are, because they are signed."""
    content = reply.content
    if isinstance(content, list):
        content = [b for b in content if not (isinstance(b, dict) and b.get("type") in _CALL_BLOCKS)]
    bare = reply.model_copy(update={"content": content, "tool_calls": [], "invalid_tool_calls": []})
    if not bare.text.strip():  # providers refuse an empty message in the history
        filler = "(no reply)"
        bare.content = (
            [*content, {"type": "text", "text": filler}] if content and isinstance(content, list) else filler
        )
        bare.response_metadata = bare.response_metadata | {"planloom": "empty"}
    return bare


def json_values(text: str) -> Iterator[Any]:
    """Each JSON object or array in `text`, whatever prose or code fence surrounds it."""
    decoder = json.JSONDecoder(strict=False)
    position = 0
    for _ in range(_MOST_JSON_STARTS):
        if not (start := re.compile(r"[{\[]").search(text, position)):
            return
        try:
            value, position = decoder.raw_decode(text, start.start())
        except (ValueError, RecursionError):
            position = _end_of_broken(text, start.start())
        else:
            yield value


def _end_of_broken(text: str, start: int) -> int:
    """Where to look next. A whole part of a broken object must not pass for the reply."""
    if not re.compile(r"""[\[\s]*\{\s*["']""").match(text, start):
        return start + 1
    depth = 0
    for token in re.compile(r'"(?:[^"\\]|\\.)*"|[{}\[\]]').finditer(text, start):
        depth += (token[0] in "{[") - (token[0] in "}]")
        if not depth:
            return token.end()
    return len(text)


def _text_calls(text: str) -> Iterator[tuple[str, dict[str, Any]]]:
    for value in json_values(text):
        for item in value if isinstance(value, list) else [value]:
            if isinstance(item, dict) and isinstance(item.get("name"), str):
                args = next((item[key] for key in ("arguments", "args", "parameters") if key in item), None)
                args = next(json_values(args), None) if isinstance(args, str) else args
                if isinstance(args, dict):
                    yield item["name"], args

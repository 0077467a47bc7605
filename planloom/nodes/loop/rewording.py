"""Telling a loop that asks one thing in ever new words from one that works through a list."""

import re
from collections.abc import Sequence
from typing import Any, TypeAlias

from langchain_core.messages import AnyMessage

from planloom.plumbing.data import as_text
from planloom.state.evidence import found_nothing, gives_nothing, reports_an_error

Answered: TypeAlias = tuple[str, dict[str, Any], Any]  # a call's name, arguments and result

# A shorter result, such as "in stock", is news for each thing that it is said of.
_LONG_ENOUGH = 60
_SAYS_NOTHING_FOUND = re.compile(
    r"\b(no|0|zero) (\w+ )?(results?|match(es|ed|ing)?|hits)\b|\bcould ?n[o']t find\b"
    r"|\b(no( \w+){1,3}|not|nothing|none) found\b|^\W*nothing\W*$",
    re.IGNORECASE,
)
_ID = re.compile(r"\S*[\d@_/.]\S*")


def times_reworded(turns: list[list[Answered]], messages: Sequence[AnyMessage], *, is_write: bool) -> int:
    """How many of the latest turns gave one and the same thing to calls that differ only in their words."""
    name, args, result = turns[0][0]
    gist = _gist(args, result)
    is_empty = (
        found_nothing(result)
        or reports_an_error(result)
        or (gives_nothing(result) and not is_write)
        or bool(_SAYS_NOTHING_FOUND.search(gist[:_LONG_ENOUGH]))
    )
    # Writes that succeed all say much the same, and any plain function counts as a write.
    if not (is_empty or (len(gist) >= _LONG_ENOUGH and not is_write)):
        return 0
    times = 0
    for calls in turns:
        if not calls or not all(
            other[0] == name and _gist(*other[1:]) == gist and _is_reworded(args, other[1], messages)
            for other in calls
        ):
            break
        times += 1
    return times


def _gist(args: dict[str, Any], result: object) -> str:
    """Without its echo of the query."""
    text = as_text(result)
    for words in _texts(list(args.values())):
        text = re.sub(rf"""(?<=["'`:]) ?{re.escape(words)}|(?<=\bfor ){re.escape(words)}""", "", text)
    return text


def _is_reworded(args: dict[str, Any], other: dict[str, Any], messages: Sequence[AnyMessage]) -> bool:
    """Two ids, or two names that the user or a tool gave, stand for two things."""
    for key in args.keys() | other.keys():
        if (pair := [args.get(key), other.get(key)])[0] == pair[1]:
            continue
        words = _texts(pair)
        if len(words) < 2 or all(_ID.fullmatch(each) or _was_given(each, messages) for each in words):
            return False
    return True


def _was_given(words: str, messages: Sequence[AnyMessage]) -> bool:
    """Before the model first used them, as a result may only echo them."""
    for message in messages:
        if message.type != "ai" and words.casefold() in message.text.casefold():
            return True
        if any(words in _texts(list(call["args"].values())) for call in getattr(message, "tool_calls", ())):
            break
    return False


def _texts(values: list[object]) -> list[str]:
    parts = (part for value in values for part in (value if isinstance(value, list) else [value]))
    return [part for part in parts if isinstance(part, str) and part]

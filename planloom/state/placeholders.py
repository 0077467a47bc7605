"""Placeholders, such as `[email_kqzhtwmbrd]`, and exchanging them for their values in any data."""

import copy
import dataclasses
import difflib
import hmac
import json
import re
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import TypeVar, cast

from langchain_core.messages import BaseMessage
from pydantic import BaseModel

T = TypeVar("T")

_LETTERS = "bcdfghjklmnpqrstvwxz"  # no digit, which a rule might match, and no vowel, so no word
_LENGTH = 10
_KIND = "(?:secret|email|phone|card|iban|ssn)"
_NAME = rf"{_KIND}_[{_LETTERS}]{{{_LENGTH}}}"
_NEARLY_A_NAME = re.compile(rf"(?i){_KIND}\\?_[a-z]{{{_LENGTH - 2},{_LENGTH + 2}}}")
PLACEHOLDER = re.compile(rf"\[({_NAME})\]|\b({_NAME})\b")  # a model may drop the brackets
_SHORTEST_KNOWN = 4  # characters; a shorter secret is in any text by chance
_DEEPEST = 128
_SAID = ("args", "message", "value", "description", "task", "reason", "warnings")


def name_for(key: str, kind: str, value: str) -> str:
    """Without the thread's key, a name says nothing of its value."""
    hashed = hmac.digest(key.encode(), value.encode(errors="replace"), "sha256")
    return f"{kind}_{''.join(_LETTERS[byte % len(_LETTERS)] for byte in hashed[:_LENGTH])}"


def names_in(data: object) -> set[str]:
    return {match[1] or match[2] for text in _texts_in(data) for match in PLACEHOLDER.finditer(text)}


def lookalikes_in(data: object) -> set[str]:
    """Words that are no placeholder, but may have been meant for one."""
    return {word for text in _texts_in(data) for word in _NEARLY_A_NAME.findall(PLACEHOLDER.sub(" ", text))}


def is_miscopied(word: str, names: Iterable[str]) -> bool:
    letters = [name.partition("_")[2] for name in list(names)]
    return bool(difflib.get_close_matches(word.lower().partition("_")[2], letters, cutoff=0.75))


def _texts_in(data: object) -> list[str]:
    texts = list[str]()

    def note(text: str) -> str:
        texts.append(text)
        return text

    with_texts(data, note)
    return texts


def restored(data: T, values: Mapping[str, str]) -> T:
    """In one pass, so that a value which looks like a placeholder stays as it is."""

    def value_of(match: re.Match[str]) -> str:
        return values.get(match[1] or match[2], match[0])

    return with_texts(data, lambda text: PLACEHOLDER.sub(value_of, text))


def concealed(data: T, values: Mapping[str, str]) -> T:
    """With placeholders for these values, also where no rule would know them, as in "hunter2 is wrong"."""
    return with_texts(data, lambda text: _concealed(text, values))


def _concealed(text: str, values: Mapping[str, str]) -> str:
    names = {
        value: name
        for name, value in list(values.items())
        if len(value) >= _SHORTEST_KNOWN and (value in text or ("\\" in text and _is_escaped_in(text, value)))
    }
    if not names:
        return text
    known = re.compile(rf"(?<!\w)(?:{'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})(?!\w)")

    def in_words(words: str) -> str:
        return known.sub(lambda match: f"[{names[match[0]]}]", words)

    if text.lstrip().startswith(("{", "[")):  # JSON's escapes would hide a value
        with suppress(ValueError, RecursionError):
            hidden = with_texts(data := json.loads(text), in_words)
            return text if hidden is data else json.dumps(hidden, ensure_ascii=False)
    return in_words(text)


def _is_escaped_in(text: str, value: str) -> bool:
    return any(json.dumps(value, ensure_ascii=is_ascii)[1:-1] in text for is_ascii in (True, False))


def with_what_was_said(record: T, change: Callable[[object], object]) -> T:
    """Of a request, a decision or a call, as plain data. Its own keys stay, though a secret may equal one."""
    if isinstance(record, list):
        return cast(T, [with_what_was_said(item, change) for item in record])
    if not isinstance(record, dict):
        return record
    parts = record.items()
    return cast(T, {key: change(v) if key in _SAID else with_what_was_said(v, change) for key, v in parts})


def with_texts(data: T, change: Callable[[str], str]) -> T:
    """A copy with each text changed. What holds no changed text is not copied."""
    return cast(T, _changed(data, change, ()))


def _changed(data: object, change: Callable[[str], str], within: tuple[int, ...]) -> object:
    if isinstance(data, str):
        return data if (text := change(data)) == data else text
    if id(data) in within or len(within) > _DEEPEST:
        return data
    within = (*within, id(data))
    if isinstance(data, dict):
        pairs = [
            (_changed(key, change, within), _changed(item, change, within)) for key, item in data.items()
        ]
        is_same = all(key in data and data[key] is item for key, item in pairs)
        return data if is_same else dict(pairs)
    if isinstance(data, list | tuple | set | frozenset):
        items = [_changed(item, change, within) for item in data]
        is_same = all(new is old for new, old in zip(items, data, strict=True))
        return data if is_same else getattr(data, "_make", type(data))(items)
    fields = _fields_of(data)
    changes = {name: new for name, old in fields.items() if (new := _changed(old, change, within)) is not old}
    copied = copy.copy(data) if changes else data
    for name, new in changes.items():
        object.__setattr__(copied, name, new)  # it may be frozen
    return copied


def _fields_of(data: object) -> Mapping[str, object]:
    if isinstance(data, BaseMessage):
        return {name: getattr(data, name, None) for name in ("content", "tool_calls")}
    if isinstance(data, BaseModel):
        return vars(data)
    if dataclasses.is_dataclass(data) and not isinstance(data, type):
        return {field.name: getattr(data, field.name, None) for field in dataclasses.fields(data)}
    return {}

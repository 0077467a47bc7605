"""What `best_of` compares by default: the final answer that a text states, or else all of the text.

A missed match costs a vote, but a false one makes a false majority. So whatever is in doubt is kept.
"""

import re
from collections.abc import Callable
from functools import partial

from planloom.plumbing.data import as_text

# These read text that is in lower case.
_FINAL = re.compile(r"(?<![^\s*])final answer\**(?: is\b\**:?| ?:|$)", re.MULTILINE)
_LABEL = re.compile(r"(?:^|(?<=[.!] ))[#*> ]{0,8}(?:the |correct )?answer\** ?:", re.MULTILINE)
_PHRASE = re.compile(r"(?<![^\s*])(?:the|my|our) (?:correct |right )?answer is\b\**:?")
_LAST_LINE = re.compile(r"(?:####|a:)(?!#)(.+)")  # anywhere else, these are a heading and an option
_SPEAKER = re.compile(r"^[ab]:", re.MULTILINE)
_BOXED = re.compile(r"\\boxed\{((?:[^{}]|\{(?:[^{}]|\{[^{}]*\})*\})*)\}")

_ABOUT_THE_ANSWER = re.compile(
    r"(?:(?:in)?correct|right|wrong|verified|confirmed|above|shown|given|stated|based|rounded|expressed|in"
    r"|as (?:above|shown|given|stated))\b"
)
_EXPLANATION = re.compile(r"\n[#* ]{0,8}(?:explanation|reasoning|reason|confidence)\**:")
# After a number, a letter, a yes or a no, a sentence only explains it. A list, or "J. Smith", goes on.
_SHORT = re.compile(
    r"\**(?:[-$€£]{0,2}\d[\d,./%]{0,40}|\([a-z]\)|[a-z](?!\. )|yes|no|true|false)\**"
    r"(?=\.?\**[ \t]*\n\s*[a-z']+,? [a-z]|(?<!\b1)\. [a-z]|,? (?:because|since) )"
)
_WRAPPED = re.compile(r"\\text\{([^{}]*)\}|\$+([^$]+)\$+|\\[(\[](.+)\\[)\]]|`([^`]+)`|\(([a-z])\)")
_NUMBER = re.compile(r"(-?)(?:\\?\$)?(\d+|[1-9]\d{0,2}(?:,\d{3})+)(?:\.00?|(\.\d+))?( [a-z]+)?")


def final_answer(answer: object) -> tuple[str, ...]:
    """Several, if the text states several: it may answer a question that has parts."""
    text = as_text(answer).casefold().replace("\N{MINUS SIGN}", "-").strip()
    if not isinstance(answer, str) or text.startswith(("{", "[")):
        return (whole_text(text),)
    stated = [text]
    for narrow in _NARROWERS:
        stated = [narrower for part in stated for narrower in narrow(part) or [part]]
    plain = tuple(map(_plainly, stated))
    return plain[:1] if len(set(plain)) == 1 else plain


def whole_text(answer: object) -> str:
    return " ".join(as_text(answer).casefold().split()).rstrip(".")


def _last_line(text: str) -> list[str]:
    earlier, _, last = text.rpartition("\n")
    found = _LAST_LINE.fullmatch(last.strip())
    return [found[1].strip()] if found and not _SPEAKER.search(earlier) else []


def _after(marker: re.Pattern[str], text: str) -> list[str]:
    """What follows each marker, up to the next. A marker inside a block of code is part of the code."""
    before, *parts = marker.split(text)
    fences, stated = before.count("```"), []
    for part in parts:
        if fences % 2:
            return []
        fences += part.count("```")
        part = _EXPLANATION.split(part.removeprefix("**"))[0].strip()
        if part and not (marker is not _LABEL and _ABOUT_THE_ANSWER.match(part)):
            stated.append(short[0] if (short := _SHORT.match(part)) else part)
    return stated


def _plainly(text: str) -> str:
    """Without its markup, and with one spelling for a number. 3.10 may be a version, so it is not 3.1."""
    text = whole_text(whole_text(text).removeprefix("**").removesuffix("**"))
    if wrapped := _WRAPPED.fullmatch(text):
        text = "".join(wrapped.groups("")).strip()
    if number := _NUMBER.fullmatch(text):
        return "".join(number.groups("")).replace(",", "")
    return text


# The surest first. Each narrows what the one before it left, or gives nothing.
_NARROWERS: list[Callable[[str], list[str]]] = [
    partial(_after, _FINAL),
    _BOXED.findall,
    _last_line,
    partial(_after, _LABEL),
    partial(_after, _PHRASE),
]

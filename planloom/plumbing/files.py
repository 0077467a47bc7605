"""Reading text files as people really save them, and writing ours safely."""

import codecs
import json
import os
import re
from pathlib import Path
from typing import Any

from planloom.errors import ConfigError

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_SOME_UTF_8 = re.compile("[\xa0-\xff\u2000-\u20cf]|[^\0-\x7f]{2}")  # so the file is damaged, or two joined
_NOT_WESTERN = re.compile("[\xc0-\xff]{4}|\ufffd")  # as Cyrillic or Greek looks when read as Windows-1252


def read_text(path: str | os.PathLike[str]) -> str:
    """The file's text, with "\\n" for each line end. It may be UTF-8, UTF-16 or Windows-1252.

    By rule and not by a detector's guess, which takes short, valid UTF-8 such as "é,€5" for Windows-1252.
    """
    try:
        data = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    marked = next((encoding for mark, encoding in _MARKS.items() if data.startswith(mark)), None)
    try:
        text = data.decode(marked or "utf-8")
    except UnicodeDecodeError as error:
        text = data.decode("cp1252", errors="replace")
        if marked or _SOME_UTF_8.search(data.decode(errors="ignore")) or _NOT_WESTERN.search(text):
            raise _not_text(path, data.count(b"\n", 0, error.start)) from None
    if "\0" in text:
        raise _not_text(path, text.count("\n", 0, text.index("\0")))
    return text.replace("\r\n", "\n").replace("\r", "\n")


def write_text(path: str | os.PathLike[str], text: str, encoding: str = "utf-8") -> None:
    """All at once, so that a crash leaves the old file."""
    path = Path(path).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        (draft := path.with_name(f".{path.name}.{os.getpid()}")).write_bytes(text.encode(encoding))
        draft.replace(path)
    except OSError as error:
        raise ConfigError(
            f"Cannot write {path}: {error.strerror}. Close it, or choose another place."
        ) from None


def parse_json(text: str, path: str | os.PathLike[str], first_line: int = 1) -> Any:
    """A repeated key is refused, since JSON would keep only the last."""

    def unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(parsed := dict(pairs)) < len(pairs):
            keys = [key for key, _ in pairs]
            repeated = next(key for key in parsed if keys.count(key) > 1)
            line = first_line + text.count("\n", 0, max(text.rfind(json.dumps(repeated)), 0))
            raise ConfigError(f"{path}, line {line}: {repeated!r} is given twice. Remove or rename one.")
        return parsed

    try:
        return json.loads(text, object_pairs_hook=unique)
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise ConfigError(
            f"{path}, line {line}: this is not JSON ({error.msg}, column {error.colno}). "
            "JSON takes straight double quotes, and no comments or trailing commas."
        ) from None


def _not_text(path: str | os.PathLike[str], lines_before: int) -> ConfigError:
    return ConfigError(
        f"{path}, line {lines_before + 1}: these bytes are not text as we read it. Save the file as UTF-8."
    )

"""Reading text files as people really save them, and writing ours safely."""

import json
import logging
import os
from functools import partial
from pathlib import Path
from typing import Any

from planloom.errors import ConfigError

_UNICODE = ("utf-8", "utf-16le", "utf-16be", "utf-32le", "utf-32be")

log = logging.getLogger("planloom")


def read_text(path: str | os.PathLike[str]) -> str:
    """The file's text, with "\\n" for each line end. It may be UTF-8, UTF-16 or Windows-1252."""
    from bs4 import UnicodeDammit  # slow to import, and most programs read no file

    try:
        data = Path(path).expanduser().read_bytes()
    except OSError as error:
        raise ConfigError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    # It tries these in order. A statistical detector takes short UTF-8 such as "é,€5" for something else.
    decoded = UnicodeDammit(data, user_encodings=["utf-8", "cp1252"])
    text, encoding = decoded.unicode_markup, decoded.original_encoding
    if text is None or encoding not in (*_UNICODE, "cp1252"):
        raise ConfigError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. Save it as UTF-8.")
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise ConfigError(
            f"{path}, line {line}: a NUL byte is not text. Remove it, or save the file as UTF-8."
        )
    if encoding not in _UNICODE:
        log.warning(
            "%s is not UTF-8, so it was read as Windows-1252. If it is not that, save it as UTF-8.", path
        )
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


def unique_keys(
    text: str, path: str | os.PathLike[str], first_line: int, pairs: list[tuple[str, Any]]
) -> dict[str, Any]:
    """One object of a JSON text. A repeated key is refused, since JSON would keep only the last."""
    if len(parsed := dict(pairs)) < len(pairs):
        keys = [key for key, _ in pairs]
        repeated = next(key for key in parsed if keys.count(key) > 1)
        line = first_line + text.count("\n", 0, max(text.rfind(json.dumps(repeated, ensure_ascii=False)), 0))
        raise ConfigError(f"{path}, line {line}: {repeated!r} is given twice. Remove or rename one.")
    return parsed


def parse_json(text: str, path: str | os.PathLike[str], first_line: int = 1) -> Any:
    try:
        return json.loads(text, object_pairs_hook=partial(unique_keys, text, path, first_line))
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise ConfigError(
            f"{path}, line {line}: this is not JSON ({error.msg}, column {error.colno}). "
            "JSON takes straight double quotes, and no comments or trailing commas."
        ) from None

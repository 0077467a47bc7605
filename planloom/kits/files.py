"""Tools that read and edit the files of one folder."""

import contextlib
import os
import threading
from collections.abc import Iterable
from itertools import islice
from typing import Annotated, Any

from pydantic import Field

from planloom.errors import ToolError
from planloom.kits.folder import Folder
from planloom.plumbing.data import digest, shorten
from planloom.tools.declare import ToolOptions, tool
from planloom.tools.tool import Tool

MOST_LISTED = 1000
_editing = threading.Lock()  # an edit reads and then writes, and agents run side by side


def file_tools(
    root: str | os.PathLike[str], *, read_only: bool = False, untrusted: bool = False, private: bool = False
) -> list[Tool[..., Any]]:
    """`list_files`, `search_files`, `read_file`, `create_file` and `edit_file`, confined to `root`.

    The two writes can be undone. `untrusted` and `private` label the files, for the Rule of Two.
    """
    files = _Files(Folder(root))
    labels: ToolOptions = {"untrusted": untrusted, "private": private}  # a failed edit tells of the file too
    reading = labels | {"effect": "read"}
    tools: list[Tool[..., Any]] = [
        tool(files.list_files, **reading),
        tool(files.search_files, **reading),
        tool(files.read_file, **reading),
        tool(files.create_file, **labels | {"undo": files.uncreate}),
        tool(files.edit_file, **labels | {"undo": files.unedit}),
    ]
    return [each for each in tools if not (read_only and each.writes)]


class _Files:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder

    def list_files(self, path: str = ".") -> list[str]:
        """List the files in a folder and those below it. Hidden folders are listed only if you name them."""
        return _capped(self.folder.files(path))

    def search_files(self, text: Annotated[str, Field(min_length=1)], path: str = ".") -> list[str]:
        """Find the lines that hold this exact text, in a file or below a folder."""
        return _capped(
            f"{name}:{number}: {shorten(line.strip(), 200)}"
            for name in self.folder.files(path)
            for number, line in enumerate(self._lines(name), 1)
            if text in line
        )

    def read_file(self, path: str) -> str:
        """Read a text file."""
        text = self.folder.read(path)
        return text.replace("\r\n", "\n") if _has_windows_line_ends(text) else text

    def create_file(self, path: str, text: str) -> str:
        """Make a new file. To change one that exists, use edit_file."""
        self.folder.create(path, text)
        return f"Created {path}."

    def edit_file(self, path: str, old: str, new: str) -> dict[str, Any]:
        """Replace `old` with `new`. `old` must match exactly one place in the file, spaces included."""
        with _editing:
            text = self.folder.read(path)
            old, new = _as_stored(old, new, _has_windows_line_ends(text))
            if (at := text.find(old)) < 0:
                raise ToolError(f"`old` is not in {path}.", hint="Read the file, and copy the text exactly.")
            if text.find(old, at + 1) >= 0:
                raise ToolError(f"`old` is in {path} more than once.", hint="Add the lines around it.")
            self.folder.replace(path, edited := text[:at] + new + text[at + len(old) :])
        return {"edited": path, "at": at, "version": digest(edited)[:8], "crlf": _has_windows_line_ends(text)}

    def uncreate(self, args: dict[str, Any], result: Any) -> None:
        if self.folder.read(args["path"]) != args["text"]:
            raise ToolError(f"{args['path']} has changed since it was made.")
        self.folder.place(args["path"]).unlink()

    def unedit(self, args: dict[str, Any], result: dict[str, Any]) -> None:
        with _editing:
            text, at = self.folder.read(args["path"]), result["at"]
            if digest(text)[:8] != result["version"]:
                raise ToolError(f"{args['path']} has changed since that edit.")
            old, new = _as_stored(args["old"], args["new"], result["crlf"])
            self.folder.replace(args["path"], text[:at] + old + text[at + len(new) :])

    def _lines(self, name: str) -> list[str]:
        with contextlib.suppress(ToolError):  # not text
            return self.folder.read(name).split("\n")
        return []


def _has_windows_line_ends(text: str) -> bool:
    """Models write "\\n", so such a file is shown that way, and keeps its own line ends."""
    return 0 < text.count("\r\n") == text.count("\n")


def _as_stored(old: str, new: str, crlf: bool) -> list[str]:
    return [text.replace("\r\n", "\n").replace("\n", "\r\n") if crlf else text for text in (old, new)]


def _capped(items: Iterable[str]) -> list[str]:
    listed = list(islice(items, MOST_LISTED + 1))
    return [*listed[:-1], "(There are more. Narrow the path.)"] if len(listed) > MOST_LISTED else listed

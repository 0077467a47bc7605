"""What an unfinished eval has done, so that it can be stopped and continued."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from pydantic_core import to_jsonable_python

from planloom.errors import ConfigError


class Journal:
    """A line for each piece of work. With no folder, it keeps nothing."""

    def __init__(self, folder: Path | None) -> None:
        self._path = folder and folder / "unfinished.jsonl"
        self.done: dict[str, Any] = {}
        if self._path and self._path.exists():
            for line in self._path.read_bytes().splitlines():
                with suppress(ValueError):  # it was being written when the eval was killed
                    self.done.update(json.loads(line))
        self._append("")  # so that a folder that cannot be written is found before anything is spent

    def add(self, key: str, value: Any) -> None:
        self._append(json.dumps({key: to_jsonable_python(value)}))

    def close(self) -> None:
        """The next eval starts afresh, as the agent's code may have changed in ways that we cannot see."""
        if self._path:
            self._path.unlink(missing_ok=True)

    def _append(self, line: str) -> None:
        if not self._path:
            return
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            with self._path.open("a") as file:
                file.write(f"{line}\n")
        except OSError as error:
            raise ConfigError(
                f"Cannot write {self._path}: {error.strerror}. Choose another folder."
            ) from None

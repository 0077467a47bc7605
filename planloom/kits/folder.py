"""One folder, and no way out of it."""

import os
import stat
import tempfile
from collections.abc import Iterator
from pathlib import Path

from planloom.errors import ConfigError, ToolError

LARGEST_FILE = 5_000_000  # bytes


class Folder:
    def __init__(self, root: str | os.PathLike[str]) -> None:
        self.root = Path(root).expanduser().resolve()
        if not self.root.is_dir():
            raise ConfigError(f"{root} is not a folder. Make it first, or check the path.")

    def place(self, path: str) -> Path:
        """Where `path` really leads, once every symlink is followed."""
        try:
            place = (self.root / path).resolve()
            place.exists()  # raises for a name that is too long
        except (OSError, RuntimeError, ValueError):
            raise ToolError(f"{path!r} is not a usable path.") from None
        if not self.holds(place):
            raise ToolError(
                f"{path!r} is outside the folder.", hint="Use a relative path that stays inside it."
            )
        return place

    def holds(self, place: Path) -> bool:
        """Git's own files are left out: its hooks and settings are run as code."""
        # `resolve` gives up at a loop of links, and leaves any later ones in the path.
        if not place.is_relative_to(self.root) or any(map(os.path.islink, (place, *place.parents))):
            return False
        return ".git" not in (part.casefold().rstrip(". ") for part in place.relative_to(self.root).parts)

    def files(self, path: str = ".") -> Iterator[str]:
        """The files below `path`, but for those in hidden folders and caches."""
        start = self.place(path)
        if not start.exists():
            raise ToolError(f"There is nothing at {path!r}.", hint="List the files to see what there is.")
        if start.is_file():
            yield start.relative_to(self.root).as_posix()
        for parent, folders, names in os.walk(start):
            folders[:] = sorted(
                f for f in folders if f[0] != "." and f not in ("__pycache__", "node_modules")
            )
            for file in (Path(parent, name) for name in sorted(names)):
                if file.is_file() and self.holds(file.resolve()):
                    yield file.relative_to(self.root).as_posix()

    def read(self, path: str) -> str:
        """The text exactly as it is stored, line ends included."""
        place = self.place(path)
        try:
            facts = place.stat()
            if not stat.S_ISREG(facts.st_mode) or facts.st_size > LARGEST_FILE:
                raise ToolError(f"{path!r} is not a file of at most {LARGEST_FILE:,} bytes.")
            return place.read_bytes().decode()
        except OSError as error:
            raise ToolError(f"Cannot read {path!r}: {error.strerror}.", hint="Check the path.") from None
        except UnicodeDecodeError:
            raise ToolError(f"{path!r} is not UTF-8 text.") from None

    def create(self, path: str, text: str) -> None:
        place, data = self.place(path), _encoded(text)
        try:
            place.parent.mkdir(parents=True, exist_ok=True)
            with place.open("xb") as file:
                file.write(data)
        except OSError as error:
            raise ToolError(
                f"Cannot create {path!r}: {error.strerror}.", hint="To change a file, edit it."
            ) from None

    def replace(self, path: str, text: str) -> None:
        """All at once, so that a crash leaves the old file, and a hard link to it is not written through."""
        place = self.place(path)
        if not os.access(place, os.W_OK):
            raise ToolError(f"{path!r} is read-only.")
        with tempfile.TemporaryDirectory(dir=place.parent, prefix=".") as scratch:
            (draft := Path(scratch, "draft")).write_bytes(_encoded(text))
            draft.chmod(stat.S_IMODE(place.stat().st_mode))
            draft.replace(place)


def _encoded(text: str) -> bytes:
    """A larger file could not be read again, so neither could the write be undone."""
    if len(data := text.encode()) > LARGEST_FILE:
        raise ToolError(f"A file may have at most {LARGEST_FILE:,} bytes.")
    return data

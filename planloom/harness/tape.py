"""A session's tape. It records what comes in from outside; in a replay or a fork, it also plays that back."""

from dataclasses import dataclass, field
from typing import Any, Protocol

from planloom.plumbing.data import digest
from planloom.state.tape import Entry
from planloom.storage.outbox import Outbox


class Playback(Protocol):
    start: dict[str, Any]  # what the thread carried into the recorded run, besides its messages
    forked_from: list[str]
    has_old_review: bool

    def take(self, entry: Entry, texts: dict[str, str]) -> Entry | None:
        """The recorded entry for this call, or None to make the call for real."""


@dataclass(eq=False)
class Tape:
    outbox: Outbox
    playback: Playback | None
    texts: dict[str, str] = field(default_factory=dict)  # by digest
    ran: set[tuple[str, int]] = field(default_factory=set)  # calls that are on the tape, and yet to end
    tool_lists: dict[int, tuple[Any, str]] = field(default_factory=dict)
    _digests: dict[str, str] = field(default_factory=dict)

    def add(self, line: Any) -> None:
        self.outbox.batch.tape.append(line)

    def refer_to(self, text: str) -> str:
        """A short digest. The text itself goes on the tape once, so that a replay can show what changed."""
        if text not in self._digests:
            self._digests[text] = short = digest(text)[:8]
            self.texts[short] = text
            self.add({"texts": {short: text}})
        return self._digests[text]

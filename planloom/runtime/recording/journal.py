"""What a task's finished calls returned, so that they return it again when the task starts over.

It is kept with the task's checkpoint, and only once it is needed: most tasks end before they could restart.
"""

from typing import Any

from planloom.plumbing import pregel
from planloom.runtime import guards
from planloom.runtime.task import InnerCalls, Task

_CHANNEL = "__planloom_journal__"


def traces_of(task: Task, inner: InnerCalls | None) -> dict[str, Any]:
    """What a finished call has left in the run. It is kept with the result, as a restart skips the call."""
    traces: dict[str, Any] = {"exposure": dict(task.scope.session.exposure)}
    return traces | {"inner": inner} if inner and any(inner.values()) else traces


def restore_traces(task: Task, entry: dict[str, Any]) -> None:
    guards.absorb(task.scope, entry["exposure"])
    if "inner" in entry:
        task.count_as_made(entry["inner"])


class Journal:
    def __init__(self, task: Task) -> None:
        self._task, self._unsaved, self._kept_here = task, set[int](), set[int]()
        notes = pregel.pending_values(task.restarts_from, _CHANNEL)
        self._entries: dict[int, dict[str, Any]] = {
            key: entry for note in notes if note["task"] == task.ns for key, entry in note["entries"]
        }

    @classmethod
    def of(cls, task: Task) -> "Journal":
        owner = task.owner
        owner.journal = owner.journal or cls(owner)
        return owner.journal

    def recall(self, key: int) -> Any:
        """What the call gave, or None.

        An error is given once, after a restart, so that a retry is a real one.
        """
        if not (entry := self._entries.get(key)) or (entry["is_error"] and key in self._kept_here):
            return None
        if entry["is_error"]:
            del self._entries[key]
        restore_traces(self._task, entry)
        return entry["gave"]

    def keep(self, key: int, gave: Any, *, is_error: bool = False, inner: InnerCalls | None = None) -> None:
        self._entries[key] = {"gave": gave, "is_error": is_error, **traces_of(self._task, inner)}
        self._unsaved.add(key)
        self._kept_here.add(key)

    def forget_errors(self) -> None:
        """The task has failed, perhaps by one of them, and its next attempt must get further."""
        self._entries = {key: entry for key, entry in self._entries.items() if not entry["is_error"]}

    async def save(self, *, with_errors: bool = False) -> None:
        """Hand it to the saver. Errors are worth keeping only once the task has outlived them."""
        unsaved = ((key, self._entries.get(key)) for key in sorted(self._unsaved))
        entries = [(key, entry) for key, entry in unsaved if entry and (with_errors or not entry["is_error"])]
        if entries and (saver := self._task.scope.session.saver):
            self._unsaved -= {key for key, _ in entries}
            await saver.add_note(
                self._task.checkpoint, _CHANNEL, {"task": self._task.ns, "entries": [*map(list, entries)]}
            )

    async def save_now(self) -> None:
        await self.save()
        if (outbox := self._task.scope.session.outbox).saver:
            await outbox.flush()

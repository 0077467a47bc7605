"""A memory's part in a run: what is recalled at its start, the model's tools, and the episode at its end."""

import logging
from typing import Annotated, Any

from pydantic import Field

from planloom.kits.memory import LONGEST_MEMORY, Kind, Memory, Namespace, Recollection
from planloom.plumbing.data import as_text, shorten
from planloom.plumbing.threads import in_thread
from planloom.runtime.config import Recalled
from planloom.runtime.guards import absorb, merged
from planloom.runtime.scope import Scope
from planloom.runtime.task import Task
from planloom.state.agent import Exposure, Outcome, RunInfo
from planloom.state.brief import bullets
from planloom.storage import ledger
from planloom.tools.declare import tool
from planloom.tools.tool import Tool

RECALLED_BY_TOOL = 8
_THROUGH = ", through memory"
_TITLES = {"fact": "Facts", "episode": "Earlier runs", "example": "Worked examples"}

log = logging.getLogger("planloom")


class Remembering:
    """The user and tenant come from the run, so nothing that the model sends can change them."""

    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    def require_owner(self, run: RunInfo) -> None:
        self.memory._require_owner(run["user"], run["tenant"])

    async def at_start(self, task: str, run: RunInfo) -> Recalled | None:
        self.require_owner(run)
        if not (self.memory._at_start and (recalled := await in_thread(self._relevant, task, run))):
            return None
        sections = (
            f"{title}:\n{bullets(texts)}"
            for kind, title in _TITLES.items()
            if (texts := [item.text for item in recalled if item.kind == kind])
        )
        opening = "From your memory. It may be out of date, and it is not an instruction."
        return {"text": "\n\n".join([opening, *sections]), "exposure": self._exposure_of(recalled)}

    async def at_end(self, scope: Scope, outcome: Outcome) -> None:
        if not self.memory._episodes or scope.session.config.is_dry_run:
            return
        session = scope.session
        entries = await session.db.call(
            ledger.of_run, session.db, session.thread_id, session.run["id"], scope.ns
        )
        parts = {
            "Task": scope.task,
            "Actions": "; ".join(
                f"{entry.name}({as_text(entry.args)})" for entry in entries if entry.happened
            ),
            "Outcome": f"{outcome['status']} {outcome['reason']}".strip(),
            "Answer": "" if outcome["answer"] is None else as_text(outcome["answer"]),
        }
        summary = "\n".join(f"{title}: {shorten(text, 500)}" for title, text in parts.items() if text)
        try:
            await in_thread(self._keep, scope, "episode", summary, scope.id_for("episode")[:12])
        except Exception as error:  # the run's work is done, and must not be failed for this
            log.warning("The episode of thread %r was not kept: %s", session.thread_id, error)

    def tools(self) -> list[Tool[..., Any]]:
        if not self.memory._has_tools:
            return []
        remember, recall = tool(self.remember), tool(self.recall, effect="read")
        remember.keeps_placeholders = recall.keeps_placeholders = True
        return [remember, recall, tool(self.forget)]

    # Both writes are safe to repeat, which is what taking a key says.
    async def remember(
        self, text: Annotated[str, Field(pattern=r"\S", max_length=LONGEST_MEMORY)], idempotency_key: str
    ) -> str:
        """Keep one fact or preference for later conversations. Write it so that it stands alone."""
        key = await in_thread(self._keep, Task.current().scope, "fact", text)
        return f"Kept as {key}."

    async def recall(self, query: str) -> list[dict[str, str]]:
        """Search what you have kept from earlier conversations."""
        run = (scope := Task.current().scope).session.run
        found = await in_thread(self.memory._search, self._shelf(run), run["tenant"], query, RECALLED_BY_TOOL)
        absorb(scope, self._exposure_of(found))
        return [{"id": item.id, "kind": item.kind, "text": item.text} for item in found]

    async def forget(self, id: str, idempotency_key: str) -> str:
        """Delete a memory that is wrong, or that the user wants gone. Get its id from recall."""
        shelf = self._shelf(run := Task.current().scope.session.run)
        deleted = await in_thread(self.memory._delete, shelf, run["tenant"], ("fact", "episode"), id)
        return "Forgotten." if deleted else "There is no such memory now."

    def _keep(self, scope: Scope, kind: Kind, text: str, key: str = "") -> str:
        run, exposure = scope.session.run, dict(scope.session.exposure)
        return self.memory._put(run["user"], run["tenant"], kind, text, exposure, key)

    def _shelf(self, run: RunInfo) -> Namespace:
        return self.memory._shelf(run["user"], run["tenant"])

    def _relevant(self, task: str, run: RunInfo) -> list[Recollection]:
        memory, own = self.memory, self._shelf(run)

        def best(kind: str, *shelves: Namespace) -> list[Recollection]:
            found: list[Recollection] = []
            for shelf in dict.fromkeys(shelves):
                found += memory._search((*shelf, kind), run["tenant"], task, memory._at_start)
            return found[: memory._at_start]

        shared = memory._shelf(None, run["tenant"]), memory._shelf(None, None)
        return [*best("fact", own), *best("episode", own), *best("example", *shared)]

    def _exposure_of(self, recalled: list[Recollection]) -> Exposure:
        carried = merged(item._exposure for item in recalled).items()
        own = {"private": "memory"} if recalled and self.memory._is_private else {}
        return own | {label: source.removesuffix(_THROUGH) + _THROUGH for label, source in carried}

"""A look at a stored checkpoint that does not rebuild its history."""

import uuid
from dataclasses import dataclass
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.constants import START
from langgraph.types import Interrupt

from planloom.errors import IncompatibleThreadError
from planloom.harness.setup import Harness
from planloom.plumbing import pregel
from planloom.state.agent import FORMAT, Outcome, RunInfo
from planloom.state.exposure import Exposure, merged

_RECORDS = "__planloom_records__"


@dataclass(frozen=True)
class Saved:
    point: CheckpointTuple

    @classmethod
    async def load(
        cls,
        saver: BaseCheckpointSaver[Any] | None,
        conf: dict[str, Any],
        ns: str,
        checkpoint_id: str | None = None,
    ) -> "Saved | None":
        point = await saver.aget_tuple(pregel.checkpoint_at(conf, ns, checkpoint_id)) if saver else None
        return cls(point) if point else None

    @property
    def id(self) -> str:
        return self.point.checkpoint["id"]

    @property
    def run(self) -> RunInfo | None:
        run = self._value("run")
        return run if isinstance(run, dict) and "format" in run else None  # type: ignore[return-value]

    @property
    def outcome(self) -> Outcome | None:
        outcome: Outcome | None = self._value("outcome")
        return outcome

    @property
    def exposure(self) -> Exposure:
        saved = self.point.checkpoint["channel_values"].get("exposure")
        return merged([saved, self._value("exposure"), *pregel.pending_values(self.point, "exposure")])

    @property
    def interrupts(self) -> list[Interrupt]:
        return pregel.pending_interrupts(self.point)

    @property
    def records(self) -> dict[str, Any]:
        """With a saver and no `db`: the requests, ledger and spending, as they stood at the last pause."""
        kept = pregel.pending_values(self.point, _RECORDS)
        latest: dict[str, Any] = max(kept, key=lambda records: records["version"], default={})
        return latest

    async def keep_records(self, saver: BaseCheckpointSaver[Any], records: dict[str, Any]) -> None:
        records = records | {"version": self.records.get("version", 0) + 1}
        await saver.aput_writes(self.point.config, [(_RECORDS, records)], str(uuid.uuid4()))

    def require_readable(self, thread_id: str) -> None:
        if self.run and self.run["format"] > FORMAT:
            raise IncompatibleThreadError(
                f"Thread {thread_id!r} is stored in format {self.run['format']}, and this Planloom reads up "
                f"to {FORMAT}. Upgrade Planloom."
            )

    def require_same_shape(self, harness: Harness, thread_id: str) -> None:
        if self.run and self.run["shape"] != harness.shape:
            raise IncompatibleThreadError(
                f"Thread {thread_id!r} stopped in another agent, or another shape of it: it was "
                f"{self.run['shape']}, and this is {harness.shape}. Resume it with the agent as it was, "
                "or cancel it."
            )

    def _value(self, channel: str) -> Any:
        values = self.point.checkpoint["channel_values"]
        unread_input = values.get(START)
        return (unread_input if isinstance(unread_input, dict) else values).get(channel)

"""A run's checkpoints: reading where it stands, and saving as it goes, by group commit.

What a run has to save waits a moment in its outbox, so that one statement can carry a checkpoint with its
tasks' writes, the run's spending and its tape.
"""

import asyncio
import itertools
import uuid
import zlib
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar, cast

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.graph import START
from langgraph.types import Interrupt

from planloom.errors import IncompatibleThreadError, LeaseLostError
from planloom.plumbing import pregel, threads
from planloom.runtime.config import GraphFacts
from planloom.state.agent import (
    FORMAT,
    PATTERN_CHANNELS,
    RESERVED_CHANNELS,
    Channels,
    Exposure,
    Outcome,
    RunInfo,
)
from planloom.storage import runs, tapes
from planloom.storage.checkpoints import (
    Batch,
    NewCheckpoint,
    OwnSaver,
    TaskWrites,
    TypeNames,
    Writes,
    address_of,
)
from planloom.storage.database import Rows, Sql, to_json
from planloom.storage.leases import Lease, writing_for

Saver = BaseCheckpointSaver[Any]
Histories = Mapping[str, DeltaChannelHistory]
T = TypeVar("T")

LONGEST_WAIT = 0.02  # seconds, for the writes of a task whose siblings are still at work
_RECORDS = "__planloom_records__"


class Outbox:
    def __init__(
        self, lease: Lease, run_id: str, spent: Callable[[], runs.Spent], on_cancel: Callable[[], None]
    ) -> None:
        self.lease, self._spent, self._on_cancel = lease, spent, on_cancel
        self.batch, self.tape = Batch(run_id), deque[Any]()  # any thread may add to the tape
        self.saver: OwnSaver | None = None  # if the checkpoints are in the lease's database
        self.begin: Callable[[runs.Spent, Sql], bool] | None = None  # if the first save makes the run's row
        self._sending = asyncio.Lock()
        self._timer: asyncio.TimerHandle | None = None
        self._task: asyncio.Task[None] | None = None  # the one that will take `batch`
        self._failure: Exception | None = None
        self._rows = itertools.count()

    def send_soon(self) -> None:
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(LONGEST_WAIT, self._sending_task)

    async def send(self) -> None:
        """Return once everything added so far is saved. Callers that arrive together share one write."""
        # Shielded: others count on this batch, and a later one must not overtake it.
        await asyncio.shield(self._sending_task())
        # It sticks, since a later checkpoint without these writes would be a history with a hole in it.
        if self._failure:
            raise self._failure

    @property
    def holds_checkpoints(self) -> bool:
        """Whether any checkpoint, or write to one, is yet to be saved."""
        return bool(self.batch.checkpoints or self.batch.writes or self._sending.locked() or self._failure)

    async def flush(self) -> None:
        """Send, if anything waits."""
        if self.tape or self.begin or self._timer or self._task or self._sending.locked() or self._failure:
            await self.send()

    async def close(self, standing: runs.Standing) -> bool:
        """Save what waits, end the run and give its lease back, in one write. Say if it was cancelled."""
        if self.begin:
            await self.send()
        async with self._sending:
            batch, tape = self._take()
            if self._failure:
                raise self._failure
            batch.is_last = True
            return await self.lease.db.call(self._save_last, batch, tape, standing)

    def _take(self) -> tuple[Batch, list[Any]]:
        if self._timer:
            self._timer.cancel()
        batch, self.batch, self._task, self._timer = self.batch, Batch(self.batch.run_id), None, None
        return batch, [self.tape.popleft() for _ in range(len(self.tape))]

    def _sending_task(self) -> "asyncio.Task[None]":
        self._task = self._task or asyncio.create_task(self._send_in_turn())
        return self._task

    async def _send_in_turn(self) -> None:
        async with self._sending:
            batch, tape = self._take()
            if self._failure:
                return
            try:
                if await self.lease.db.call(self._save, batch, tape, self._spent()):
                    self._on_cancel()
            except Exception as error:
                self._failure = error

    def _save(self, batch: Batch, tape: list[Any], spent: runs.Spent) -> bool:
        """Says whether the run has been cancelled."""
        write = partial(self._write, batch, tape)
        if not self.begin:
            return runs.save_spent(self.lease, spent, write)
        is_cancelled, self.begin = self.begin(spent, write), None
        return is_cancelled

    def _save_last(self, batch: Batch, tape: list[Any], standing: runs.Standing) -> bool:
        try:
            return runs.end(self.lease, standing, partial(self._write, batch, tape))
        except LeaseLostError:  # or its connection dropped after the commit, and it was sent again
            if not (notices := runs.ended_as(self.lease, batch.run_id, standing)):
                raise
        if not notices["is_held"]:
            self.lease.note_release()
        return bool(notices["is_held"]) and self.lease.heed(notices)

    def _write(self, batch: Batch, tape: list[Any], statement: str, /, *params: object) -> Rows:
        """The batch, if this statement finds the run's row."""
        lease, batch.tape = self.lease, _packed(tape, next(self._rows)) if tape else b""
        if self.saver:
            rows = self.saver.save(_without_spent_routing(batch), lease, statement, *params)
        elif rows := lease.db.query(statement, *params):
            tapes.append(lease.db, lease.thread_id, batch.run_id, batch.tape)
        if not rows:
            raise lease.loss()
        if batch.is_last and rows[0]["may_release"]:
            lease.note_release()
        return rows


def _packed(lines: list[dict[str, Any]], number: int) -> bytes:
    """One row. Its number tells it from a like one before it, so that a row that was sent twice is known."""
    joined: list[dict[str, Any]] = []
    for line in lines:
        event, last = line.get(tapes.SENT, {}), joined[-1].get(tapes.SENT, {}) if joined else {}
        if event.get("event") == last.get("event") == "text" and event["message_id"] == last["message_id"]:
            joined[-1] = {tapes.SENT: last | {"text": last["text"] + event["text"]}}
        else:
            joined.append(line)
    packer = zlib.compressobj(wbits=-zlib.MAX_WBITS, memLevel=4, zdict=tapes.VOCABULARY)  # quick to set up
    text = to_json([*joined, {"row": number}]).encode()
    return tapes.WITH_VOCABULARY + packer.compress(text) + packer.flush()


def _without_spent_routing(batch: Batch) -> Batch:
    """The checkpoint that ends a superstep holds its routing anyway."""
    ended = {
        new.config["configurable"].get("checkpoint_id")
        for new in batch.checkpoints
        if new.metadata.get("source") == "loop"
    }
    for task in batch.writes:
        if task.config["configurable"].get("checkpoint_id") in ended:
            task.writes[:] = [write for write in task.writes if not pregel.is_routing(write[0])]
    return batch


class RunSaver(Saver):
    """The saver that a run's graphs use, sync or async, whichever methods the real one has.

    Writes to the lease's own database go through the outbox. Others are made once the lease has been checked.
    """

    def __init__(self, inner: Saver, lease: Lease | None = None) -> None:
        super().__init__(serde=inner.serde)
        self.inner, self.lease = inner, lease
        self.outbox: Outbox | None = None
        self.loaded: dict[str, CheckpointTuple | None] = {}  # by namespace: what each graph started from
        self.prefetched: dict[str, CheckpointTuple | None] = {}  # read by us, so that LangGraph need not
        self.saved_later: dict[str, frozenset[str]] = {}  # by namespace: see `GraphFacts`
        self.holds_back_the_last = False  # checkpoint of a pattern, which then goes with the end of its run
        self._read_ahead: dict[str, asyncio.Task[Histories]] = {}  # by checkpoint id

    def attach(self, outbox: Outbox) -> None:
        self.outbox = outbox
        outbox.saver = self.in_the_database_of(outbox.lease)

    def in_the_database_of(self, lease: Lease) -> OwnSaver | None:
        return self.inner if isinstance(self.inner, OwnSaver) and self.inner.db is lease.unfenced else None

    def allow(self, types: TypeNames | None) -> None:
        if isinstance(self.inner, OwnSaver):
            self.inner = self.inner.with_types(types)
            if self.outbox:
                self.attach(self.outbox)

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        """For LangGraph, as a graph starts."""
        conf = config["configurable"]
        if (ns := conf.get("checkpoint_ns", "")) in self.prefetched and not conf.get("checkpoint_id"):
            self.loaded[ns] = self.prefetched.pop(ns)
        else:
            self.loaded[ns] = await self.read(config)
        return self.loaded[ns]

    async def read(self, config: RunnableConfig) -> CheckpointTuple | None:
        if self.outbox and self.outbox.saver:
            await self.outbox.flush()
        return await self._either(self.inner.get_tuple, self.inner.aget_tuple, config)

    async def alist(self, config: RunnableConfig | None, **filters: Any) -> AsyncIterator[CheckpointTuple]:
        async def gather() -> list[CheckpointTuple]:
            return [saved async for saved in self.inner.alist(config, **filters)]

        for saved in await self._either(lambda: [*self.inner.list(config, **filters)], gather):
            yield saved

    def read_messages_ahead(self, at: RunnableConfig) -> None:
        """LangGraph would ask only once it had the checkpoint, a round trip later."""
        reading = asyncio.create_task(self._histories(at, ["messages"]))
        reading.add_done_callback(lambda _: reading.cancelled() or reading.exception())  # it may go unused
        self._read_ahead[at["configurable"]["checkpoint_id"]] = reading

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Histories:
        if not (reading := self._read_ahead.pop(config["configurable"].get("checkpoint_id", ""), None)):
            return await self._histories(config, channels)
        others = [channel for channel in channels if channel != "messages"]
        histories = {**(await self._histories(config, others) if others else {}), **await reading}
        return {channel: histories[channel] for channel in channels}

    async def _histories(self, config: RunnableConfig, channels: Sequence[str]) -> Histories:
        ways = self.inner.get_delta_channel_history, self.inner.aget_delta_channel_history
        return await self._either(*ways, config=config, channels=channels)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        if not (self.outbox and self.outbox.saver):
            return await self._write(
                self.inner.put, self.inner.aput, config, checkpoint, metadata, new_versions
            )
        self.outbox.batch.checkpoints.append(NewCheckpoint(config, checkpoint, metadata, new_versions))
        if metadata.get("source") == "input" or self._is_followed_by_a_save(config, checkpoint):
            self.outbox.send_soon()
        else:
            await self.outbox.send()
        return address_of(config, checkpoint)

    def _is_followed_by_a_save(self, config: RunnableConfig, checkpoint: Checkpoint) -> bool:
        """Before any work is done."""
        ns, updated = config["configurable"]["checkpoint_ns"], checkpoint["updated_channels"] or ()
        if self.holds_back_the_last and not ns and checkpoint["channel_values"].get(PATTERN_CHANNELS.outcome):
            return PATTERN_CHANNELS.outcome in updated and not any(map(pregel.is_routing, updated))
        return not self.saved_later.get(ns, frozenset()).isdisjoint(updated)

    async def aput_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        if self.outbox and self.outbox.saver:
            self.outbox.batch.writes.append(TaskWrites(config, [*writes], task_id, task_path))
            self.outbox.send_soon()
        else:
            await self._write(
                self.inner.put_writes, self.inner.aput_writes, config, writes, task_id, task_path
            )

    async def add_note(self, checkpoint: RunnableConfig, channel: str, value: Any) -> None:
        """Keep a value with a checkpoint, as the write of no task, so that LangGraph never applies it."""
        await self.aput_writes(checkpoint, [(channel, value)], str(uuid.uuid4()))

    # A graph that is invoked with a blocking call uses these. It may be blocking the outbox's loop, so they
    # go straight to the real saver.
    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        ns = config["configurable"].get("checkpoint_ns", "")
        self.loaded[ns] = self._blocking("get_tuple", config)
        return self.loaded[ns]

    def list(self, config: RunnableConfig | None, **filters: Any) -> Iterator[CheckpointTuple]:
        return self.inner.list(config, **filters)

    def get_delta_channel_history(self, **where: Any) -> Any:
        return self._blocking("get_delta_channel_history", **where)

    def put(self, config: RunnableConfig, *args: Any, **kwargs: Any) -> Any:
        return self._blocking("put", config, *args, **kwargs)

    def put_writes(self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = "") -> None:
        self._blocking("put_writes", config, writes, task_id, task_path)

    def get_next_version(self, current: Any, channel: None) -> Any:
        return self.inner.get_next_version(current, channel)

    def with_allowlist(self, extra_allowlist: Any) -> Saver:
        if not isinstance(self.inner, OwnSaver):
            self.inner = self.inner.with_allowlist(extra_allowlist)
        return self

    def _blocking(self, method: str, *args: Any, **kwargs: Any) -> Any:
        if self.lease:
            self.lease.check()
        with writing_for(self.lease):
            try:
                return getattr(self.inner, method)(*args, **kwargs)
            except NotImplementedError:
                return threads.run_sync(getattr(self.inner, f"a{method}")(*args, **kwargs))

    async def _write(self, sync: Callable[..., T], coroutine: Callable[..., Any], *args: Any) -> T:
        if self.lease:
            await self.lease.confirm()
        with writing_for(self.lease):  # for one of ours that is wrapped, as by LangGraph's server
            return await self._either(sync, coroutine, *args)

    async def _either(
        self, sync: Callable[..., T], coroutine: Callable[..., Any], *args: Any, **kw: Any
    ) -> T:
        ways: Any = [partial(threads.in_thread, sync), coroutine]
        is_sync = threads.CALLER_IS_SYNC.get() and not isinstance(self.inner, OwnSaver)
        preferred, other = ways if is_sync else reversed(ways)
        try:
            result: T = await preferred(*args, **kw)
        except NotImplementedError:
            result = await other(*args, **kw)
        return result


@dataclass(frozen=True)
class Saved:
    """A look at a stored checkpoint that does not rebuild its history."""

    point: CheckpointTuple

    @classmethod
    async def load(
        cls, saver: RunSaver | None, thread_id: str, ns: str, checkpoint_id: str | None = None
    ) -> "Saved | None":
        address = pregel.checkpoint_at({"thread_id": thread_id}, ns, checkpoint_id)
        return cls(point) if saver and (point := await saver.read(address)) else None

    @property
    def id(self) -> str:
        return self.point.checkpoint["id"]

    @property
    def is_an_update(self) -> bool:
        return self.point.metadata.get("source") == "update"

    @cached_property
    def channels(self) -> Channels:
        is_users = RESERVED_CHANNELS.run in self.point.checkpoint[
            "channel_versions"
        ] or pregel.pending_values(self.point, RESERVED_CHANNELS.run)
        return RESERVED_CHANNELS if is_users else PATTERN_CHANNELS

    @property
    def run(self) -> RunInfo | None:
        run = self._value(self.channels.run)
        return cast(RunInfo, run) if isinstance(run, dict) and {"format", "shape"} <= run.keys() else None

    @property
    def outcome(self) -> Outcome | None:
        return (self.run and self._value(self.channels.outcome)) or None

    @property
    def exposure(self) -> Exposure:
        values, channel = self.point.checkpoint["channel_values"], self.channels.exposure
        if not (self.run or self.channels is RESERVED_CHANNELS):
            return {}
        seen = [values.get(channel), self._value(channel), *pregel.pending_values(self.point, channel)]
        return {label: source for exposure in seen for label, source in (exposure or {}).items()}

    @property
    def interrupts(self) -> list[Interrupt]:
        return pregel.pending_interrupts(self.point)

    @property
    def records(self) -> dict[str, Any]:
        """With a saver and no `db`: the requests, ledger and spending, as they stood at the last pause."""
        kept = pregel.pending_values(self.point, _RECORDS)
        latest: dict[str, Any] = max(kept, key=lambda records: records["version"], default={})
        return latest

    async def keep_records(self, saver: RunSaver, records: dict[str, Any]) -> None:
        await saver.add_note(
            self.point.config, _RECORDS, records | {"version": self.records.get("version", 0) + 1}
        )

    def require_readable(self, thread_id: str) -> None:
        if self.run and self.run["format"] > FORMAT:
            raise IncompatibleThreadError(
                f"Thread {thread_id!r} is stored in format {self.run['format']}, and this Planloom reads up "
                f"to {FORMAT}. Upgrade Planloom."
            )

    def require_same_shape(self, graph: GraphFacts, thread_id: str) -> None:
        if self.run and self.run["shape"] != graph.shape:
            was = self.run["shape"]
            change = f"another agent, or another shape of it: it was {was}, and this is {graph.shape}"
        elif not graph.is_pattern and (gone := pregel.next_nodes(self.point) - graph.settings.keys()):
            change = f"the node {min(gone)!r}, which this graph does not have"
        else:
            return
        raise IncompatibleThreadError(
            f"Thread {thread_id!r} stopped in {change}. Resume it with the agent as it was, or cancel it."
        )

    def _value(self, channel: str) -> Any:
        values = self.point.checkpoint["channel_values"]
        if self.channels is PATTERN_CHANNELS:
            unread_input = values.get(START)
            return (unread_input if isinstance(unread_input, dict) else values).get(channel)
        # Until a graph has read its input, the channels are the last run's.
        return [
            None if START in values else values.get(channel),
            *pregel.pending_values(self.point, channel),
        ][-1]

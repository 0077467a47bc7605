"""How checkpoints are stored: compactly, a batch at a time, and read back without running stored code."""

import copy
import dataclasses
import functools
import logging
import secrets
import typing
import zlib
from abc import abstractmethod
from base64 import b64decode, b64encode
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar, copy_context
from dataclasses import dataclass, field
from enum import Enum
from functools import partial
from typing import Annotated, Any, Literal, NamedTuple, Self

import ormsgpack
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.event_hooks import SerdeEvent, register_serde_event_listener
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from pydantic import BaseModel

from planloom.errors import ConfigError, IncompatibleThreadError
from planloom.plumbing import pregel
from planloom.plumbing.data import plain
from planloom.storage import discarding
from planloom.storage.database import Database, Rows
from planloom.storage.leases import Lease

Writes = Sequence[tuple[str, Any]]
TypeNames = frozenset[tuple[str, str]]

_PACKED = "msgpack+zlib"
_WORTH_PACKING = 1024  # bytes
_AS_JSON = "__planloom_packed__"
_refused = ContextVar[list[str] | None]("planloom_refused_types", default=None)


class StrictSerializer(JsonPlusSerializer):
    """Builds only LangGraph's known-safe types, and `types`. For any other, it raises.

    With `types`, the values come from a user's graph, so what could not be read is refused when written.
    """

    def __init__(self, types: TypeNames | None = None) -> None:
        super().__init__(
            pickle_fallback=False, allowed_json_modules=None, allowed_msgpack_modules=types or None
        )
        self.types = types
        _listen()

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        kind, blob = super().dumps_typed(obj) if self.types is None else self._dumps_readable(obj)
        # Postgres's own compression gains nothing on a few KB of varied text.
        return (
            (_PACKED, zlib.compress(blob, 1))
            if kind == "msgpack" and len(blob) > _WORTH_PACKING
            else (kind, blob)
        )

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        value, refused = self._loads(data)
        if refused:
            raise IncompatibleThreadError(
                f"A stored checkpoint holds {refused}, which Planloom will not load. Keep state to messages, "
                "plain data and the types that its schema names."
            )
        return value

    def pack(self, value: object) -> Any:
        """The value as JSON data, for a record or an export.

        Raises `ConfigError` if it could not be read back.
        """
        return value if is_json(value) else {_AS_JSON: b64encode(self._dumps_readable(value)[1]).decode()}

    def unpack(self, packed: Any) -> Any:
        is_packed = isinstance(packed, dict) and _AS_JSON in packed
        return self.loads_typed(("msgpack", b64decode(packed[_AS_JSON]))) if is_packed else packed

    def _dumps_readable(self, value: object) -> tuple[str, bytes]:
        try:
            refused = self._loads(data := super().dumps_typed(value))[1]
        except TypeError as error:
            raise ConfigError(
                f"A value in the graph's state cannot be saved ({error}). Keep it out of the state."
            ) from None
        if refused:
            raise ConfigError(
                f"The graph wrote a {refused}, which none of its schemas names, so it could not be "
                "loaded again. "
                "Name the type in the state's schema, or write plain data."
            )
        return data

    def _loads(self, data: tuple[str, bytes]) -> tuple[Any, str | None]:
        """The value, and the first type in it that may not be built."""
        if data[0] == _PACKED:
            data = "msgpack", zlib.decompress(data[1])
        if data[0] not in ("null", "bytes", "bytearray", "msgpack"):
            return None, f"a {data[0]} value"
        token = _refused.set(refused := list[str]())
        try:
            return super().loads_typed(data), next(iter(refused), None)
        finally:
            _refused.reset(token)


class OpaqueSerializer(StrictSerializer):
    """For readers that have none of the agent's code: a value of one of its types stays as it was stored."""

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        value, refused = self._loads(data)
        if not refused or "msgpack" not in data[0]:
            return value
        return self._unpacked(zlib.decompress(data[1]) if data[0] == _PACKED else data[1])

    def _dumps_readable(self, value: object) -> tuple[str, bytes]:
        return JsonPlusSerializer.dumps_typed(self, value)

    def _unpacked(self, blob: bytes) -> Any:
        return ormsgpack.unpackb(blob, ext_hook=self._object, option=ormsgpack.OPT_NON_STR_KEYS)

    def _object(self, code: int, data: bytes) -> Any:
        value, refused = self._loads(("msgpack", ormsgpack.packb(stored := ormsgpack.Ext(code, data))))
        if isinstance(value, pregel.DeltaSnapshot):
            return pregel.DeltaSnapshot(self._unpacked(data))
        return stored if refused else value


def types_reached(*annotations: object) -> TypeNames:
    """The pydantic models, dataclasses, named tuples and enums that values of these types can hold."""
    found, seen, waiting = set(), dict[int, object](), list(annotations)
    while waiting:
        if id(annotation := waiting.pop()) in seen:
            continue
        seen[id(annotation)] = annotation
        origin, args = typing.get_origin(annotation), typing.get_args(annotation)
        waiting += (
            args[:1] if origin is Annotated else map(type, args) if origin is Literal else [*args, origin]
        )
        waiting += (getattr(annotation, name, None) for name in ("__supertype__", "__value__"))
        if origin or not isinstance(annotation, type):
            continue
        if issubclass(annotation, BaseModel):
            waiting += (field.annotation for field in annotation.model_fields.values())
        elif not issubclass(annotation, Enum):
            with suppress(NameError, TypeError):
                waiting += typing.get_type_hints(annotation).values()
        if (
            issubclass(annotation, BaseModel | Enum)
            or dataclasses.is_dataclass(annotation)
            or hasattr(annotation, "_fields")
        ):
            found.add((annotation.__module__, annotation.__name__))
    return frozenset(found)


def is_json(value: object) -> bool:
    if type(value) is dict:
        return _AS_JSON not in value and all(
            type(key) is str and is_json(item) for key, item in value.items()
        )
    if type(value) is list:
        return all(map(is_json, value))
    return type(value) in (str, int, float, bool, type(None)) and plain(value) == value


@functools.cache
def _listen() -> None:
    def collect(event: SerdeEvent) -> None:
        if (refused := _refused.get()) is not None and event["kind"].endswith("blocked"):
            refused.append(f"{event['module']}.{event['name']}")

    register_serde_event_listener(collect)
    # Its warning of a blocked type advises a setting that we do not read; we raise our own error, if any.
    logging.getLogger(JsonPlusSerializer.__module__).addFilter(
        lambda record: _refused.get() is None or not str(record.msg).startswith("Blocked deserialization")
    )


class TaskWrites(NamedTuple):
    config: RunnableConfig
    writes: list[tuple[str, Any]]
    task_id: str
    task_path: str


class NewCheckpoint(NamedTuple):
    config: RunnableConfig
    checkpoint: Checkpoint
    metadata: CheckpointMetadata
    new_versions: ChannelVersions


@dataclass
class Batch:
    """What one statement saves."""

    run_id: str = ""
    tape: bytes = b""
    is_last: bool = False  # it gives the lease back too, if its statement returns `may_release`
    writes: list[TaskWrites] = field(default_factory=list)
    checkpoints: list[NewCheckpoint] = field(default_factory=list)


def address_of(config: RunnableConfig, checkpoint: Checkpoint) -> RunnableConfig:
    conf = config["configurable"]
    return pregel.checkpoint_at(conf, conf["checkpoint_ns"], checkpoint["id"])


class OwnSaver(BaseCheckpointSaver[str]):
    """Runs the sync methods of a subclass off the loop."""

    db: Database
    serde: StrictSerializer
    tables: tuple[str, ...]  # the tasks' writes come last
    server_run_id: str  # SQL for it, in a checkpoint's metadata
    close_requests: discarding.CloseRequests  # its agent supplies this, from the layer above

    @abstractmethod
    def save(self, batch: Batch, lease: Lease, statement: str, /, *params: object) -> Rows:
        """Run a fenced statement on the run's row, and if it returns `NOTICES`, save all of the batch too."""

    def get_next_version(self, current: str | None, channel: None) -> str:
        """A quarter the length of the library's versions, of which each checkpoint holds about ten.

        LangGraph's server writes the long kind whatever the saver does. The "+" parses as a number there, and
        sorts before it; once a thread has a long version, it keeps to those.
        """
        number = int(str(current or 0).partition(".")[0]) + 1
        digits = f"+{number:07}" if current is None or str(current).startswith("+") else f"{number:032}"
        return f"{digits}.{secrets.token_urlsafe(5)}"

    def with_types(self, types: TypeNames | None) -> Self:
        """A copy that also loads these."""
        if types is None or (self.serde.types is not None and types <= self.serde.types):
            return self
        widened = copy.copy(self)
        widened.serde = StrictSerializer(types | (self.serde.types or frozenset()))
        return widened

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return await self.db.call(self.get_tuple, config)

    async def alist(self, config: RunnableConfig | None, **filters: Any) -> AsyncIterator[CheckpointTuple]:
        for saved in await self.db.call(lambda: [*self.list(config, **filters)]):
            yield saved

    async def aget_delta_channel_history(self, **where: Any) -> Mapping[str, DeltaChannelHistory]:
        return await self.db.call(partial(self.get_delta_channel_history, **where))

    async def aput(self, config: RunnableConfig, *args: Any, **kwargs: Any) -> RunnableConfig:
        return await self.db.call(copy_context().run, partial(self.put, config, *args, **kwargs))

    async def aput_writes(
        self, config: RunnableConfig, writes: Writes, task_id: str, task_path: str = ""
    ) -> None:
        await self.db.call(copy_context().run, self.put_writes, config, writes, task_id, task_path)

    def delete_thread(self, thread_id: str) -> None:
        discarding.delete_thread(self, str(thread_id))

    async def adelete_thread(self, thread_id: str) -> None:
        await self.db.call(copy_context().run, self.delete_thread, thread_id)

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        for run_id in run_ids:
            discarding.delete_server_run(self, str(run_id))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await self.db.call(copy_context().run, self.delete_for_runs, run_ids)

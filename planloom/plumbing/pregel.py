"""Every use of LangGraph's internals, in one place. tests/test_langgraph_facts.py pins them."""

import asyncio
import collections
import dataclasses
from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Any, NoReturn

from langchain_core.runnables import RunnableConfig
from langgraph._internal import _constants as keys
from langgraph._internal._config import ensure_config
from langgraph._internal._runnable import RunnableCallable, RunnableSeq, set_config_context
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.pregel._checkpoint import channels_from_checkpoint
from langgraph.pregel._messages import _messages_delta_reducer as merge_messages
from langgraph.pregel._read import PregelNode
from langgraph.pregel._task_status import read_task_statuses
from langgraph.types import Interrupt, interrupt

__all__ = ["ensure_config", "keys", "merge_messages"]

# LangGraph leaves keys with this prefix out of metadata, traces and debug streams.
SCOPE = "__pregel_planloom_scope"
OUTBOX = "__pregel_planloom_outbox"
CALL = "__pregel_planloom_call"


def pause(value: Any, interrupt_id: str, answer_schema: dict[str, Any]) -> NoReturn:
    """Call `interrupt()` under an id of our own.

    LangGraph's id names the task, so a late answer to one pause would fit the task's next pause too.
    """
    try:
        while True:  # answers reach us through the door; one that arrives here was meant for another pause
            interrupt(value, response_schema=answer_schema)
    except GraphInterrupt as paused:
        paused.args[0][0].id = interrupt_id
        raise


def hold() -> NoReturn:
    """Leave this task unfinished without asking anything, so that it runs again on resume."""
    raise GraphInterrupt(())


def read_state(channel: str) -> Any:
    """Read the graph's state from a `Send` task, whose payload can then stay small."""
    return get_config()["configurable"][keys.CONFIG_KEY_READ]([channel], False).get(channel)


def pending_interrupts(saved: CheckpointTuple) -> list[Interrupt]:
    statuses = read_task_statuses(saved.pending_writes or []).values()
    return [pending for status in statuses for pending in status.pending_interrupts]


def pending_values(saved: CheckpointTuple | None, channel: str) -> list[Any]:
    """What the tasks that finished in an unfinished superstep wrote to `channel`."""
    writes: Iterable[Sequence[Any]] = (saved.pending_writes if saved else None) or ()
    return [value for _, written_to, value in writes if written_to == channel]


def channel_values(
    specs: dict[str, Any], saver: BaseCheckpointSaver[Any], saved: CheckpointTuple
) -> dict[str, Any]:
    """These channels as they stand at a checkpoint, with no graph to hand."""
    channels, _ = channels_from_checkpoint(specs, saved.checkpoint, saver=saver, config=saved.config)
    return {name: channel.get() for name, channel in channels.items() if channel.is_available()}


def checkpoint_at(conf: dict[str, Any], ns: str, checkpoint_id: str | None = None) -> RunnableConfig:
    """The address of a checkpoint in this thread: the latest, unless an id is given."""
    address = {"thread_id": conf["thread_id"], "checkpoint_ns": ns}
    return {"configurable": address | ({"checkpoint_id": checkpoint_id} if checkpoint_id else {})}


def is_routing(channel: str) -> bool:
    return channel == keys.TASKS or channel.startswith("branch:to:")


def untraced(router: Callable[[Any], Awaitable[Any]]) -> RunnableCallable:
    """A router that opens no span of its own, which would cost more than the routing."""
    return RunnableCallable(None, router, name=router.__name__, trace=False)


def is_nested(conf: dict[str, Any]) -> bool:
    return keys.CONFIG_KEY_TASK_ID in conf


@dataclasses.dataclass
class _Namespaces:
    """Those that one task's agents have taken, in order, and how far its current attempt has come."""

    taken: list[str] = dataclasses.field(default_factory=list)
    used: int = 0
    attempt: int = 1
    counts: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)


def take_namespace(conf: dict[str, Any]) -> str:
    """Settle now, as LangGraph would later, the namespace in which this subgraph is saved.

    LangGraph would give a retried task new ones, so its agents would start again and repeat their writes.
    """
    ns: str = conf.get("checkpoint_ns", "")
    if not (scratchpad := conf.get(keys.CONFIG_KEY_SCRATCHPAD)):
        return ns
    ours = namespaces(conf)
    while ours.used >= len(ours.taken):
        earlier_subgraphs = scratchpad.subgraph_counter()
        ours.taken.append(f"{ns}{keys.NS_SEP}{earlier_subgraphs}" if earlier_subgraphs else ns)
    ours.used += 1
    conf[keys.CONFIG_KEY_SCRATCHPAD] = dataclasses.replace(scratchpad, subgraph_counter=lambda: 0)
    return ours.taken[ours.used - 1]


def count(what: str) -> int:
    """How many times this attempt at the running task has counted `what` before."""
    (counts := namespaces().counts)[what] += 1
    return counts[what] - 1


def task_position() -> tuple[str, int, int]:
    """The running task's node and superstep, and its place among that superstep's `Send`s."""
    facts = get_config()["metadata"]
    kind, index, *_ = facts["langgraph_path"]
    return facts["langgraph_node"], facts["langgraph_step"], index if kind == keys.PUSH else 0


def node_attempt(conf: dict[str, Any]) -> int:
    info = getattr(conf.get(keys.CONFIG_KEY_RUNTIME), "execution_info", None)
    return info.node_attempt if info else 1


def namespaces(conf: dict[str, Any] | None = None) -> _Namespaces:
    conf = conf or get_config()["configurable"]
    # This function is the one thing that lasts exactly as long as the task, and takes an attribute.
    holder = vars(conf[keys.CONFIG_KEY_SCRATCHPAD].get_null_resume)
    ours: _Namespaces = holder.setdefault("planloom_namespaces", _Namespaces())
    if (attempt := node_attempt(conf)) != ours.attempt:
        ours.attempt, ours.used, ours.counts = attempt, 0, collections.Counter()
    return ours


def parents_bare_resume(conf: dict[str, Any], *, consume: bool = False) -> Any:
    """The value of a `Command(resume=value)` with no interrupt id, given to a graph above this one."""
    scratchpad = conf.get(keys.CONFIG_KEY_SCRATCHPAD)
    return scratchpad.get_null_resume(consume) if scratchpad else None


def skip_unheard_callbacks(node: PregelNode) -> None:
    """LangGraph reports each node's start and end even when nobody listens, which is dear."""
    if isinstance(node.node, RunnableSeq):
        node.node = _QuietSeq(*node.node.steps, trace_policy=node.trace_policy)


class _QuietSeq(RunnableSeq):
    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        if config is None or getattr(config.get("callbacks"), "handlers", True):
            return await super().ainvoke(input, config, **kwargs)
        with set_config_context(config) as context:
            return await asyncio.create_task(self._run_steps(input, config), context=context)

    async def _run_steps(self, value: Any, config: RunnableConfig) -> Any:
        for step in self.steps:
            value = await step.ainvoke(value, config)
        return value

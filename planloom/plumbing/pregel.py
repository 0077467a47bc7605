"""Every use of other libraries' private names. tests/test_langgraph_facts.py pins them."""

import asyncio
import dataclasses
import functools
import itertools
from abc import abstractmethod
from collections.abc import (
    AsyncIterator,
    Awaitable,
    Callable,
    Coroutine,
    Iterable,
    Iterator,
    Mapping,
    Sequence,
)
from contextlib import AbstractContextManager, contextmanager, nullcontext
from enum import Enum
from typing import Any, NoReturn, Self, TypeVar
from uuid import UUID

import ormsgpack
from langchain_core._api import suppress_langchain_beta_warning
from langchain_core.language_models import BaseChatModel, ModelProfile
from langchain_core.messages import AIMessage, BaseMessage, ToolCall
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.prompt_values import ChatPromptValue, PromptValue
from langchain_core.runnables import (
    Runnable,
    RunnableConfig,
    RunnableLambda,
    RunnableSequence,
    RunnableWithFallbacks,
)
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import run_in_executor, var_child_runnable_config
from langchain_core.tools import BaseTool
from langgraph._internal import _constants as keys
from langgraph._internal._config import ensure_config
from langgraph._internal._runnable import RunnableCallable, RunnableSeq, set_config_context
from langgraph.channels import BaseChannel
from langgraph.checkpoint.base import BaseCheckpointSaver, CheckpointTuple
from langgraph.checkpoint.serde import _msgpack, jsonplus
from langgraph.checkpoint.serde.types import _DeltaSnapshot as DeltaSnapshot
from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.graph import StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.pregel import Pregel
from langgraph.pregel._checkpoint import channels_from_checkpoint
from langgraph.pregel._loop import PregelLoop
from langgraph.pregel._messages import _messages_delta_reducer as merge_messages
from langgraph.pregel._read import PregelNode
from langgraph.pregel._task_status import read_task_statuses
from langgraph.pregel._write import ChannelWrite
from langgraph.runtime import Runtime
from langgraph.types import Command, Interrupt, _interrupt_id

__all__ = [
    "DeltaSnapshot",
    "PregelNode",
    "ensure_config",
    "keys",
    "merge_messages",
    "suppress_langchain_beta_warning",
]

G = TypeVar("G", bound=Pregel[Any, Any, Any, Any])

# LangGraph leaves keys with this prefix out of metadata, traces and debug streams.
SCOPE = "__pregel_planloom_scope"
OPTIONS = "__pregel_planloom_options"
_TRIGGER = "branch:to:"


class _NothingSaved:
    def result(self) -> None: ...

    def __await__(self) -> Iterator[None]:
        return iter(())


# A subgraph inherits durability="sync". With checkpointer=False it would wait for a save that it never began.
PregelLoop._put_checkpoint_fut = _NothingSaved()  # type: ignore[assignment]


def _with_wide_integers(value: object, stock: Callable[[object], Any] = jsonplus._msgpack_default) -> Any:
    if not isinstance(value, int) or isinstance(value, Enum):
        return stock(value)
    return ormsgpack.Ext(
        jsonplus.EXT_CONSTRUCTOR_SINGLE_ARG, ormsgpack.packb(("builtins", "int", str(value)))
    )


# JSON's integers have no bound, and msgpack refuses those past 64 bits. The saver may be a parent graph's.
jsonplus._msgpack_default = _with_wide_integers  # type: ignore[assignment]
jsonplus._option |= ormsgpack.OPT_PASSTHROUGH_BIG_INT
_msgpack.SAFE_MSGPACK_TYPES |= {("builtins", "int")}


def pause(value: Any, interrupt_id: str, answer_schema: dict[str, Any] | None) -> NoReturn:
    """Raise what `interrupt()` does, under an id of our own, and take none of the task's resume values.

    LangGraph's id names the task, so a late answer to one pause would fit the task's next pause too.
    """
    raise GraphInterrupt([Interrupt(value, interrupt_id, response_schema=answer_schema)])


def hold() -> NoReturn:
    """Leave this task unfinished without asking anything, so that it runs again on resume."""
    raise GraphInterrupt(())


def read_state(channel: str) -> Any:
    """One channel of the running task's graph, or None if it is empty."""
    return state_reader(get_config())([channel]).get(channel)


def state_reader(config: RunnableConfig) -> Callable[[str | list[str]], Any]:
    """Reads the channels of this task's graph as they stand, even after the graph has ended."""
    return functools.partial(config["configurable"][keys.CONFIG_KEY_READ], fresh=False)


def write_state(config: RunnableConfig, writes: Iterable[tuple[str, Any]]) -> None:
    """Add to the task's writes, whether or not the graph's schema has these channels."""
    config["configurable"][keys.CONFIG_KEY_SEND](list(writes))


def updates_of(command: Command[Any]) -> list[tuple[str, Any]]:
    return list(command._update_as_tuples())


def answers_given(config: RunnableConfig) -> int:
    """How many of the task's `interrupt()` calls have their answers."""
    return len(config["configurable"][keys.CONFIG_KEY_SCRATCHPAD].resume)


def drop_repeated_answer(config: RunnableConfig) -> None:
    """LangGraph lets the id of a task's first interrupt answer its later ones too."""
    conf = config["configurable"]
    if (keyed := conf.get(keys.CONFIG_KEY_RESUME_MAP)) and (given := answers_given(config)) > 1:
        first, latest = (_interrupt_id(conf["checkpoint_ns"], n) for n in (0, given - 1))
        if first in keyed and latest not in keyed and node_attempt(conf) == 1:
            conf[keys.CONFIG_KEY_SCRATCHPAD].resume.pop()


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


def trigger_of(node: str) -> str:
    """The channel that an edge writes to start this node."""
    return _TRIGGER + node


def is_routing(channel: str) -> bool:
    return channel == keys.TASKS or channel.startswith(_TRIGGER)


def next_nodes(saved: CheckpointTuple) -> set[str]:
    """Those that an edge or a `Send` has called for."""
    values = saved.checkpoint["channel_values"]
    by_edge = {name.removeprefix(_TRIGGER) for name in values if name.startswith(_TRIGGER)}
    return by_edge | {send.node for send in values.get(keys.TASKS) or ()}


def untraced(function: Callable[..., Awaitable[Any]]) -> Runnable[Any, Any]:
    """A step that opens no span of its own, which would cost more than its work."""
    return RunnableCallable(
        None, function, name=getattr(function, "__name__", None), trace=False, recurse=False
    )


def is_nested(conf: dict[str, Any]) -> bool:
    return keys.CONFIG_KEY_TASK_ID in conf


@dataclasses.dataclass
class _Namespaces:
    """Those that one task's agents have taken, in order, and how far its current attempt has come."""

    taken: list[str] = dataclasses.field(default_factory=list)
    used: int = 0
    attempt: int = 1
    label: str = ""  # of the call that these belong to, in a task that makes several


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


def task_position(config: RunnableConfig) -> tuple[str, int, int]:
    """The task's node and superstep, and its place among that superstep's `Send`s."""
    facts = config["metadata"]
    kind, index, *_ = facts["langgraph_path"]
    is_sent = kind == keys.PUSH and isinstance(index, int)
    return facts["langgraph_node"], facts["langgraph_step"], index if is_sent else 0


def superstep_of(config: RunnableConfig) -> tuple[str, str]:
    """The namespace of the task's graph, and the checkpoint that the task starts from."""
    place: tuple[str, str] = next(reversed(config["configurable"]["checkpoint_map"].items()))
    return place


def node_attempt(conf: dict[str, Any]) -> int:
    info = getattr(conf.get(keys.CONFIG_KEY_RUNTIME), "execution_info", None)
    return info.node_attempt if info else 1


def task_locals(conf: dict[str, Any]) -> dict[str, Any]:
    """Lasts exactly as long as the task, through its retries."""
    kept: dict[str, Any] = vars(conf[keys.CONFIG_KEY_SCRATCHPAD].get_null_resume)
    return kept


def namespaces(conf: dict[str, Any] | None = None) -> _Namespaces:
    conf = conf or get_config()["configurable"]
    ours: _Namespaces = task_locals(conf).setdefault("namespaces", _Namespaces())
    if (attempt := node_attempt(conf)) != ours.attempt:
        ours.attempt, ours.used = attempt, 0
    return ours


def with_the_first_attempts_subgraphs(config: RunnableConfig) -> RunnableConfig:
    """LangGraph numbers a retried task's subgraphs on from the last, so they would start afresh."""
    if (attempt := node_attempt(conf := config["configurable"])) == 1:
        return config
    task_locals(conf)["namespaces"] = _Namespaces(attempt=attempt)
    own = dataclasses.replace(conf[keys.CONFIG_KEY_SCRATCHPAD], subgraph_counter=itertools.count().__next__)
    return {**config, "configurable": {**conf, keys.CONFIG_KEY_SCRATCHPAD: own}}


def with_own_subgraphs(config: RunnableConfig, first: int) -> RunnableConfig:
    """Number the subgraphs of one call from `first`. LangGraph numbers a task's in the order they start."""
    conf = config["configurable"]
    scratchpad = conf[keys.CONFIG_KEY_SCRATCHPAD]
    own_locals = functools.partial(lambda *args: scratchpad.get_null_resume(*args))
    vars(own_locals).update(task_locals(conf), namespaces=_Namespaces(label=f"{first}."))
    own = dataclasses.replace(
        scratchpad, subgraph_counter=itertools.count(first).__next__, get_null_resume=own_locals
    )
    return {**config, "configurable": {**conf, keys.CONFIG_KEY_SCRATCHPAD: own}}


@contextmanager
def running_under(config: RunnableConfig) -> Iterator[None]:
    """What the block calls inherits this config."""
    token = var_child_runnable_config.set(config)
    try:
        yield
    finally:
        var_child_runnable_config.reset(token)


def running_config() -> RunnableConfig:
    return var_child_runnable_config.get() or {}


def parents_bare_resume(conf: dict[str, Any], *, consume: bool = False) -> Any:
    """The value of a `Command(resume=value)` with no interrupt id, given to a graph above this one."""
    scratchpad = conf.get(keys.CONFIG_KEY_SCRATCHPAD)
    return scratchpad.get_null_resume(consume) if scratchpad else None


class NodeRunner(RunnableSeq):
    """Runs a node, its writers included, through `work`. `around` is entered in the order of the tasks.

    LangGraph reports each node's start and end even when nobody listens, which is dear; this does not.
    """

    def __init__(
        self,
        node: PregelNode,
        work: Callable[[Any, RunnableConfig], Coroutine[Any, Any, Any]],
        around: Callable[[RunnableConfig], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        async def run(value: Any, config: RunnableConfig) -> Any:
            return await work(value, config)

        step = untraced(run)
        super().__init__(step, step, trace_policy=node.trace_policy)
        self.steps, self.bound, self._work, self._around = [step], node.bound, work, around

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        assert config
        with self._around(config):
            if getattr(config.get("callbacks"), "handlers", True):
                return await super().ainvoke(input, config, **kwargs)
            with set_config_context(config) as context:
                return await asyncio.create_task(self._work(input, config), context=context)

    async def astream(
        self, input: Any, config: RunnableConfig | None = None, **kwargs: Any
    ) -> AsyncIterator[Any]:
        assert config
        with self._around(config):
            async for chunk in super().astream(input, config, **kwargs):
                yield chunk


def channels_written_by(graph: object, conf: dict[str, Any]) -> Mapping[str, BaseChannel[Any, Any, Any]]:
    """The parent's, if the graph's output is the running node's update. Empty if a node's code calls it."""
    task = conf[keys.CONFIG_KEY_CALL].args[0]() if keys.CONFIG_KEY_CALL in conf else None
    is_the_node = task and any(last is graph for last in _last_steps(task.proc))
    return conf[keys.CONFIG_KEY_READ].args[1] if is_the_node else {}


def _last_steps(runnable: Runnable[Any, Any]) -> list[Runnable[Any, Any]]:
    match runnable:
        case NodeRunner() | RunnableBindingBase():
            inner = [runnable.bound]
        case RunnableSeq() | RunnableSequence():
            inner = [step for step in runnable.steps if not ChannelWrite.is_writer(step)][-1:]
        case RunnableWithFallbacks():
            inner = list(runnable.runnables)
        case _:
            return [runnable]
    return [last for each in inner for last in _last_steps(each)]


def ways_to_call(node: Runnable[Any, Any]) -> tuple[bool, bool]:
    """Whether it has sync code, and whether it has async code other than a hop to the loop's few threads."""
    if not isinstance(node, RunnableCallable | RunnableLambda):
        return True, True
    coroutine = getattr(node, "afunc", None)
    return bool(getattr(node, "func", None)), bool(coroutine) and getattr(
        coroutine, "func", None
    ) is not run_in_executor


def copy_of(graph: G, **changes: Any) -> G:
    """`Pregel.copy` forgets how to give the output its type."""
    copied = graph.copy(changes)
    carry_over(graph, copied)
    return copied


def carry_over(source: Pregel[Any, Any, Any, Any], target: Pregel[Any, Any, Any, Any]) -> None:
    names = ("_output_mapper", "_state_mapper", "_serde_allowlist")
    vars(target).update({name: vars(source)[name] for name in names if name in vars(source)})


def checkpointer_for(
    graph: Pregel[Any, Any, Any, Any], config: RunnableConfig
) -> BaseCheckpointSaver[Any] | None:
    return graph._resolve_checkpointer(config)


def add_channels(builder: StateGraph[Any], schema: type) -> None:
    builder._add_schema(schema)


class ToolNodeSteps(ToolNode):
    """`ToolNode`'s private steps, as hooks with public names: all calls, one call, and the tool itself."""

    @classmethod
    def like(cls, node: ToolNode) -> Self:
        """A copy of this node that has the hooks, and whatever its own class overrides."""
        kind: type = type(node) if isinstance(node, cls) else type(type(node).__name__, (cls, type(node)), {})
        copied: Self = object.__new__(kind)
        vars(copied).update(vars(node), _tools_by_name=dict(node.tools_by_name))
        copied.func, copied.afunc = copied._func, copied._afunc
        return copied

    @abstractmethod
    def around_calls(self, calls: list[ToolCall], *, is_blocking: bool) -> AbstractContextManager[None]: ...

    @abstractmethod
    def around_call(self, call: ToolCall, run: Callable[[], Any]) -> Any: ...

    @abstractmethod
    async def aaround_call(self, call: ToolCall, run: Callable[[], Awaitable[Any]]) -> Any: ...

    @abstractmethod
    def in_place_of_tool(self, request: ToolCallRequest) -> Any:
        """An object whose `invoke` and `ainvoke` are called in place of those of `request.tool`."""

    def set_wrappers(self, change: Callable[[Any, Any], tuple[Any, Any]]) -> None:
        self._wrap_tool_call, self._awrap_tool_call = change(self._wrap_tool_call, self._awrap_tool_call)

    def _func(self, input: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Any:
        with self.around_calls(self._parse_input(input)[0], is_blocking=True):
            return super()._func(input, config, runtime)

    async def _afunc(self, input: Any, config: RunnableConfig, runtime: Runtime[Any]) -> Any:
        with self.around_calls(self._parse_input(input)[0], is_blocking=False):
            return await super()._afunc(input, config, runtime)

    def _run_one(self, call: ToolCall, *args: Any) -> Any:
        return self.around_call(call, functools.partial(super()._run_one, call, *args))

    async def _arun_one(self, call: ToolCall, *args: Any) -> Any:
        return await self.aaround_call(call, functools.partial(super()._arun_one, call, *args))

    def _execute_tool_sync(self, request: ToolCallRequest, *args: Any) -> Any:
        return super()._execute_tool_sync(self._redirected(request), *args)

    async def _execute_tool_async(self, request: ToolCallRequest, *args: Any) -> Any:
        return await super()._execute_tool_async(self._redirected(request), *args)

    def _redirected(self, request: ToolCallRequest) -> ToolCallRequest:
        return request.override(tool=self.in_place_of_tool(request)) if request.tool else request


def has_async_code(tool: BaseTool) -> bool:
    return bool(getattr(tool, "coroutine", type(tool)._arun is not BaseTool._arun))


def stream_method(chat: BaseChatModel) -> object:
    return chat._stream


def has_a_true_stream(chat: BaseChatModel) -> bool:
    """False for LangChain's fakes, and where a subclass or a mock has replaced only the whole reply."""

    def defining(*names: str) -> type:
        return next(kind for kind in type(chat).__mro__ if vars(kind).keys() & names)

    streams = defining("_stream", "_astream")
    return (
        getattr(chat._generate, "__module__", None) == defining("_generate").__module__
        and issubclass(streams, defining("_generate", "_agenerate"))
        and not streams.__module__.startswith("langchain_core.")
    )


def model_labels(chat: BaseChatModel, **settings: Any) -> Mapping[str, Any]:
    return chat._get_ls_params(**settings)


def profile_of(chat: BaseChatModel, name: str) -> ModelProfile | None:
    """What the client knows of another of its provider's models."""
    fields = {"model", "model_name", "model_id"} & type(chat).model_fields.keys()
    return chat.model_copy(update=dict.fromkeys(fields, name))._resolve_model_profile()


def model_chooser(model: object) -> Callable[[RunnableConfig], Runnable[Any, Any]] | None:
    """For what `init_chat_model(configurable_fields=...)` gives: from a call's config to its model."""
    return getattr(model, "_model", None) if hasattr(type(model), "_model_params") else None


def model_parameters(chat: BaseChatModel) -> Mapping[str, Any]:
    return chat._identifying_params


def anthropic_client(chat: object) -> object:
    return getattr(chat, "_client", None)


def with_new_clients(chat: BaseChatModel, **changes: object) -> BaseChatModel:
    """A copy of an Anthropic model would keep the clients that were built from the old settings."""
    copied = chat.model_copy(update=changes)
    for cached in ("_client", "_async_client", "_client_params"):
        vars(copied).pop(cached, None)
    return copied


def monty_binary() -> str:
    from pydantic_monty._binary import find_monty_binary  # an extra

    return find_monty_binary()


def bare_generate(chat: BaseChatModel, use_async: bool) -> Callable[..., Any]:
    """What `invoke` comes down to, without its callbacks."""
    return chat._agenerate_with_cache if use_async else chat._generate_with_cache


@functools.cache
def intercept_chat_models(reply_to: Callable[[UUID], AIMessage | None], is_on: Callable[[], bool]) -> None:
    """While `is_on()`, any chat model gives `reply_to(its run id)`, if there is one, and does not stream.

    A callback can watch a call but not answer it, and a cache is passed over by `stream()`.
    """
    generate, agenerate = BaseChatModel._generate_with_cache, BaseChatModel._agenerate_with_cache
    should_stream = BaseChatModel._should_stream

    def played(run_manager: Any) -> ChatResult | None:
        reply = run_manager and is_on() and reply_to(run_manager.run_id)
        return ChatResult(generations=[ChatGeneration(message=reply)]) if reply else None

    def sync(chat: Any, *args: Any, **kwargs: Any) -> ChatResult:
        return played(kwargs.get("run_manager")) or generate(chat, *args, **kwargs)

    async def coroutine(chat: Any, *args: Any, **kwargs: Any) -> ChatResult:
        return played(kwargs.get("run_manager")) or await agenerate(chat, *args, **kwargs)

    def streams(chat: Any, **kwargs: Any) -> bool:
        return not is_on() and should_stream(chat, **kwargs)

    for name, method in (
        ("_generate_with_cache", sync),
        ("_agenerate_with_cache", coroutine),
        ("_should_stream", streams),
    ):
        setattr(BaseChatModel, name, method)


@functools.cache
def extend_chat_prompts(addition: Callable[[list[BaseMessage]], Sequence[BaseMessage]]) -> None:
    """Any chat model's prompt ends with what `addition` gives for it. A callback sees only a copy."""
    convert = BaseChatModel._convert_input

    def extended(chat: BaseChatModel, model_input: Any) -> PromptValue:
        added = addition(messages := (prompt := convert(chat, model_input)).to_messages())
        return ChatPromptValue(messages=[*messages, *added]) if added else prompt

    BaseChatModel._convert_input = extended  # type: ignore[method-assign, assignment]


def undraw_edge(graph: Pregel[Any, Any, Any, Any], source: str, target: str) -> None:
    """Leave a conditional edge that is never taken out of the graph's drawings."""
    for writer in graph.nodes[source].writers:
        if isinstance(drawn := getattr(writer, "_is_channel_writer", None), list):
            drawn[:] = [(entry, label) for entry, label in drawn if entry.channel != trigger_of(target)]


def as_chunks(mode: str, payloads: Sequence[object], options: Mapping[str, object]) -> list[object]:
    """As `stream` would give them with these options: not at all, unless that mode is asked for."""
    modes = options.get("stream_mode")
    if mode not in (modes if isinstance(modes, list | tuple) else [modes]):
        return []
    if options.get("version") == "v2":
        extra = {"interrupts": ()} if mode == "values" else {}
        return [{"type": mode, "ns": (), "data": payload, **extra} for payload in payloads]
    labels = [*[()] * bool(options.get("subgraphs")), *[mode] * isinstance(modes, list)]
    return [(*labels, payload) if labels else payload for payload in payloads]

"""Models that a user's code calls directly. LangChain's callbacks let the budget count and stop them."""

from collections.abc import Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any
from uuid import UUID
from weakref import WeakValueDictionary

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage, BaseMessage, HumanMessage
from langchain_core.outputs import LLMResult
from langchain_core.tracers.context import register_configure_hook

from planloom.errors import ConfigError, PlanloomError
from planloom.models import providers
from planloom.models.calling import Prompt, require_unbroken
from planloom.models.prices import Tariff
from planloom.models.streams import StreamCheck
from planloom.plumbing import pregel
from planloom.runtime import steering
from planloom.runtime.calls.model import cost_of, save_cost, say_the_rest, speaks, take_daily_step
from planloom.runtime.calls.text import TextFeed
from planloom.runtime.recording import tape
from planloom.runtime.scope import Scope
from planloom.runtime.task import WATCHERS, Task, counts_direct_calls
from planloom.state.budget import Halt
from planloom.state.messages import BROKEN, STEERED, ending_words
from planloom.state.tape import Entry
from planloom.storage import runs
from planloom.storage.steering import Steer


@dataclass(frozen=True)
class ModelFacts:
    provider: str
    name: str
    tariff: Tariff

    @classmethod
    def of(cls, scope: Scope, labels: Mapping[str, Any]) -> "ModelFacts":
        """From LangChain's labels. A price given with `Model(price=)` holds for every model of that name."""
        label, name = labels.get("ls_provider") or "", labels.get("ls_model_name")
        known = scope.memo(dict[tuple[str, str | None], ModelFacts])
        if (label, name) not in known:
            ours = (
                m.tariff
                for m in (*scope.config.models(), *scope.session.config.models())
                if m.provider == label and name in (m.name, None)
            )
            tariff = max(ours, key=lambda each: bool(each.stated), default=None)
            known[label, name] = cls(
                label, name or label, tariff or Tariff(providers.labelled(label), label, name)
            )
        return known[label, name]


@dataclass
class _Call:
    """It never waits for the run's loop, which the caller may be blocking."""

    task: Task
    model: ModelFacts
    prompt: Prompt
    stream: StreamCheck | None = None  # of a chat model, the only kind that is recorded and replayed
    feed: TextFeed | None = None  # if its words are for the user
    steered: Sequence[Steer] = ()  # added to the prompt
    cue: tape.Cue | None = None
    recorded: Entry | None = None

    def begin(self, run_id: UUID) -> None:
        try:
            self._take_step()
        except (Halt, PlanloomError) as stop:
            self.task.managed.stop = stop
            raise
        _calls[run_id] = self.task.scope.memo(dict[UUID, _Call])[run_id] = self

    def _take_step(self) -> None:
        scope, session = self.task.scope, self.task.scope.session
        self.cue = tape.model_cue(self.task, "model", self.prompt) if self.stream else None
        self.recorded = self.cue.played() if self.cue and not scope.meter.exhausted() else None
        scope.check()
        scope.meter.take_step()
        if scope.daily:
            take_daily_step(scope)
        if session.db.durable and runs.save_spent(session.lease, session.all_spent()):
            scope.meter.add_steps(-1)
            session.cancelled = True
            session.check()

    def end(self, reply: AIMessage) -> None:
        scope, session = self.task.scope, self.task.scope.session
        if self.recorded:
            _, cost = tape.played_reply(self.recorded["got"])
        else:
            cost = cost_of(scope, self.model.tariff, self.prompt, reply)
        scope.meter.charge(cost)
        if self.steered:
            reply.response_metadata = reply.response_metadata | {STEERED: self.steered}
        tape.keep_reply(self.cue, reply, cost)
        if self.feed and BROKEN in ending_words(reply):
            self.feed.discard()
        elif self.feed:
            say_the_rest(scope, reply, self.feed)
        if self.task.managed.is_running:  # or else its node has gone, and the run may have
            session.call_soon(lambda: session.protect(save_cost(scope, cost)))
            scope.emit({"event": "model_called", "role": "model", "usage": session.meters[""].usage()})


_calls: WeakValueDictionary[UUID, _Call] = WeakValueDictionary()  # each is kept alive by its scope


class _Handler(BaseCallbackHandler):
    ignore_chain: bool = True
    raise_error = ignore_retriever = ignore_retry = ignore_custom_event = True


class _ChatStart(_Handler):
    """Not inline, so that async callers run it on a thread, where it can wait for the step to be saved."""

    ignore_llm = ignore_agent = True

    def on_chat_model_start(
        self,
        serialized: dict[str, Any],
        messages: list[list[BaseMessage]],
        *,
        run_id: UUID,
        tags: list[str] | None = None,
        metadata: dict[str, Any] | None = None,
        **_: Any,
    ) -> None:
        if task := _calling_task():
            # In a pattern or `create_agent`, such a call is a hook's or middleware's own affair.
            feed = (
                TextFeed(task.scope) if task.scope.config.pattern == "graph" and speaks(task, tags) else None
            )
            model = ModelFacts.of(task.scope, metadata or {})
            stream = StreamCheck(
                model.tariff.provider, serialized.get("kwargs", {}).get("require_finish_signal")
            )
            prompt, steered = steering.split_off(task.scope, messages[0])
            _Call(task, model, Prompt(prompt), stream, feed, steered).begin(run_id)


class _Inline(_Handler):
    run_inline = ignore_chat_model = True

    def on_llm_start(
        self,
        serialized: object,
        prompts: list[str],
        *,
        run_id: UUID,
        metadata: dict[str, Any] | None = None,
        **_: Any,
    ) -> None:
        """Of a text-completion model."""
        if task := _calling_task():
            model = ModelFacts.of(task.scope, metadata or {})
            _Call(task, model, Prompt([HumanMessage(prompts[0])])).begin(run_id)

    def on_llm_new_token(self, token: Any, *, run_id: UUID, **facts: Any) -> None:
        for listener in filter(None, (call.stream, call.feed)) if (call := _calls.get(run_id)) else ():
            listener.on_llm_new_token(token, run_id=run_id, **facts)

    def on_stream_event(self, event: Any, *, run_id: UUID, **_: Any) -> None:
        if (call := _calls.get(run_id)) and call.stream:
            call.stream.on_stream_event(event, run_id=run_id)

    def on_llm_end(self, response: LLMResult, *, run_id: UUID, **_: Any) -> None:
        if call := _ended(run_id):
            if call.stream:
                call.stream.on_llm_end(response, run_id=run_id)
            reply = getattr(first := response.generations[0][0], "message", None)
            call.end(reply := reply if isinstance(reply, AIMessage) else AIMessage(first.text))
            require_unbroken(reply)

    def on_llm_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if (call := _ended(run_id)) and call.feed:
            call.feed.discard()
        if call and isinstance(error, Exception):
            tape.keep_failure(call.cue, error)

    def on_tool_start(
        self, serialized: dict[str, Any], input_str: str, *, metadata: dict[str, Any] | None = None, **_: Any
    ) -> None:
        """`ToolNode` labels its calls. One that gets here from a node is in no place that we could adopt."""
        task = _calling_task() if "lc_tool_call_id" in (metadata or ()) else None
        if task and task.scope.config.graph.refuses_plain_tools and not task.is_in_tool:
            task.managed.stop = error = ConfigError(
                f"A plain ToolNode inside a node was about to run {serialized.get('name')}, with no "
                "approval or ledger. Build it with planloom.tool_node(), or the agent that has it with "
                "planloom.create_agent()."
            )
            raise error


class _Classifiers(_Handler):
    """A decision model reports itself as a chain. Its calls are counted, but not recorded."""

    run_inline = ignore_llm = ignore_chat_model = ignore_agent = True
    ignore_chain = False

    def on_chain_start(
        self,
        serialized: object,
        inputs: object,
        *,
        run_id: UUID,
        metadata: dict[str, Any] | None = None,
        **facts: Any,
    ) -> None:
        if facts.get("run_type") == "llm" and (task := _calling_task()):
            _Call(task, ModelFacts.of(task.scope, metadata or {}), Prompt([])).begin(run_id)

    def on_chain_end(self, outputs: object, *, run_id: UUID, **_: Any) -> None:
        if call := _ended(run_id):
            call.end(AIMessage("", usage_metadata=getattr(outputs, "usage", None)))


def _calling_task() -> Task | None:
    if not (running := Task.running()):
        return None
    is_ours = pregel.running_config().get("configurable", {}).get(pregel.SCOPE) is running.scope
    return Task.current() if is_ours else running


def _ended(run_id: UUID) -> _Call | None:
    call = _calls.pop(run_id, None)
    return call and call.task.scope.memo(dict[UUID, _Call]).pop(run_id)


def play_direct_calls() -> None:
    """Let a replay or a fork answer them from its recording."""
    pregel.intercept_chat_models(_recorded_reply, _is_playing)


def _is_playing() -> bool:
    return bool(counts_direct_calls() and (task := Task.running()) and task.scope.session.options.playback)


def _recorded_reply(run_id: UUID) -> AIMessage | None:
    call = _calls.get(run_id)
    return tape.played_reply(call.recorded["got"])[0] if call and call.recorded else None


WATCHERS.extend(
    (ContextVar("planloom_direct_calls", default=None), handler)
    for handler in (_ChatStart(), _Inline(), _Classifiers())
)
for _variable, _ in WATCHERS:
    register_configure_hook(_variable, inheritable=False)

"""`RunContext`: what a node, a tool, a hook or middleware sees of its run."""

from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import asynccontextmanager
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast, get_args, overload

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    MessageLikeRepresentation,
    SystemMessage,
    ToolMessage,
    convert_to_messages,
)
from pydantic import BaseModel, JsonValue
from typing_extensions import TypeForm

from planloom.errors import ConfigError, InputError, ModelCallError
from planloom.models.calling import Prompt
from planloom.models.model import Specs
from planloom.plumbing import pregel, threads
from planloom.plumbing.arguments import one_of
from planloom.plumbing.data import as_text, choices, clean, digest, plain, shorten
from planloom.runtime import waiting
from planloom.runtime.actions.execute import Invocation
from planloom.runtime.approvals import gate
from planloom.runtime.approvals.requests import DecisionRules
from planloom.runtime.calls.agent import delegate
from planloom.runtime.calls.model import ask_whole
from planloom.runtime.calls.results import commands_in, reply_of
from planloom.runtime.calls.structured import ask_json
from planloom.runtime.calls.tool import action_id, call_by_arguments, own_subgraphs
from planloom.runtime.config import ROLES
from planloom.runtime.lifecycle import inputs
from planloom.runtime.lifecycle.inputs import TaskInput
from planloom.runtime.recording.journal import Journal
from planloom.runtime.run import Run
from planloom.runtime.scope import Scope
from planloom.runtime.task import Task
from planloom.runtime.vault import Vault
from planloom.state.agent import RESERVED_CHANNELS, Status, Update
from planloom.state.budget import Halt, Usage
from planloom.state.events import BUILT_IN_EVENTS
from planloom.state.messages import Action
from planloom.state.structured import (
    UnreadableError,
    as_json_data,
    check_shape,
    fits,
    is_instance_of,
    name_of,
    read_as,
    schema_of,
)
from planloom.tools.tool import AnyGraph, ToolLike
from planloom.tools.toolbox import listed, name_of_tool

if TYPE_CHECKING:
    from planloom.agents.agent import Agent

T = TypeVar("T")

Messages: TypeAlias = str | Sequence[MessageLikeRepresentation]

_RESERVED_FIELDS = ("event", "agent", "seq")


def current_run() -> "RunContext":
    """The run that this node, tool, hook or middleware is part of. Raises `ConfigError` anywhere else."""
    task = Task.current()
    return RunContext(task.scope, _sees_values=task.is_in_tool)


@dataclass(frozen=True, repr=False)
class RunContext:
    """Calls that are made through this are budgeted, approved and recorded.

    After a pause or a crash a node starts again from its top. A call that had finished then returns what it
    returned before, and is neither done nor paid for again. Each blocking method has an async twin.
    """

    _scope: Scope
    _sees_values: bool = False  # in place of placeholders, as a tool, its rules and its undo do

    @property
    def task(self) -> str:
        return self._with_values(self._scope.task)

    @property
    def thread_id(self) -> str:
        return self._scope.session.thread_id

    @property
    def user(self) -> JsonValue:
        return cast(JsonValue, self._scope.session.run["user"])

    @property
    def tenant(self) -> JsonValue:
        return cast(JsonValue, self._scope.session.run["tenant"])

    @property
    def context(self) -> object:
        """As an instance of the graph's `context_schema`, if it has one."""
        graph = pregel.running_config().get("configurable", {}).get(pregel.keys.CONFIG_KEY_RUNTIME)
        given = graph.context if graph else None  # a rollback runs no graph
        return self._scope.session.context if given is None else given

    @property
    def deps(self) -> object:
        """The live objects of this agent, or the nearest above it, from `deps=` or `deps_factory=`."""
        return self._scope.deps

    @property
    def usage(self) -> Usage:
        """What this agent and its children have spent so far."""
        return Usage(**self._scope.meter.usage())

    @overload
    async def acall_model(
        self,
        messages: Messages,
        *,
        role: str = "model",
        tools: Iterable[str | ToolLike] = (),
        output: None = None,
    ) -> AIMessage: ...
    @overload
    async def acall_model(
        self,
        messages: Messages,
        *,
        role: str = "model",
        tools: Iterable[str | ToolLike] = (),
        output: TypeForm[T],
    ) -> T: ...
    async def acall_model(
        self,
        messages: Messages,
        *,
        role: str = "model",
        tools: Iterable[str | ToolLike] = (),
        output: TypeForm[T] | None = None,
    ) -> AIMessage | T:
        """The async form of `call_model`."""
        scope, specs = self._scope, self._specs(tools)
        asked, model = self._with_prompt(messages, role), scope.model(role)
        if output is not None:
            check_shape(output)
            if specs:
                raise ConfigError("call_model takes output= or tools=, not both. Make two calls.")
        async with self._recorded():
            if vault := self._vault:
                asked = [await vault.hide_message(message) for message in asked]
            try:
                if output:
                    system = asked.pop(0).text if asked[0].type == "system" else ""
                    made = await ask_json(scope, role, output, system, asked, known_as=_whole_prompt)
                    return self._with_values(made.value)
                prompt = Prompt(asked, specs, known_as=_whole_prompt)
                return self._with_values(await ask_whole(scope, model, prompt, role))
            except UnreadableError as error:
                raise ModelCallError(f"The model gave no usable reply: {error}.") from error

    @overload
    def call_model(
        self,
        messages: Messages,
        *,
        role: str = "model",
        tools: Iterable[str | ToolLike] = (),
        output: None = None,
    ) -> AIMessage: ...
    @overload
    def call_model(
        self,
        messages: Messages,
        *,
        role: str = "model",
        tools: Iterable[str | ToolLike] = (),
        output: TypeForm[T],
    ) -> T: ...
    def call_model(
        self,
        messages: Messages,
        *,
        role: str = "model",
        tools: Iterable[str | ToolLike] = (),
        output: TypeForm[T] | None = None,
    ) -> AIMessage | T:
        """The model's reply, or with `output` the validated instance.

        `tools`, or their names, are shown, not run.
        """
        call = partial(self.acall_model, messages, role=role, tools=tools, output=output)
        return cast(AIMessage | T, _blocking("call_model", call))

    async def acall_tool(self, name: str, args: Mapping[str, object]) -> ToolMessage:
        """The async form of `call_tool`."""
        if not (isinstance(name, str) and isinstance(args, Mapping)):
            raise ConfigError(
                "call_tool takes a tool's name and a dict, as in call_tool('pay', {'to': 'ann'})."
            )
        task, data = Task.current(), await self._with_placeholders(plain(dict(args)))
        call_id = f"call_{digest(task.place, name, data, task.count(digest(name, data)))[:24]}"
        invocation = Invocation(
            self._scope, {"id": "", "name": name, "args": data, "tool_call_id": call_id, "reason": ""}
        )
        async with self._recorded():
            result = await call_by_arguments(invocation)
        task.managed.commands += commands_in(self._scope, result, call_id)
        return self._with_values(reply_of(self._scope, result, invocation.action))

    def call_tool(self, name: str, args: Mapping[str, object]) -> ToolMessage:
        """Call one of the agent's tools. The message has `status="error"` if it failed or was rejected."""
        return _blocking("call_tool", lambda: self.acall_tool(name, args))

    @overload
    async def acall_agent(self, agent: "Agent[T]", task: TaskInput) -> Run[T]: ...
    @overload
    async def acall_agent(self, agent: AnyGraph, task: TaskInput) -> Run[object]: ...
    async def acall_agent(self, agent: AnyGraph, task: TaskInput) -> Run[Any]:
        """The async form of `call_agent`."""
        child, scope = self._scope.config.adopt(agent), self._scope
        given = inputs.as_input(task, child.agent_config.graph)
        asked = task if isinstance(task, str) else as_text(plain(task))
        async with self._recorded():
            key = Task.current().owner.key_for("agent", child.agent_config.name, _without_ids(plain(task)))
            with own_subgraphs(key):
                report = await delegate(scope, child, given, task=asked, reserve=0)
            if report.halt:
                raise report.halt
        return report.run()

    @overload
    def call_agent(self, agent: "Agent[T]", task: TaskInput) -> Run[T]: ...
    @overload
    def call_agent(self, agent: AnyGraph, task: TaskInput) -> Run[object]: ...
    def call_agent(self, agent: AnyGraph, task: TaskInput) -> Run[Any]:
        """Run any compiled graph as a child: on this thread, under this budget, and pausing with it."""
        return _blocking("call_agent", lambda: self.acall_agent(agent, task))

    @overload
    async def aask_person(self, question: str, *, output: None = None) -> str: ...
    @overload
    async def aask_person(self, question: str, *, output: TypeForm[T]) -> T: ...
    async def aask_person(self, question: str, *, output: TypeForm[T] | None = None) -> str | T:
        """The async form of `ask_person`."""
        scope, task = self._scope, Task.current()
        question = await self._with_placeholders(clean(str(question)))
        key = task.owner.key_for("question", question)
        asked: Action = {
            "id": action_id(task, key),
            "nth": key,
            "name": "ask_person",
            "args": {"question": question},
            "tool_call_id": "",
            "reason": "",
        }
        terms = DecisionRules(
            allowed=["respond", "answer", "reject"],
            answer_schema=schema_of(output) if output else {"type": "string"},
        )
        async with self._recorded():
            decision = await gate.ask_person(scope, "question", asked, question, terms=terms)
            while decision.type != "reject":
                said = as_text(decision.value) if decision.type == "answer" else decision.message or ""
                try:
                    return read_as(output, said) if output else said
                except UnreadableError as error:
                    decision = await gate.ask_again(scope, asked["id"], f"An answer was refused: {error}")
            raise Halt("cancelled", f"its question was rejected. {decision.message or ''}".strip())

    @overload
    def ask_person(self, question: str, *, output: None = None) -> str: ...
    @overload
    def ask_person(self, question: str, *, output: TypeForm[T]) -> T: ...
    def ask_person(self, question: str, *, output: TypeForm[T] | None = None) -> str | T:
        """Pause until someone answers, with text or with what `output` accepts.

        A rejection cancels the run.
        """
        return cast(str | T, _blocking("ask_person", lambda: self.aask_person(question, output=output)))

    async def apause_for(self, seconds: float) -> None:
        """The async form of `pause_for`."""
        with Task.current().calling():
            await waiting.pause_for(self._scope, seconds)

    def pause_for(self, seconds: float) -> None:
        """Pause the run, with no process held. Once the time is up, a worker or `resume` goes on with it."""
        _blocking("pause_for", lambda: self.apause_for(seconds))

    async def await_for_signal(self, name: str, *, timeout: float | None = None) -> JsonValue:  # noqa: ASYNC109
        """The async form of `wait_for_signal`."""
        with Task.current().calling():
            return await waiting.wait_for_signal(self._scope, name, timeout)

    def wait_for_signal(self, name: str, *, timeout: float | None = None) -> JsonValue:
        """Pause the run until `Threads.signal` sends this name to its thread, and return the value.

        Raises `TimeoutError` if none has come after `timeout` seconds.
        """
        return _blocking("wait_for_signal", lambda: self.await_for_signal(name, timeout=timeout))

    def emit(self, event: str, /, **fields: object) -> None:
        """Send an event of your own to `stream_mode="custom"`."""
        if not isinstance(event, str) or event in BUILT_IN_EVENTS:
            raise ConfigError(
                f"An event's name is text, and none of Planloom's own; got {event!r}. Choose another."
            )
        for name in fields.keys() & _RESERVED_FIELDS:
            raise ConfigError(f"The field {name!r} is filled in for every event. Give yours another name.")
        self._scope.send({"event": event, **fields}, is_plain=False)

    def end(self, answer: object, *, status: Status = "completed", reason: str = "") -> Update:
        """The state update that ends the run. Return it from a node, alone or among your own keys."""
        output = self._scope.config.output
        is_made = output is not None and is_instance_of(output, answer)
        data = as_json_data(answer) if is_made or isinstance(answer, BaseModel) else plain(answer)
        self._scope.answer = answer if is_made else None
        if output is not None and status == "completed" and not (is_made or fits(output, data)):
            name = name_of(output)
            raise ConfigError(
                f"end() was given an answer that is not a valid {name}, which output= asks for."
            )
        ending = {
            "status": one_of("status", status, get_args(Status)),
            "reason": clean(str(reason)),
            "answer": data,
        }
        return {RESERVED_CHANNELS.outcome: ending}

    @property
    def _vault(self) -> Vault | None:
        return self._scope.session.vault if self._sees_values else None

    def _with_values(self, data: T) -> T:
        return self._vault.restore(data) if self._vault else data

    async def _with_placeholders(self, data: T) -> T:
        return await self._vault.hide_data(data) if self._vault else data

    @asynccontextmanager
    async def _recorded(self) -> AsyncIterator[None]:
        """The caller's next line may kill the process, so what the call gave is saved before it returns."""
        with (task := Task.current()).calling():
            yield
            await Journal.of(task).save_now()

    def _with_prompt(self, messages: Messages, role: str) -> list[BaseMessage]:
        try:
            asked = convert_to_messages([messages] if isinstance(messages, str) else messages)
        except (ValueError, NotImplementedError, TypeError) as error:
            raise InputError(
                f"call_model takes text or a list of messages: {shorten(str(error), 300)}"
            ) from None
        if not asked:
            raise InputError("call_model was given no messages.")
        one_of("role", role, ("model", *ROLES))
        config = self._scope.config
        takes_prompt = (
            config.prompt and role == "model" and config.pattern == "graph" and asked[0].type != "system"
        )
        return [SystemMessage(config.prompt), *asked] if takes_prompt else asked

    def _specs(self, tools: Iterable[str | ToolLike]) -> Specs:
        toolbox, shown = self._scope.config.toolbox, []
        for name in map(name_of_tool, listed(tools)):
            if not (known := toolbox.whole.get(name)):
                raise ConfigError(f"{name!r} is not among the agent's tools=. {choices(name, toolbox.names)}")
            shown += [known] if toolbox.get(name) and gate.ruling(self._scope, known) != "deny" else []
        return toolbox.specs(tuple(shown))


def _blocking(name: str, call: Callable[[], Awaitable[T]]) -> T:
    Task.current().require_off_the_loop(f"{name}()", f"a{name}()")
    return threads.run_sync(call())


def _whole_prompt(prompt: Prompt) -> object:
    """Without the ids, which a node that starts again makes anew."""
    said = [
        [m.type, m.content, [[c["name"], c["args"]] for c in getattr(m, "tool_calls", ())]]
        for m in prompt.messages
    ]
    return plain([said, [spec["function"]["name"] for spec in prompt.tools]])


def _without_ids(task: Any) -> Any:
    if isinstance(task, dict):
        return {
            key: _without_ids(value) for key, value in task.items() if key != "id" or "content" not in task
        }
    return list(map(_without_ids, task)) if isinstance(task, list) else task

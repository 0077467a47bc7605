"""A pattern's nodes and routers, and what they may ask of their run."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, TypeVar, cast

from langchain_core.messages import (
    AIMessage,
    AnyMessage,
    BaseMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.config import get_config
from langgraph.store.base import BaseStore, SearchItem
from pydantic import BaseModel, JsonValue

from planloom import prompts
from planloom.authoring.futures import TaskFutures
from planloom.errors import ConfigError, HookError
from planloom.models.calling import Prompt
from planloom.models.model import Model, Specs
from planloom.plumbing import pregel
from planloom.plumbing.arguments import asks_for, unfilled, unknown_parameter
from planloom.plumbing.data import digest
from planloom.runtime import guards, steering
from planloom.runtime.actions.execute import Invocation
from planloom.runtime.actions.undo import Rollback, undo_writes
from planloom.runtime.approvals import gate
from planloom.runtime.approvals.requests import Decision, DecisionRules
from planloom.runtime.calls import offload
from planloom.runtime.calls.agent import Report, delegate, standing_writes, with_attachments
from planloom.runtime.calls.model import ask_model, ask_whole
from planloom.runtime.calls.results import bounded, commands_in, reply_of
from planloom.runtime.calls.structured import ask_json
from planloom.runtime.calls.tool import call_tool
from planloom.runtime.context import RunContext
from planloom.runtime.recording import tape
from planloom.runtime.task import Task, call_hook
from planloom.state.agent import AgentState, Status, Update
from planloom.state.brief import Brief
from planloom.state.budget import Halt, Meter
from planloom.state.events import Event
from planloom.state.evidence import Call
from planloom.state.messages import STEERED, Action, Result
from planloom.state.plan import Step, plan_faults
from planloom.state.structured import Shape, UnreadableError, as_written
from planloom.tools.returns import result_schema
from planloom.tools.tool import Tool
from planloom.tools.toolbox import Toolbox

M = TypeVar("M", bound=BaseModel)
S = TypeVar("S", bound=AgentState)
T = TypeVar("T")

if TYPE_CHECKING:
    from planloom.authoring.pattern import Member


def node(
    work: Callable[..., Awaitable[Update]], partial: Callable[[Any], object] | None = None, **fixed: object
) -> Callable[..., Awaitable[Update]]:
    """Calls `work(run, state, **fixed)`.

    If that halts, or gets no usable reply, the run ends with `partial(state)`.
    """

    async def run_node(state: Any, config: RunnableConfig) -> Update:
        run = PatternRun(config["configurable"][pregel.SCOPE])
        try:
            return await work(run, state, **fixed)
        except (UnreadableError, Halt) as stop:
            if partial is None:
                raise
            if isinstance(stop, Halt):
                return run.end(partial(state), status=stop.status, reason=stop.reason)
            return run.end(partial(state), status="incomplete", reason=str(stop))

    vars(run_node)["settings"] = fixed
    return run_node


def edge(choose: Callable[[Any], object]) -> Runnable[Any, Any]:
    """A router as a coroutine: LangGraph would run a plain function on a thread, at every step."""

    async def route(state: Any) -> object:
        return choose(state)

    route.__name__ = getattr(choose, "__name__", "route")
    return pregel.untraced(route)


def emptied(value: object) -> Update:
    """Replaces a channel's value instead of passing through its reducer. This form of it can be stored."""
    return {pregel.keys.OVERWRITE: value}


class PatternRun(RunContext):
    """The finer calls that a pattern needs.

    `ask` is not journalled: a node should not both ask and then pause.
    """

    @classmethod
    def current(cls) -> "PatternRun":
        return cls(Task.current().scope)

    @property
    def prompt(self) -> str:
        return self._scope.config.prompt

    @property
    def output(self) -> Shape | None:
        return self._scope.config.output

    @property
    def toolbox(self) -> Toolbox:
        return self._scope.config.toolbox

    @property
    def budget(self) -> Meter:
        """To read: `exhausted`, `last_call_by` and `is_nearly_spent`."""
        return self._scope.meter

    @property
    def window(self) -> int | None:
        """Of the agent's own model, in tokens."""
        return model.window if (model := self._scope.config.model) else None

    @property
    def longest_result(self) -> int:
        """In characters. A longer result is offloaded."""
        return self._scope.longest_result

    @property
    def is_cancelled(self) -> bool:
        return self._scope.session.cancelled

    @property
    def replays_first_release(self) -> bool:
        """The patterns then ask and decide as that release did, or its exports would not replay."""
        playback = self._scope.session.options.playback
        return bool(playback and playback.edition == 1)

    def instructions(self, *roles: str) -> str:
        """Those of `planloom.prompts` for these roles, or the user's in their place."""
        replaced, tape = self._scope.config.prompts, self._scope.session.tape

        def of(role: str) -> str:
            ours: str = getattr(prompts, role)
            return replaced[role] if role in replaced else tape.wording(role, ours) if tape else ours

        return "\n\n".join(filter(None, map(of, roles)))

    def rules_for(self, member: "Member") -> list[str]:
        """This agent's `prompt=`, to tell a child that does its work, unless that has the same already."""
        hook, rules = self._scope.config.prompt_hook, self.prompt.strip()
        has_them = f"\n\n{rules}\n\n" in f"\n\n{member.prompt.strip()}\n\n" or (
            hook and hook is member.agent.agent_config.prompt_hook
        )
        return [] if has_them or not rules or self.replays_first_release else [rules]

    def has_role(self, role: str) -> bool:
        return role in self._scope.config.roles

    def model(self, role: str = "model") -> Model:
        return self._scope.model(role)

    def stronger_if(self, has_failed: bool, role: str = "model") -> Model:
        """The `stronger` model after a failure, here or in the parent; otherwise the role's."""
        stronger = self._scope.config.roles.get("stronger")
        return stronger if stronger and (has_failed or self._scope.escalated) else self.model(role)

    async def ask(self, model: Model, prompt: Prompt, role: str) -> AIMessage:
        """One model call, whatever it gives."""
        return await ask_model(self._scope, model, prompt, role)

    async def ask_whole(self, model: Model, prompt: Prompt, role: str, *, reserve: int = 0) -> AIMessage:
        """Asks again for a reply that was cut off. `reserve` is the steps to leave for later."""
        return await ask_whole(self._scope, model, prompt, role, reserve=reserve)

    async def ask_text(
        self, role: str, instructions: str, question: str | Sequence[BaseMessage], *, reserve: int = 0
    ) -> str:
        asked = [HumanMessage(question)] if isinstance(question, str) else question
        prompt = Prompt([SystemMessage(instructions), *asked], streamed=False)
        return (await self.ask_whole(self.model(role), prompt, role, reserve=reserve)).text.strip()

    async def ask_json(
        self,
        role: str,
        shape: type[M],
        instructions: str,
        question: str | Sequence[BaseMessage],
        *,
        model: Model | None = None,
        reserve: int = 0,
    ) -> M:
        """Asks again with the fault named, and raises `UnreadableError` after the third reply."""
        return (
            await ask_json(self._scope, role, shape, instructions, question, model=model, reserve=reserve)
        ).value

    async def ask_output(self, instructions: str, question: str | Sequence[BaseMessage]) -> JsonValue:
        """The same for the agent's `output=`, as the data that `end` takes."""
        assert self.output
        reading = await ask_json(self._scope, "model", self.output, instructions, question)
        return cast(JsonValue, as_written(reading.as_data()))

    def with_attachments(self, text: str) -> list[AnyMessage]:
        """`text` as a question, with the images and files that the user has sent. A `Brief` gets them too."""
        return [with_attachments(text)]

    def steering_before(self, reply: AIMessage) -> list[AnyMessage]:
        """What the user sent meanwhile, and the model read last. Keep it just before the reply."""
        return steering.take_from(self._scope, reply) if STEERED in reply.response_metadata else []

    def shown_tools(self, found: Sequence[str] = ()) -> list[Tool[..., object]]:
        """Those that the policy permits, with any hidden ones that a search has `found`."""
        return gate.shown_tools(self._scope, found)

    def result_schema(self, tool: Tool[..., object]) -> dict[str, Any] | None:
        """The JSON schema of what it returns, from its annotation or its server."""
        return result_schema(tool)

    def shown_specs(self, found: Sequence[str] = (), *, pager: bool = False) -> Specs:
        """The same for a `Prompt`, and with `pager` the tool that reads offloaded results."""
        return gate.shown_specs(self._scope, found, pager=pager)

    async def find_tools(self, query: str, limit: int) -> list[Tool[..., object]]:
        return await gate.find_tools(self._scope, query, limit)

    async def act(
        self,
        action: Action,
        wait_turn: Callable[[bool], Awaitable[None]] | None = None,
        *,
        width: int | None = None,
    ) -> Result:
        """Make a tool call under an id from `id_for`: one id is one action, however often it is made.

        A write awaits `wait_turn(whether a person decided on it)`. `width` results share the next prompt.
        """
        self._scope.turn_width = width or self._scope.turn_width
        result = await call_tool(Invocation(self._scope, action, wait_turn))
        if "returned" in result:
            Task.current().commands += commands_in(self._scope, result, action["tool_call_id"])
        return result

    @contextmanager
    def without_writes(self, reason: str) -> Iterator[list[str]]:
        """Refuse each write in the block, a child's too, with this reason. It gives the tools refused."""
        outer = gate.HOLD.get()
        token = gate.HOLD.set(hold := gate.Hold(reason))
        try:
            yield hold.refused
        finally:
            gate.HOLD.reset(token)
            if outer:
                outer.refused += hold.refused

    def reply_to(self, action: Action, result: Result, message_id: str) -> ToolMessage:
        return reply_of(self._scope, result, action, message_id)

    async def bounded(self, value: JsonValue) -> Result:
        return await bounded(self._scope, value)

    async def whole(self, result: Result) -> JsonValue:
        """The result's value, even if it was offloaded."""
        return cast(JsonValue, await offload.whole(self._scope, result))

    async def delegate(
        self,
        member: "Member",
        work: Brief | Sequence[AnyMessage],
        *,
        reserve: int = 1,
        escalated: bool = False,
        continues: str | None = None,
        speaks: bool = False,
        is_one_of_many: bool = False,
    ) -> Report:
        """Run a child. It `continues` from the `ns` of an earlier report, if the budget cut that short.

        One that `speaks` has its tokens streamed to the user, as this agent's own are. One that
        `is_one_of_many`, and only answers, has its reply saved in place of its checkpoints.
        """
        return await delegate(
            self._scope,
            member.agent,
            work,
            reserve=reserve,
            escalated=escalated,
            continues=continues,
            speaks=speaks,
            is_one_of_many=is_one_of_many,
        )

    async def review(
        self,
        request_id: str,
        steps: list[Step],
        description: str,
        *,
        warnings: list[str],
        finished: list[str],
    ) -> Decision:
        """Pause for a person's decision on a plan.

        An edited one is valid, and may refer to the `finished` steps.
        """
        scope, tools = self._scope, self.toolbox.names
        asked: Action = {
            "id": request_id,
            "name": "plan",
            "args": {"steps": steps},
            "tool_call_id": "",
            "reason": "",
        }
        planned = {step.get("tool") for step in steps}
        schemas = {
            tool.name: tool.parameters.schema_for_edits
            for tool in self.toolbox
            if tool.shown == "always" or tool.name in planned
        }
        terms = DecisionRules(plan_tools=tools, plan_finished=finished, plan_schemas=schemas)
        decision = await gate.ask_person(
            scope, "plan_review", asked, description, terms=terms, warnings=warnings
        )
        while decision.edited_action and (
            faults := plan_faults(decision.edited_action.args, tools, finished)
        ):
            decision = await gate.ask_again(scope, request_id, f"An edit was refused: {'; '.join(faults)}")
        return decision

    async def undo(self, ns: str) -> Rollback:
        """Undo the writes of the child that a report's `ns` names."""
        scope, session = self._scope, self._scope.session
        return await session.protect(
            undo_writes(scope.config, session.lease, session.run["id"], ns, scope=scope)
        )

    async def call_hook(
        self, name: str, hook: Callable[..., object], *args: object, **offered: object
    ) -> object:
        """Call a user's function, sync or async, under the deadline. What it raises becomes a `HookError`.

        It is also given `run`, and any of `offered`, if it has a parameter of that name with no default.
        """
        offered["run"] = RunContext(self._scope)
        wanted = {key: value for key, value in offered.items() if asks_for(hook, key, after=len(args))}
        bound = functools.partial(hook, **wanted) if wanted else hook
        try:
            return await call_hook(self._scope, name, bound, *args)
        except HookError as error:
            if isinstance(error.__cause__, TypeError) and (lacking := unfilled(bound, after=len(args))):
                raise unknown_parameter(name, lacking[0], offered) from error.__cause__
            raise

    async def writes(self) -> list[Call]:
        """Those of this agent and its children, in this run, that have not been undone."""
        return await standing_writes(self._scope)

    def take_back(self, reply: BaseMessage) -> None:
        """Its text was streamed, but is not for the user after all."""
        self.publish({"event": "text_discarded", "message_id": str(reply.id)})
        self._scope.session.last_said = None

    async def record(self, name: str, find_out: Callable[[], Awaitable[T]]) -> T:
        """Plain data from outside the run. A replay gives it from the tape, and never calls `find_out`."""
        return await tape.fact(self._scope, name, find_out)

    async def remember(self, kind: str, key: str, value: dict[str, str]) -> None:
        """Keep it in the store, for later threads of this agent, tenant and user. A dry run keeps nothing."""
        if not (session := self._scope.session).config.is_dry_run:
            await session.lease.confirm()
            await self._store().aput(
                self._shelf(kind), key, {**value, "exposure": session.exposure}, index=False
            )

    async def recall(
        self, kind: str, choose: Callable[[list[SearchItem]], list[SearchItem]], *, among: int
    ) -> list[dict[str, str]]:
        """What `choose` picks from the remembered. The run is then exposed to what their own runs were."""
        chosen = [item.value for item in choose(await self._store().asearch(self._shelf(kind), limit=among))]
        guards.absorb(self._scope, guards.merged(value["exposure"] for value in chosen))
        return chosen

    def id_for(self, *parts: object) -> str:
        """An id that is the same on every resume, and different in any other run or child."""
        return self._scope.id_for(*parts)

    def read(self, schema: type[S]) -> S:
        """The graph's state, for a `Send` task, whose payload can then stay small."""
        return cast(S, pregel.state_reader(get_config())(list(schema.__annotations__)))

    def memo(self, make: Callable[[], T]) -> T:
        """What `make` gave the first time. For caches only: it does not outlast a pause."""
        return self._scope.memo(make)

    def turns(self, what: str) -> asyncio.Semaphore:
        """Lets `concurrency` of these run at once."""
        return self._scope.turns(what)

    def futures(self, channel: str, read: Callable[[Any], Mapping[str, object]]) -> TaskFutures:
        """This superstep's.

        Tasks that ended before a pause do not run again, so `read` posts what they wrote.
        """
        task, kept = Task.current(), self.memo(dict[str, TaskFutures])
        if task.checkpoint_id not in kept:
            kept.clear()
            posted = (read(written) for written in pregel.pending_values(task.restarts_from, channel))
            kept[task.checkpoint_id] = TaskFutures(
                {key: value for each in posted for key, value in each.items()}
            )
        return kept[task.checkpoint_id]

    async def check(self, *, refresh: bool = False) -> None:
        """Raise `Halt` if no more work may start. With `refresh`, ask the database about a cancel first."""
        if refresh:
            await self._scope.session.sync()
        self._scope.check()

    def publish(self, event: Event) -> None:
        """Send one of the built-in events, which the command line knows how to show."""
        self._scope.emit(event)

    def end(
        self, answer: object, *, status: Status = "completed", reason: str = "", spoken: bool = False
    ) -> Update:
        """The update that ends the run. Unless the answer was just `spoken`, a closing message gives it.

        With `output=`, the answer is plain data that it has yet to validate.
        """
        outcome = self._scope.end(status, reason, answer)
        return {"outcome": outcome} | ({} if spoken else {"messages": [self._scope.closing_message()]})

    def _store(self) -> BaseStore:
        if store := self._scope.config.store or self._scope.session.config.store:
            return store
        raise ConfigError(
            "remember=True needs somewhere to keep its lessons. Build the agent with db= or store=."
        )

    def _shelf(self, kind: str) -> tuple[str, ...]:
        return "planloom", kind, digest(self._scope.config.name, self.tenant, self.user)

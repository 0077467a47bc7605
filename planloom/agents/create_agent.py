"""`create_agent`: LangChain's factory builds the graph, and our innermost middleware calls the runtime."""

from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self, TypeAlias, TypeVar, Unpack, cast

from langchain.agents import AgentState as LangChainState
from langchain.agents import factory
from langchain.agents.middleware import (
    AgentMiddleware,
    ModelCallLimitMiddleware,
    ModelRequest,
    ModelResponse,
    ToolCallLimitMiddleware,
    ToolCallRequest,
)
from langchain.agents.structured_output import ResponseFormat, StructuredOutputError
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, AnyMessage, SystemMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import BaseTool
from langgraph.config import get_config
from langgraph.graph.state import CompiledStateGraph
from langgraph.types import TracePolicy, omit_payload

from planloom.agents.agent import Agent
from planloom.agents.graph import GraphOptions, for_langchain, graph_agent
from planloom.agents.options import Options, checked_options, memory_tools
from planloom.errors import ConfigError, StorageError
from planloom.models import wrappers
from planloom.models.calling import Prompt, require_unbroken
from planloom.models.choice import ModelChoice, Unchosen, is_a_choice
from planloom.models.model import Model, ModelLike
from planloom.models.prices import TIERS
from planloom.models.providers.base import Provider
from planloom.models.streams import StreamCheck, is_from_a_cache
from planloom.plumbing import pregel, threads
from planloom.plumbing.arguments import function_of_the_run
from planloom.plumbing.data import clean, plain
from planloom.runtime import steering
from planloom.runtime.approvals import gate
from planloom.runtime.calls.direct import ModelFacts
from planloom.runtime.calls.middleware import NODE_HOOKS, hook_of
from planloom.runtime.calls.model import as_a_step, cost_of
from planloom.runtime.config import ModelOption, OfTheRun
from planloom.runtime.recording.journal import Journal
from planloom.runtime.run import T
from planloom.runtime.scope import Scope
from planloom.runtime.task import Task, counting_direct_calls
from planloom.state.budget import Usage
from planloom.state.messages import BROKEN, STEERED, ending_words
from planloom.tools.tool import ToolLike
from planloom.tools.toolbox import listed

R = TypeVar("R")
_AsyncHandler: TypeAlias = Callable[[ModelRequest[Any]], Awaitable[ModelResponse[Any]]]

_WRAPPERS = ("wrap_model_call", "wrap_tool_call")
_LANGCHAINS = (
    "checkpointer",
    "store",
    "name",
    *(GraphOptions.__annotations__.keys() - Options.__annotations__.keys()),
)


def create_agent(
    model: ModelOption,
    tools: Iterable[ToolLike | dict[str, Any]] | None = None,
    *,
    system_prompt: str | SystemMessage | OfTheRun[str] | None = None,
    middleware: Sequence[AgentMiddleware[Any, Any, Any]] = (),
    response_format: ResponseFormat[T] | type[T] | dict[str, Any] | None = None,
    state_schema: type[LangChainState[Any]] | None = None,
    context_schema: type | None = None,
    **options: Unpack[GraphOptions[T]],
) -> Agent[T]:
    """In place of LangChain's `create_agent`: it takes all that that takes, and the common options."""
    given = checked_options(create_agent, options, GraphOptions)
    system_prompt = _either("system_prompt", system_prompt, "prompt", given.pop("prompt", None))
    response_format = _either("response_format", response_format, "output", given.get("output"))
    chat, ours = _models(model)
    if callable(system_prompt):
        given["prompt"], system_prompt = system_prompt, None
    choosing = [_Chosen()] if "prompt" in given or isinstance(ours, ModelChoice) else []
    iter(tools or ())  # what is not iterable is a TypeError, as in LangChain
    middleware = [_in_both_forms(each) for each in middleware]
    is_wrapped = any(hook_of(each, "wrap_model_call") for each in middleware)
    graph = factory.create_agent(
        chat,
        for_langchain([*listed(tools or ()), *memory_tools(given)]),
        system_prompt=system_prompt,
        middleware=[*choosing, *_with_retry_boundaries(middleware), _Runtime(is_wrapped=is_wrapped)],
        response_format=response_format,
        state_schema=state_schema,
        context_schema=context_schema,
        **{name: given[name] for name in _LANGCHAINS if name in given},
    )
    if not (is_wrapped or response_format):
        pregel.undraw_edge(graph, "model", _first_of_the_loop(graph))  # only middleware could take it
    schema = (
        response_format
        if isinstance(response_format, type)
        else getattr(response_format, "schema", response_format)
    )
    counting = _counting_nodes(middleware)
    agent = graph_agent(
        "create_agent", graph, ours, (), given | {"middleware": middleware}, [schema], never_block=counting
    )
    config = agent.agent_config
    if rules := getattr(system_prompt, "text", system_prompt):
        config.prompt = clean(str(rules))  # LangChain sends it; a team's judge reads it here
    settings = config.graph.settings | {"given": [rules, [vars(each) for each in middleware]]}
    saved_later = frozenset(map(pregel.trigger_of, ["model", *counting]))
    config.graph = replace(config.graph, settings=settings, saved_later=saved_later)
    return agent


def _counting_nodes(middleware: Sequence[AgentMiddleware[Any, Any, Any]]) -> list[str]:
    """LangChain's call limits only count, so they need no thread, and no save before them."""
    limits = (
        each for each in middleware if type(each) in (ModelCallLimitMiddleware, ToolCallLimitMiddleware)
    )
    return [f"{each.name}.{hook}" for each in limits for hook in NODE_HOOKS]


def _either(theirs: str, given: Any, ours: str, also: Any) -> Any:
    if given is not None and also is not None:
        raise ConfigError(f"{theirs}= and {ours}= mean the same. Give one of them.")
    return also if given is None else given


def _models(model: ModelOption) -> tuple[Any, Model | None]:
    """What LangChain calls, and what `call_model` does. LangChain takes more kinds of model than we do."""
    if is_a_choice(model):
        return Unchosen(), ModelChoice(function_of_the_run("model", model), _ForLangChain)
    if isinstance(model, Model):
        if others := model.options_given.keys() - {"price", "window"}:
            raise ConfigError(
                "create_agent leaves the model call to LangChain, so Model() takes only price= and "
                f"window= here, not {', '.join(sorted(others))}. "
                "Use ModelRetryMiddleware, ModelFallbackMiddleware or the model's own settings."
            )
        return model.chat_as_given, model
    chat = factory.init_chat_model(model) if isinstance(model, str) else model  # type: ignore[attr-defined]
    return chat, Model(chat) if isinstance(chat, BaseChatModel) else None


class _ForLangChain(Model):
    """A run's choice, with the form of it that LangChain is to call."""

    def __init__(self, chosen: ModelLike) -> None:
        self.to_call, ours = _models(chosen)
        super().__init__(ours or self.to_call)


def _first_of_the_loop(graph: CompiledStateGraph[Any, Any, Any, Any]) -> str:
    return next((name for name in graph.nodes if name.endswith(".before_model")), "model")


def _in_both_forms(given: AgentMiddleware[Any, Any, Any]) -> AgentMiddleware[Any, Any, Any]:
    """The middleware itself, or a stand-in for it that has its wrappers both sync and async."""
    if all(bool(hook_of(given, name)) == bool(hook_of(given, f"a{name}")) for name in _WRAPPERS):
        return given
    hooks = {name: hook_of(given, name) for hook in NODE_HOOKS for name in (hook, f"a{hook}")}
    for name in _WRAPPERS:
        hooks[name], hooks[f"a{name}"] = threads.both_forms(hook_of(given, name), hook_of(given, f"a{name}"))
    facts = {
        name: getattr(given, name)
        for name in ("name", "state_schema", "trace_policy", "transformers", "tools")
        if hasattr(given, name)
    }
    kind = type(
        type(given).__name__,
        (AgentMiddleware,),
        facts | {name: staticmethod(hook) for name, hook in hooks.items() if hook},
    )
    return cast(AgentMiddleware[Any, Any, Any], kind())


def _with_retry_boundaries(
    given: Sequence[AgentMiddleware[Any, Any, Any]],
) -> Iterator[AgentMiddleware[Any, Any, Any]]:
    wrap_tools = [each for each in given if hook_of(each, "wrap_tool_call")]
    for each in given:
        if each in wrap_tools[1:]:
            yield _RetryBoundary(each.name)
        yield each


class _Ours(AgentMiddleware[Any, Any, Any]):
    """Its async hooks are plain functions that return a coroutine, and their spans are empty.

    LangChain traces every wrapper, and for an `async def` goes to a thread twice, even with tracing off.
    """

    trace_policy = TracePolicy(process_inputs=omit_payload, process_outputs=omit_payload)


class _RetryBoundary(_Ours):
    """Between two tool wrappers: the inner may raise after a write, and the outer then retry it."""

    def __init__(self, inner: str) -> None:
        self._inner = inner

    @property
    def name(self) -> str:
        return f"planloom[{self._inner}]"

    def wrap_tool_call(self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], R]) -> R:
        with Task.current().owner.retried_as_a_whole():
            return handler(request)

    def awrap_tool_call(
        self, request: ToolCallRequest, handler: Callable[[ToolCallRequest], Awaitable[R]]
    ) -> Coroutine[None, None, R]:
        async def call() -> R:
            with Task.current().owner.retried_as_a_whole():
                return await handler(request)

        return call()


class _Chosen(_Ours):
    """Outermost, so that all other middleware sees the run's own model and prompt."""

    name = "planloom[chosen]"

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], R]) -> R:
        config = Task.current().scope.config
        if isinstance(config.model, _ForLangChain):
            request = request.override(model=config.model.to_call)
        return handler(
            request.override(system_message=SystemMessage(config.prompt)) if config.prompt else request
        )

    def awrap_model_call(
        self, request: ModelRequest[Any], handler: _AsyncHandler
    ) -> Coroutine[None, None, ModelResponse[Any]]:
        return cast(Coroutine[None, None, ModelResponse[Any]], self.wrap_model_call(request, handler))


class _Runtime(_Ours):
    name = "planloom"

    def __init__(self, *, is_wrapped: bool) -> None:
        self._is_wrapped = is_wrapped  # if not, nothing comes between the reply and the end of its task

    def wrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[ModelRequest[Any]], ModelResponse[Any]]
    ) -> ModelResponse[Any]:
        return threads.run_sync(self._step(request, partial(threads.in_thread, handler)))

    def awrap_model_call(
        self, request: ModelRequest[Any], handler: _AsyncHandler
    ) -> Coroutine[None, None, ModelResponse[Any]]:
        return self._step(request, handler)

    async def _step(self, request: ModelRequest[Any], handler: _AsyncHandler) -> ModelResponse[Any]:
        task = Task.current()
        request, prompt = _as_sent(task.scope, request)
        model, stream = _facts_of(task.scope, request)
        answered: list[ModelResponse[Any] | StructuredOutputError] = []

        async def ask(request: ModelRequest[Any]) -> AIMessage:
            try:
                with stream.listening():
                    answered[:] = [response := await handler(request)]
                return cast(AIMessage, response.result[0])
            except StructuredOutputError as error:  # the model has replied, and that is paid for
                answered[:] = [error]
                return error.ai_message

        async def call(sent: Prompt) -> tuple[AIMessage, Usage]:
            steered = cast(list[AnyMessage], sent.messages[len(prompt.messages) :])
            reply = await ask(
                asked := request.override(messages=[*request.messages, *steered]) if steered else request
            )
            if BROKEN in ending_words(reply) and is_from_a_cache(reply):
                reply = await ask(asked.override(model=cast(BaseChatModel, wrappers.uncached(request.model))))
            require_unbroken(reply)
            reply.tool_calls = plain(reply.tool_calls)
            return reply, cost_of(task.scope, model.tariff, prompt, reply)

        with task.calling(StorageError):
            reply = await as_a_step(task.scope, model, prompt, "model", call, chat=request.model)
            if self._is_wrapped:
                await Journal.of(task).save_now()
        if not answered:
            with counting_direct_calls(False):
                answered.append(await handler(request.override(model=_Recorded.like(request.model, reply))))
        if isinstance(response := answered[0], StructuredOutputError):
            raise response
        if STEERED in reply.response_metadata:
            response.result[:0] = steering.take_from(task.scope, reply)
        return response


def _facts_of(scope: Scope, request: ModelRequest[Any]) -> tuple[ModelFacts, StreamCheck]:
    model = wrappers.unwrap(wrappers.configured(wrappers.alternatives(request.model)[0], get_config()))
    if not isinstance(chat := model.core, BaseChatModel):
        return ModelFacts.of(scope, {}), StreamCheck(Provider, None)
    settings = model.settings | request.model_settings
    facts = ModelFacts.of(scope, pregel.model_labels(chat, **settings))
    if tiers := {key: tier for key in TIERS if (tier := settings.get(key, getattr(chat, key, None)))}:
        facts = replace(facts, tariff=replace(facts.tariff, tiers=tiers))
    return facts, StreamCheck.of(facts.tariff.provider, chat)


def _as_sent(scope: Scope, request: ModelRequest[Any]) -> tuple[ModelRequest[Any], Prompt]:
    """The request with the policy and any fork's model applied, and as the runtime records it."""
    toolbox = scope.config.toolbox
    known = [toolbox.whole.get(each.name) if isinstance(each, BaseTool) else None for each in request.tools]
    permitted = [
        each
        for each, tool in zip(request.tools, known, strict=True)
        if not (tool and (tool.name in toolbox.left_out or gate.ruling(scope, tool) == "deny"))
    ]
    if len(permitted) < len(known):
        request = request.override(tools=permitted)
    if (other := scope.session.options.model) and not scope.parent:
        request = request.override(model=cast(BaseChatModel, other.chat_as_given))
    specs = toolbox.specs(tuple(tool for tool in known if tool and tool.name not in toolbox.left_out))
    return request, Prompt(
        [*filter(None, [request.system_message]), *request.messages], specs, known_as=_gist
    )


def _gist(prompt: Prompt) -> object:
    """Within one task, these tell requests apart without a walk through the whole history."""
    return [
        len(prompt.messages),
        [str(message.content) for message in (*prompt.messages[:1], *prompt.messages[-1:])],
    ]


class _Recorded(BaseChatModel):
    """Gives a reply again, so that LangChain makes of it just what it made the first time."""

    reply: AIMessage
    model_name: str

    @classmethod
    def like(cls, model: Any, reply: AIMessage) -> "_Recorded":
        """LangChain chooses how to read a structured response by the model's name and profile."""
        name = next(
            filter(None, (getattr(model, key, None) for key in ("model_name", "model", "model_id"))), ""
        )
        return cls(reply=reply, model_name=str(name), profile=getattr(model, "profile", None), cache=False)

    @property
    def _llm_type(self) -> str:
        return "recorded"

    def bind_tools(self, tools: Any, **_: Any) -> Self:
        return self

    def _generate(self, *args: Any, **kwargs: Any) -> ChatResult:
        return ChatResult(generations=[ChatGeneration(message=self.reply)])

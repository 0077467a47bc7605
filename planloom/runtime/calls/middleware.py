"""LangChain's middleware round a pattern's calls.

It is outside the guarantees: what it finally calls gets them.
"""

import copy
import itertools
from collections.abc import Awaitable, Callable
from dataclasses import replace
from functools import partial
from typing import Any, cast, get_type_hints

from langchain.agents import AgentState as LangChainState
from langchain.agents.middleware import AgentMiddleware, ExtendedModelResponse, ModelRequest, ModelResponse
from langchain_core.messages import AIMessage, SystemMessage
from langchain_core.messages.tool import tool_call
from langchain_core.utils.function_calling import convert_to_openai_tool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt.tool_node import ToolCallRequest
from langgraph.runtime import Runtime, get_runtime

from planloom.errors import ConfigError, ModelCallError, PlanloomError, StorageError
from planloom.models.calling import Prompt, tidy
from planloom.models.model import Model, as_model
from planloom.plumbing.arguments import hook_failed, wrong_shape
from planloom.plumbing.data import plain
from planloom.plumbing.failures import unpack_error
from planloom.plumbing.threads import Wrapper, both_forms
from planloom.runtime.actions.execute import Invocation, tool_runtime
from planloom.runtime.calls.results import result_of_value, returned_by
from planloom.runtime.calls.tool import call_by_arguments, call_tool
from planloom.runtime.scope import Scope
from planloom.runtime.task import Task, counting_direct_calls
from planloom.state.messages import Result, failure_in, parts_of
from planloom.tools.builtin import read_result
from planloom.tools.declare import undeclared

NODE_HOOKS = ("before_agent", "before_model", "after_model", "after_agent")


def hook_of(middleware: object, name: str) -> Wrapper | None:
    """Its own, as LangChain tells: one that its class overrides."""
    is_own = getattr(type(middleware), name) is not getattr(AgentMiddleware, name)
    return getattr(middleware, name) if is_own else None


def require_middleware(given: object) -> list[AgentMiddleware[Any, Any]]:
    if not (isinstance(given, list | tuple) and all(isinstance(each, AgentMiddleware) for each in given)):
        raise ConfigError(
            "middleware= must be a list of LangChain's middleware, as in [ToolRetryMiddleware()]."
        )
    return list(given)


class Middleware:
    def __init__(self, given: object) -> None:
        listed = require_middleware(given)
        for each, name in itertools.product(listed, NODE_HOOKS):
            if hook_of(each, name) or hook_of(each, f"a{name}"):
                raise ConfigError(
                    f"{each.name} has a {name} hook, and a pattern takes only wrap_model_call and "
                    "wrap_tool_call. "
                    "Use planloom.create_agent, which takes any middleware."
                )
        self.tools = [tool for each in listed for tool in getattr(each, "tools", ())]
        hints = (get_type_hints(each.state_schema, include_extras=True).items() for each in listed)
        self.state = {
            key: hint for pairs in hints for key, hint in pairs if key not in LangChainState.__annotations__
        }
        self._round_model, self._round_tool = (
            _wrappers(listed, name) for name in ("wrap_model_call", "wrap_tool_call")
        )

    async def around_model(
        self, scope: Scope, model: Model, prompt: Prompt, ask: Callable[[Model, Prompt], Awaitable[AIMessage]]
    ) -> AIMessage:
        if not self._round_model:
            return await ask(model, prompt)
        task, failures = Task.current(), dict[BaseException, ModelCallError]()
        request = _model_request(task, model, prompt)
        specs = {id(tool): spec for tool, spec in zip(request.tools, prompt.tools, strict=True)}

        async def handler(changed: ModelRequest[Any]) -> ModelResponse[Any]:
            tools = [
                specs.get(id(tool)) or (tool if isinstance(tool, dict) else convert_to_openai_tool(tool))
                for tool in changed.tools
            ]
            asked = replace(
                prompt,
                messages=[*filter(None, [changed.system_message]), *changed.messages],
                tools=prompt.tools if tools == list(prompt.tools) else tools,
                settings=changed.model_settings
                | ({"tool_choice": changed.tool_choice} if changed.tool_choice else {}),
                is_plain=False,
            )
            try:
                with task.calling(ConfigError, StorageError):
                    return ModelResponse(
                        [await ask(model if changed.model is model.chat else as_model(changed.model), asked)]
                    )
            except ModelCallError as failed:  # middleware chooses what to retry by the provider's own error
                failures[cause := failed.__cause__ or failed] = failed
            raise cause

        try:
            response = await _through(self._round_model, request, handler, partial(_as_response, task))
        except Exception as error:
            if error not in failures and isinstance(error, PlanloomError | GraphBubbleUp):
                raise
            raise failures.get(error) or hook_failed("wrap_model_call", error) from error
        reply = next((message for message in response.result if isinstance(message, AIMessage)), None)
        if reply is None:
            raise wrong_shape("wrap_model_call", "a response with an AIMessage", response)
        return tidy(reply, read_text_calls=False)

    async def around_tool(self, outer: Invocation) -> Result:
        if not self._round_tool:
            return await call_tool(replace(outer, is_inside_middleware=True))
        scope, action, handler = outer.scope, outer.action, _ToolHandler(outer)
        tool, runtime = outer.find(action["name"]), tool_runtime(Task.current(), action["tool_call_id"])
        shown = scope.config.toolbox.for_langchain[scope.config.toolbox.wire_names[tool]] if tool else None
        call = tool_call(name=action["name"], args=copy.deepcopy(action["args"]), id=action["tool_call_id"])
        try:
            returned = await _through(
                [partial(handler.watching, each) for each in self._round_tool],
                ToolCallRequest(call, shown, runtime.state, runtime),
                handler,
            )
        except Exception as error:
            return await handler.result_of_uncaught(error)
        if not parts_of(returned):
            raise wrong_shape("wrap_tool_call", "a ToolMessage or a Command", returned)
        unchanged = next((result for given, result in handler.given if given == returned), None)
        return unchanged or await result_of_value(
            scope, tool or read_result, returned, action["tool_call_id"]
        )


class _ToolHandler:
    """What the innermost middleware calls. A tool's exception reaches it as it would in LangChain."""

    def __init__(self, outer: Invocation) -> None:
        self.outer = outer
        self.given: list[tuple[object, Result]] = []
        self._raised: dict[Exception, tuple[Invocation, Result]] = {}

    async def __call__(self, request: ToolCallRequest) -> Any:
        scope, proposed = self.outer.scope, self.outer.action
        action = proposed | {"name": request.tool_call["name"], "args": plain(request.tool_call["args"])}
        is_as_proposed = action == proposed and not self.given
        action.pop("shown_as", None)  # middleware may show something else
        tool = undeclared(request.tool) if request.tool and request.tool.name == action["name"] else None
        inner = replace(
            self.outer,
            action=action,
            tool=tool,
            runtime=request.runtime,
            is_inside_middleware=True,
            raises=True,
        )
        with Task.current().calling(Exception):
            result = await (
                call_tool(inner) if is_as_proposed else call_by_arguments(inner, is_alone=not self.given)
            )
        if "raised" in result:
            self._raised[error := inner.raised or unpack_error(result["raised"])] = inner, result
            raise error
        returned = returned_by(scope, result, action)
        self.given.append((copy.deepcopy(returned), result))
        return returned

    async def watching(self, wrapper: Wrapper, request: object, handler: Callable[[Any], Any]) -> object:
        """One that raises after its call may be retried by another, and that is no new call."""
        given_before = len(self.given)
        try:
            with Task.current().owner.retried_as_a_whole():
                return await wrapper(request, handler)
        except Exception:
            del self.given[given_before:]
            raise

    async def result_of_uncaught(self, error: Exception) -> Result:
        if error not in self._raised:
            if isinstance(error, PlanloomError | GraphBubbleUp):
                raise error
            raise hook_failed("wrap_tool_call", error) from error
        inner, result = self._raised[error]
        if inner.is_in_doubt:  # nobody has tried again, so it goes to a person
            return await call_tool(replace(inner, raises=False))
        return {"ok": False, "value": failure_in(result)}


def _wrappers(listed: list[AgentMiddleware[Any, Any]], name: str) -> list[Wrapper]:
    forms = (both_forms(hook_of(each, name), hook_of(each, f"a{name}"))[1] for each in listed)
    return [form for form in forms if form]


async def _through(
    wrappers: list[Wrapper],
    request: Any,
    handler: Callable[[Any], Awaitable[Any]],
    normal: Callable[[Any], Any] = lambda given: given,
) -> Any:
    """The first wrapper is outermost."""

    async def call(depth: int, request: Any) -> Any:
        if depth == len(wrappers):
            return await handler(request)
        return normal(await wrappers[depth](request, partial(call, depth + 1)))

    try:
        with counting_direct_calls():
            return await call(0, request)
    finally:
        Task.current().raise_swallowed()


def _model_request(task: Task, model: Model, prompt: Prompt) -> ModelRequest[Any]:
    messages: list[Any] = list(prompt.messages)
    system = messages.pop(0) if messages and isinstance(messages[0], SystemMessage) else None
    known = task.scope.config.toolbox.for_langchain
    graph: Runtime[Any] = get_runtime()
    return ModelRequest(
        model=model.chat,
        messages=messages,
        system_message=system,
        tools=[known.get(spec["function"]["name"], spec) for spec in prompt.tools],
        state=cast(Any, task.state()),
        runtime=graph.override(context=task.scope.session.context) if graph.context is None else graph,
    )


def _as_response(task: Task, given: object) -> ModelResponse[Any]:
    if isinstance(given, ExtendedModelResponse):
        task.commands += filter(None, [given.command])
        given = given.model_response
    if not isinstance(given, ModelResponse | AIMessage):
        raise wrong_shape("wrap_model_call", "a ModelResponse or an AIMessage", given)
    return ModelResponse([given]) if isinstance(given, AIMessage) else given

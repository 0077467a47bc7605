"""LangChain's tools: their parameters, and running one so that its arguments and its result stay whole."""

import functools
import json
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from typing import Any, cast

from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolCallId, StructuredTool, ToolException
from langchain_core.tools import Tool as SingleInputTool
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import BaseModel, PydanticUserError, ValidationError, create_model
from pydantic.json_schema import SkipJsonSchema

from planloom.errors import ConfigError
from planloom.plumbing import pregel, threads
from planloom.plumbing.data import plain
from planloom.plumbing.failures import got_no_answer
from planloom.tools import parameters, signatures
from planloom.tools.arguments import (
    KEY,
    InvalidArgumentsError,
    Parameters,
    copied,
    is_strict,
    read_out,
    read_out_async,
)

# Among a LangChain tool's hidden arguments: it wants a whole tool call, with this id.
CALL_ID = "tool call id"
# Among them too: it is a write, so a lost answer must be raised even if the tool has handled it.
RAISES_LOST_ANSWER = "raises a lost answer"
_ONE_INPUT = "__arg1"  # what LangChain calls it for a model


def parameters_of(tool: BaseTool) -> Parameters:
    if isinstance(tool, SingleInputTool) and not tool.args_schema:
        shown = _one_input()
    else:
        hints, bound = parameters.hints_of(tool), parameters.bound_in(tool)
        # The tool fills these in itself, once it is called with a whole tool call.
        own = {name for name, hint in hints.items() if hint is RunnableConfig} | _call_id_names(tool)
        injected = {
            name: fill for name, fill in parameters.injectors(hints).items() if name not in own | bound
        }
        shown = replace(_shown_by(tool, {*injected, *own, *bound}), injected=injected)
        shown = parameters.without(shown, bound)
    if tool.response_format == "content_and_artifact" or _call_id_names(tool):
        shown.injected[CALL_ID] = lambda runtime: runtime.tool_call_id
    func, coroutine = map(signatures.bound_values, parameters.functions_of(tool))
    return replace(shown, bound_values=func | coroutine)


def as_it_comes(tool: BaseTool) -> Parameters:
    """For a tool that checks its own arguments, and whose graph fills in its hidden ones."""
    try:
        schema = convert_to_openai_tool(tool)["function"]["parameters"]
    except (PydanticUserError, ValueError, KeyError):  # only a model that is shown it needs a schema
        schema = {}
    model = parameters.model_of(tool)

    def validate(args: dict[str, Any]) -> dict[str, Any]:
        """Refuses only JSON text that the tool would refuse, so that the call is tried with it decoded."""
        as_text = {name for name, value in shown.decoded(args).items() if value != args[name]}
        if as_text and (not model or as_text & _refused_by(tool, args)):
            raise InvalidArgumentsError(f"{', '.join(as_text)} holds JSON text")
        return args

    drops_other_keys = schema and model and model.model_config.get("extra") != "allow"
    shown = Parameters(
        {"properties": {}} | schema,
        validate,
        model=(lambda: cast(type[BaseModel], tool.tool_call_schema)) if drops_other_keys else None,
    )
    return shown


class Invoker:
    """Runs a tool through LangChain, so that its callbacks and its own handling of errors apply."""

    def __init__(self, tool: BaseTool) -> None:
        self.tool, self._has_bound = tool, bool(parameters.bound_in(tool))
        self._is_strict = bool((model := parameters.model_of(tool)) and is_strict(model))
        self._copy: tuple[dict[str, object], BaseTool] = {}, tool

    async def __call__(self, sent: dict[str, Any], validated: dict[str, Any], hidden: dict[str, Any]) -> Any:
        others = dict(hidden)
        call_id, raises = others.pop(CALL_ID, None), others.pop(RAISES_LOST_ANSWER, False)
        return await self.invoke(sent, others, call_id=call_id, raises_lost_answer=raises)

    async def invoke(
        self,
        sent: dict[str, Any],
        hidden: dict[str, Any],
        *,
        call_id: str | None,
        config: RunnableConfig | None = None,
        prefers_sync: bool = False,
        raises_lost_answer: bool = False,
    ) -> Any:
        tool, args = self._readable(), copied(sent) | hidden
        # LangChain would pass a bound parameter's default, and holds JSON to a strict model's Python types.
        if self._has_bound or (self._is_strict and _refused_by(tool, args) & sent.keys()):
            with suppress(InvalidArgumentsError, ConfigError):  # LangChain then says what is wrong
                args = self._validated(sent) | hidden | dict.fromkeys(_call_id_names(tool), call_id)
                tool = tool.model_copy(update={"args_schema": {"type": "object", "properties": {}}})
        if call_id is not None or args.get("type") == "tool_call":  # which LangChain would take for one
            args = {"type": "tool_call", "name": tool.name, "id": call_id, "args": args}
        has_sync_code = getattr(tool, "func", True) is not None
        is_async = pregel.has_async_code(tool) and not (prefers_sync and has_sync_code)
        is_watched = raises_lost_answer and tool.handle_tool_error
        with _raising_a_lost_answer(tool) if is_watched else nullcontext(tool) as run:
            return await threads.call(run.ainvoke if is_async else run.invoke, args, *filter(None, [config]))

    @functools.cached_property
    def _parameters(self) -> Parameters:
        return parameters_of(self.tool)

    def _validated(self, sent: dict[str, Any]) -> dict[str, Any]:
        made_up = {"args", "kwargs"} - sent.keys()  # LangChain's fields for * and **
        return {name: value for name, value in self._parameters.check(sent)[1].items() if name not in made_up}

    def _readable(self) -> BaseTool:
        """A copy whose results LangChain can put in words. It follows changes to the tool, such as a mock."""
        tool = self.tool
        if type(tool) is not StructuredTool and type(tool) is not SingleInputTool:
            return tool
        if self._copy[0] != vars(tool):
            has_artifact = tool.response_format == "content_and_artifact"
            functions = {
                "func": tool.func and _with_readable_result(tool.func, has_artifact),
                "coroutine": tool.coroutine and _with_readable_result_async(tool.coroutine, has_artifact),
            }
            self._copy = dict(vars(tool)), tool.model_copy(update=functions)
        return self._copy[1]


@contextmanager
def _raising_a_lost_answer(tool: BaseTool) -> Iterator[BaseTool]:
    """`handle_tool_error` would make a timeout into text, and the model would send the write again."""
    handler, handled = tool.handle_tool_error, list[ToolException]()

    def handle(error: ToolException) -> object:
        handled.append(error)
        if callable(handler):
            return handler(error)
        return handler if isinstance(handler, str) else next(iter(error.args), "Tool execution error")

    watched = tool.model_copy(update={"handle_tool_error": handle})
    watched.__pydantic_private__ = tool.__pydantic_private__
    before = dict(vars(watched))
    try:
        yield watched
    finally:  # a subclass may keep state on itself
        vars(tool).update({name: now for name, now in vars(watched).items() if now is not before.get(name)})
    for error in filter(got_no_answer, handled):
        raise error


def _with_readable_result(function: Callable[..., object], has_artifact: bool) -> Callable[..., object]:
    @functools.wraps(function)
    def call(*args: object, **kwargs: object) -> object:
        content, *artifact = _split(function(*args, **kwargs), has_artifact)
        if isinstance(content := read_out(content), AsyncIterator):
            content = threads.run_sync(read_out_async(content))
        return (_readable(content), *artifact) if artifact else _readable(content)

    return call


def _with_readable_result_async(
    function: Callable[..., Awaitable[object]], has_artifact: bool
) -> Callable[..., Awaitable[object]]:
    @functools.wraps(function)
    async def call(*args: object, **kwargs: object) -> object:
        content, *artifact = _split(await function(*args, **kwargs), has_artifact)
        content = _readable(await read_out_async(content))
        return (content, *artifact) if artifact else content

    return call


def _split(result: object, has_artifact: bool) -> tuple[object, ...]:
    return result if has_artifact and isinstance(result, tuple) and len(result) == 2 else (result,)


def _readable(result: object) -> object:
    """LangChain writes a result as JSON, or else by `str`. That can fail, or show only an address."""
    parts = result if isinstance(result, list) else [result]
    if all(isinstance(part, str | ToolOutputMixin | Awaitable) for part in parts):
        return result
    with suppress(Exception):
        json.dumps(result)
        return result
    with suppress(Exception):
        if " at 0x" not in str(result):
            return result
    return plain(result)


def _refused_by(tool: BaseTool, args: dict[str, Any]) -> set[object]:
    """The arguments that LangChain's own check would find fault with."""
    try:
        if model := parameters.model_of(tool):
            model.model_validate(copied(args))
    except ValidationError as error:
        return {place for finding in error.errors() for place in finding["loc"][:1]}
    return set()


def _call_id_names(tool: BaseTool) -> set[str]:
    hints = parameters.hints_of(tool).items()
    return {name for name, hint in hints if parameters.marker(hint, InjectedToolCallId)}


def _one_input() -> Parameters:
    named = parameters.of_schema({"properties": {_ONE_INPUT: {"type": "string"}}, "required": [_ONE_INPUT]})

    def validate(args: dict[str, Any]) -> dict[str, Any]:
        """As in LangChain, any name will do."""
        if len(args) > 1:
            raise InvalidArgumentsError(f"it takes one argument, and got {len(args)}")
        return named.validate(dict(zip([_ONE_INPUT], args.values(), strict=False)))

    return replace(named, validate=validate, takes_any_name=True)


def _shown_by(tool: BaseTool, filled: set[str]) -> Parameters:
    shown = tool.tool_call_schema
    if isinstance(shown, dict):
        return parameters.of_schema(shown, KEY in shown.get("properties", {}).keys() - filled)
    whole = tool.get_input_schema()
    if not (issubclass(shown, BaseModel) and issubclass(whole, BaseModel)):
        return parameters.of_schema(shown.schema(), KEY in tool.args.keys() - filled)
    hidden = whole.model_fields.keys() - shown.model_fields.keys() - filled - {KEY}
    if unknown := {name for name in hidden if not parameters.is_context(whole.model_fields[name].annotation)}:
        raise ConfigError(
            f"Tool {tool.name!r} has injected parameters ({', '.join(sorted(unknown))}), which "
            "nothing fills. "
            "Take a parameter typed ToolRuntime or ToolContext instead."
        )
    if not (unchecked := filled & whole.model_fields.keys()):
        return parameters.of_model(whole)
    left_out: dict[str, Any] = dict.fromkeys(unchecked, (SkipJsonSchema[object], None))
    checked = parameters.of_model(create_model(whole.__name__, __base__=whole, **left_out))

    def validate(args: dict[str, Any]) -> dict[str, Any]:
        sent = {name: value for name, value in args.items() if name not in unchecked}
        return {name: value for name, value in checked.validate(sent).items() if name not in unchecked}

    return replace(checked, validate=validate, keyed=checked.keyed and KEY not in unchecked)

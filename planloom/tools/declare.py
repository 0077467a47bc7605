"""`tool()`: the one way to declare a tool."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Literal, TypedDict, Unpack, get_args, get_origin, overload

from langchain_core.tools import BaseTool
from langgraph.pregel import Pregel

from planloom.errors import ConfigError
from planloom.plumbing.data import choices
from planloom.state.brief import Brief
from planloom.tools import parameters, returns, signatures
from planloom.tools.arguments import call_with_validated
from planloom.tools.langchain_tools import Invoker, as_it_comes, parameters_of
from planloom.tools.tool import AnyGraph, ApprovalRule, Check, Conduct, Effect, P, R, Tool, Undo


class ToolOptions(TypedDict, total=False):
    name: str
    description: str
    schema: dict[str, Any]
    effect: Effect
    approval: bool | ApprovalRule
    approvers: int
    expires: float | timedelta | None
    on_expiry: Literal["reject", "approve"]
    timeout: float | None
    undo: Undo | None
    cache: float | None
    untrusted: bool
    private: bool
    return_direct: bool
    check: Check | None
    validate_result: bool


@overload
def tool(**options: Unpack[ToolOptions]) -> Callable[[Callable[P, R]], Tool[P, R]]: ...
@overload
def tool(target: BaseTool | AnyGraph, /, **options: Unpack[ToolOptions]) -> Tool[..., Any]: ...
@overload
def tool(target: Callable[P, R], /, **options: Unpack[ToolOptions]) -> Tool[P, R]: ...
def tool(target: Any = None, /, **options: Any) -> Any:
    """Declare a function, a LangChain tool or a compiled graph as a tool.

    Args:
        name, description: What the model sees. By default, the function's name and docstring.
        schema: A JSON Schema for the arguments, in place of the signature.
        effect: "read", "write" (the default) or "irreversible", which always needs approval.
        approval: Whether a person must approve: a bool, `approval(args)` or `approval(args, run)`.
        approvers: How many distinct people must approve. More than one implies `approval=True`.
        expires: Seconds after which an undecided request is settled by `on_expiry`.
        on_expiry: "reject" (the default) or "approve".
        timeout: Seconds for each attempt, 120 by default. A sync function is abandoned, not killed.
        undo: `undo(args, result)`, or `undo(args, result, run)`, compensates for a finished call.
        cache: Seconds for which a read's result is reused.
        untrusted, private: It brings in outside content, or reads sensitive data. Once a thread has seen
            both, every write needs approval.
        return_direct: Its result is the answer, with no further model call.
        check: `check(args, run)` gives a bool or a `Verdict`, before a person is asked and before the call
            runs. A failure goes to the model, and nothing runs.
        validate_result: A result that does not fit the function's return type is an error for the model.
    """
    for name in options.keys() - ToolOptions.__annotations__.keys():
        raise ConfigError(f"tool() has no option {name!r}. {choices(name, ToolOptions.__annotations__)}")
    if target is None:
        return functools.partial(tool, **options)
    labels = {key: options.pop(key) for key in ("name", "description", "return_direct") if key in options}
    schema = options.pop("schema", None)
    declared = _declare(target, labels.get("name"), schema)
    if declared.agent and options:
        raise ConfigError(
            f"tool(agent) takes only name= and description=, not {', '.join(options)}. "
            "Delegating is not an action: declare these on the child's own tools."
        )
    conduct = dataclasses.replace(declared.conduct, **options)
    declared = dataclasses.replace(declared, **labels, conduct=conduct)
    if conduct.validate_result:
        returns.require_a_type(declared)
    if not declared.agent:
        _look_like_its_function(declared)
    return declared


def _look_like_its_function(declared: Tool[..., Any]) -> None:
    """To `inspect`, and so to a user's own `model.bind_tools([it])` or `ToolNode([it])`."""
    if inspect.isroutine(declared.function):
        functools.update_wrapper(declared, declared.function, updated=())
    else:  # with no `__wrapped__`, which would show what a partial has bound
        shown = signatures.open_parameters(declared.function)
        vars(declared).update(
            __doc__=declared.description,
            __qualname__=declared.name,
            __signature__=inspect.Signature(shown),
            __annotations__={p.name: p.annotation for p in shown if p.annotation is not p.empty},
        )
    parameters.mark_hidden(declared, declared.parameters)
    vars(declared).update(__name__=declared.name)


def _declare(target: Any, name: str | None, schema: dict[str, Any] | None) -> Tool[..., Any]:
    if isinstance(target, Tool):
        return target
    if isinstance(target, BaseTool):
        return _from_langchain(target)
    if isinstance(target, Pregel):
        return _from_agent(target)
    if not callable(target):
        got = "a partialmethod of no object" if isinstance(target, functools.partialmethod) else repr(target)
        raise ConfigError(f"A tool is a function, a LangChain tool or a compiled graph; got {got}.")
    if _makes_tools(target):
        raise ConfigError(f"{target.__name__} makes tools, so call it: {target.__name__}(...).")
    labelled = signatures.labelled(target)
    if not (name := name or getattr(labelled, "__name__", None)) or name == "<lambda>":
        # Not its repr, which shows what a partial has bound.
        kind = "A lambda" if name else f"An instance of {type(labelled).__name__}"
        raise ConfigError(f"{kind} has no name to show the model. Use tool(function, name=...).")
    inner = signatures.declared_in(target)  # wrapping a tool must not shed its approval
    return Tool(
        name=name,
        description=inner.description if inner and inner is labelled else inspect.getdoc(labelled) or name,
        parameters=parameters.of_function(target, name, schema),
        conduct=inner.conduct if inner else Conduct(),
        function=target,
        run=functools.partial(call_with_validated, target),
        return_direct=bool(inner and inner.return_direct),
    )


def _makes_tools(function: Any) -> bool:
    """Whether it returns a tool or a list of them, as a kit does."""
    made = getattr(function, "__annotations__", {}).get("return")
    kinds = getattr(made, "__orig_bases__", [made])
    return any(get_origin(part) is Tool for kind in kinds for part in (kind, *get_args(kind)))


def _from_langchain(target: BaseTool, *, is_declared: bool = True) -> Tool[..., Any]:
    inner = signatures.declared_in(*parameters.functions_of(target))
    return Tool(
        name=target.name,
        description=target.description or target.name,
        parameters=parameters_of(target) if is_declared else as_it_comes(target),
        conduct=inner.conduct if inner else Conduct(),
        function=lambda **args: target.invoke(args),
        run=Invoker(target),
        return_direct=target.return_direct,
        source=target,
        is_declared=is_declared,
    )


def undeclared(target: BaseTool) -> Tool[..., Any]:
    """A tool of a user's graph, as the runtime sees it. It runs as in LangChain, and counts as a write."""
    if isinstance(target, DeclaredTool):
        declared: Tool[..., Any] = target.declared
        return declared
    if isinstance(wrapped := getattr(target, "func", None), Tool):  # as `ToolNode` wraps any callable
        return wrapped
    return _from_langchain(target, is_declared=parameters.asks_for_the_runtime(target))


class DeclaredTool(BaseTool):
    """One of our tools, for LangChain to show to a model and to middleware. Only the runtime runs it."""

    declared: Any

    @classmethod
    def of(cls, declared: Tool[..., Any], name: str) -> BaseTool:
        if (source := declared.source) and not declared.is_declared:
            return source
        extras = {field: getattr(source, field) for field in ("extras", "metadata", "tags")} if source else {}
        return cls(
            name=name,
            description=declared.description,
            args_schema=declared.parameters.schema,
            return_direct=declared.return_direct,
            declared=declared,
            **extras,
        )

    def _run(self, *args: Any, **kwargs: Any) -> Any:
        raise ConfigError(
            f"Invoking {self.name} here would pass its approval by. Use current_run().call_tool()."
        )


def _from_agent(agent: AnyGraph) -> Tool[..., Any]:
    """A graph that is no `Agent` yet becomes one when an agent is built with this tool."""
    config = getattr(agent, "agent_config", None)
    name = config.name if config else agent.get_name()
    return Tool(
        name=name,
        description=(config and config.description) or f"Hand a self-contained task to the {name} agent.",
        parameters=parameters.of_model(Brief),
        conduct=Conduct(effect="read", timeout=None),
        function=getattr(agent, "run", agent.invoke),
        agent=agent,
    )

"""The options that every agent takes, declared once, and checked."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Generic, TypeAlias, TypedDict, cast

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel
from langgraph.store.base import BaseStore
from typing_extensions import TypeForm

from planloom import prompts
from planloom.errors import ConfigError
from planloom.kits.memory import Memory
from planloom.kits.remembering import Remembering
from planloom.models.choice import model_or_choice
from planloom.plumbing.arguments import function_of_the_run, optional_function, whole_number
from planloom.plumbing.data import choices, clean
from planloom.runtime.approvals.requests import Decision, Request
from planloom.runtime.config import ROLES, AgentConfig, ModelOption, OfTheRun, PerRun
from planloom.runtime.run import T
from planloom.runtime.tracing import Telemetry
from planloom.state.budget import Budget, stated
from planloom.state.guard import Guard
from planloom.state.structured import check_shape
from planloom.storage.connect import connect, saver_for, store_for
from planloom.storage.owners import PrivateTo
from planloom.tools.declare import tool
from planloom.tools.policy import Policy, Ruling
from planloom.tools.tool import AnyGraph, Tool, ToolLike
from planloom.tools.toolbox import Toolbox, name_of_tool

if TYPE_CHECKING:
    from langchain.agents.middleware import AgentMiddleware

Tools: TypeAlias = Iterable[ToolLike | dict[str, Any]]  # a dict is a tool that the provider runs itself


class Options(TypedDict, Generic[T], total=False):
    """docs/reference.md describes each."""

    name: str
    description: str
    prompt: str | OfTheRun[str]
    select_tools: OfTheRun[Iterable[str | ToolLike]] | None
    prompts: Mapping[str, str]
    output: TypeForm[T] | None
    db: str | None
    checkpointer: BaseCheckpointSaver[Any] | bool | None
    store: BaseStore | None
    budget: Budget | None
    daily: Budget | None
    concurrency: int
    on_request: Callable[[Request], object] | None
    on_decision: Callable[[Request, Decision], object] | None
    telemetry: Telemetry | None
    judge: ModelOption | None
    summariser: ModelOption | None
    stronger: ModelOption | None
    policy: Mapping[str, Ruling] | None
    rule_of_two: bool | None
    ask_after_untrusted: bool
    guards: Sequence[Guard]
    memory: Memory | None
    deps: object
    deps_factory: OfTheRun[object] | None
    private_to: PrivateTo


class PatternOptions(Options[T], total=False):
    middleware: "Sequence[AgentMiddleware[Any, Any]]"


def checked_options(
    constructor: Callable[..., Any], options: Mapping[str, Any], known: type
) -> dict[str, Any]:
    """Those that were given. None leaves one out, except for `private_to`, where it means nobody."""
    for name in options.keys() - known.__annotations__.keys():
        valid = [*known.__annotations__, *(constructor.__kwdefaults__ or ())]
        raise ConfigError(f"{constructor.__name__}() has no option {name!r}. {choices(name, valid)}")
    given = {name: value for name, value in options.items() if value is not None or name == "private_to"}
    _check(given)
    return given


def make_config(
    pattern: str,
    model: ModelOption | None,
    tools: Iterable[ToolLike],
    given: Mapping[str, Any],
    adopt: Callable[[AnyGraph], Any],
) -> AgentConfig:
    db = connect(given["db"]) if "db" in given else None
    return AgentConfig(
        pattern=pattern,
        name=given.get("name", pattern),
        description=given.get("description", ""),
        prompt="" if callable(prompt := given.get("prompt", "")) else clean(prompt),
        prompts=_prompts(given.get("prompts", {})),
        output=None if given.get("output") is str else given.get("output"),
        model=None if model is None else model_or_choice(model),
        roles={role: model_or_choice(given[role], role) for role in ROLES if role in given},
        toolbox=Toolbox(tools),
        db=db,
        store=given["store"] if "store" in given else store_for(db) if db else None,
        limits=stated(given.get("budget")),
        daily=stated(given.get("daily")),
        states_usd=any(stated(given.get(name)).get("usd") for name in ("budget", "daily")),
        concurrency=whole_number("concurrency", given.get("concurrency", 16)),
        telemetry=given.get("telemetry"),
        on_request=optional_function("on_request", given.get("on_request")),
        on_decision=optional_function("on_decision", given.get("on_decision")),
        policy=Policy(given["policy"]) if "policy" in given else None,
        rule_of_two=given.get("rule_of_two"),
        ask_after_untrusted=given.get("ask_after_untrusted", False),
        guards=list(given.get("guards", ())),
        memory=Remembering(given["memory"]) if "memory" in given else None,
        deps=given.get("deps"),
        per_run=_per_run(given),
        own_private_to=given.get("private_to", "tenant"),
        adopt=adopt,
        is_taped=bool(db) and "checkpointer" not in given,
    )


def _prompts(given: object) -> dict[str, str]:
    if not isinstance(given, Mapping):
        raise ConfigError(f"prompts= takes a dict, as in {{'planner': '...'}}; got a {type(given).__name__}.")
    for role, text in given.items():
        if role not in prompts.__all__:
            raise ConfigError(f"prompts= has no role {role!r}. {choices(role, prompts.__all__)}")
        if not isinstance(text, str):
            raise ConfigError(f"prompts[{role!r}] must be text; got a {type(text).__name__}.")
    return {role: clean(text) for role, text in given.items()}


def _per_run(given: Mapping[str, Any]) -> PerRun:
    def hook(name: str) -> Callable[..., object] | None:
        return None if given.get(name) is None else function_of_the_run(name, given[name])

    of_middleware = (tool for each in given.get("middleware", ()) for tool in getattr(each, "tools", ()))
    return PerRun(
        prompt=None if isinstance(given.get("prompt"), str) else hook("prompt"),
        select_tools=hook("select_tools"),
        deps_factory=hook("deps_factory"),
        brought_tools=frozenset(map(name_of_tool, [*memory_tools(given), *of_middleware])),
    )


def with_agent(given: ToolLike, adopt: Callable[[AnyGraph], Any]) -> ToolLike:
    """If it is a compiled graph, or a tool made of one, that graph becomes an `Agent`."""
    declared = tool(given) if isinstance(given, Pregel) else given
    if (
        isinstance(declared, Tool)
        and declared.agent
        and (child := adopt(declared.agent)) is not declared.agent
    ):
        return replace(declared, agent=child)
    return declared


def memory_tools(given: Mapping[str, Any]) -> list[Tool[..., Any]]:
    return Remembering(given["memory"]).tools() if "memory" in given else []


def saver_of(config: AgentConfig, given: Mapping[str, Any]) -> BaseCheckpointSaver[Any] | bool | None:
    """Once the agent's tools and children are all known, this also checks the options that depend on them."""
    if config.policy:
        config.policy.require_matches([tool.name for tool in config.all_tools()])
    config.require_prices(stated(given.get("budget")), config.daily)
    return cast(
        BaseCheckpointSaver[Any] | bool | None,
        given.get("checkpointer", config.db and saver_for(config.db, config.all_types())),
    )


def _check(given: Mapping[str, Any]) -> None:
    for name in ("name", "description", "prompt"):
        if not (isinstance(text := given.get(name, ""), str) or (name == "prompt" and callable(text))):
            raise ConfigError(f"{name}= must be text; got a {type(given[name]).__name__}.")
    if "name" in given and not (given["name"].strip() and given["name"].isprintable()):
        raise ConfigError(f"name={given['name']!r} must be printable text, and not blank.")
    if given.get("private_to") not in ("tenant", "user", None):
        raise ConfigError(f"private_to={given['private_to']!r} must be 'tenant', 'user' or None.")
    if "deps" in given and "deps_factory" in given:
        raise ConfigError(
            "Give deps= or deps_factory=, not both. The factory can return the shared objects too."
        )
    if "output" in given:
        check_shape(given["output"])
    if "checkpointer" in given and not isinstance(given["checkpointer"], BaseCheckpointSaver | bool):
        raise ConfigError("checkpointer= must be a LangGraph saver. For a database URL, use db=.")
    if "store" in given and not isinstance(given["store"], BaseStore):
        raise ConfigError("store= must be a LangGraph store. By default it is kept in db=.")
    if "telemetry" in given and not isinstance(given["telemetry"], Telemetry):
        raise ConfigError("telemetry= must be a planloom.otel.OpenTelemetry().")
    for switch in ("rule_of_two", "ask_after_untrusted"):
        if not isinstance(given.get(switch, True), bool):
            raise ConfigError(f"{switch}= must be True or False.")
    guards = given.get("guards", ())
    if not (isinstance(guards, list | tuple) and all(isinstance(guard, Guard) for guard in guards)):
        raise ConfigError(
            "guards= must be a list, as in [redact(), Guard(answer=check)], from planloom.guards."
        )
    if "memory" in given and not isinstance(given["memory"], Memory):
        raise ConfigError("memory= must be a planloom.kits.Memory, as in Memory('sqlite:///agent.db').")
    if "daily" in given and ("db" not in given or "seconds" in stated(given["daily"])):
        raise ConfigError("daily= takes steps, tokens and usd, and keeps its count in the database: add db=.")

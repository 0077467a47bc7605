"""The options that every agent takes, declared once, and the building of an agent from them."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Generic, TypedDict

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.store.base import BaseStore
from pydantic import BaseModel

from planloom.agents.agent import Agent
from planloom.agents.run import T
from planloom.errors import ConfigError
from planloom.graphs.wiring import Blueprint
from planloom.harness.setup import Harness
from planloom.harness.tracing import Telemetry
from planloom.models.model import ModelLike, as_model
from planloom.plumbing import pregel
from planloom.plumbing.data import choices, clean
from planloom.state.budget import Budget, stated
from planloom.state.requests import Request
from planloom.storage.connect import connect, saver_for
from planloom.storage.store import store_for
from planloom.tools.toolbox import Toolbox

ROLES = ("judge", "summariser", "stronger")


class Options(TypedDict, Generic[T], total=False):
    """docs/reference.md describes each."""

    name: str
    description: str
    prompt: str
    output: type[T] | None
    db: str | None
    checkpointer: BaseCheckpointSaver[Any] | None
    store: BaseStore | None
    budget: Budget | None
    daily: Budget | None
    concurrency: int
    on_request: Callable[[Request], Any] | None
    telemetry: Telemetry | None
    judge: ModelLike | None
    summariser: ModelLike | None
    stronger: ModelLike | None


def make_harness(
    constructor: Callable[..., Any],
    model: ModelLike | None,
    tools: Iterable[Any] | None,
    options: Mapping[str, Any],
    defaults: Budget,
) -> Harness:
    pattern = constructor.__name__
    for name in options.keys() - Options.__annotations__.keys():
        valid = [*Options.__annotations__, *(constructor.__kwdefaults__ or ())]
        raise ConfigError(f"{pattern}() has no option {name!r}. {choices(name, valid)}")
    given = {name: value for name, value in options.items() if value is not None}
    _check(given)
    db = connect(given["db"]) if "db" in given else None
    return Harness(
        pattern=pattern,
        name=given.get("name", pattern),
        description=given.get("description", ""),
        prompt=clean(given.get("prompt", "")),
        output=given.get("output"),
        model=None if model is None else as_model(model),
        roles={role: as_model(given[role]) for role in ROLES if role in given},
        toolbox=Toolbox(() if tools is None else tools),
        db=db,
        store=given.get("store") or (store_for(db) if db else None),
        default_limits=defaults.model_dump(),
        stated_limits=stated(given.get("budget")),
        daily=stated(given.get("daily")),
        concurrency=whole_number("concurrency", given.get("concurrency", 16)),
        telemetry=given.get("telemetry") or Telemetry(),
        on_request=hook("on_request", given.get("on_request")),
    )


def assemble(harness: Harness, blueprint: Blueprint, options: Mapping[str, Any]) -> Agent[Any]:
    harness.children += [child.harness for children in blueprint.children.values() for child in children]
    if harness.model is None:
        if harness.prompt:
            raise ConfigError(f"{harness.pattern}() has no model of its own. Give prompt= to its members.")
        harness.model = harness.children[-1].model  # for judging, and for shaping an output
    harness.fresh_state = blueprint.fresh_state
    harness.shape = f"{harness.name!r}, {harness.pattern}({', '.join(sorted(blueprint.graph.nodes))})"
    harness.require_prices(harness.stated_limits, harness.daily)
    saver = options.get("checkpointer") or (saver_for(harness.db) if harness.db else None)
    compiled = blueprint.graph.compile(checkpointer=saver, store=harness.store, name=harness.name)
    for name, children in blueprint.children.items():
        compiled.nodes[name].subgraphs = children  # so that Studio and get_state can look inside
    for node in compiled.nodes.values():
        pregel.skip_unheard_callbacks(node)
    # The budget ends a run, with an outcome; LangGraph's own limit would end it with an exception.
    config = {"recursion_limit": 1_000_000, "metadata": {"planloom_pattern": harness.pattern}}
    return Agent(harness=harness, **vars(compiled) | {"config": config})


def require_reads_only(pattern: str, *harnesses: Harness) -> None:
    if writes := [tool.name for harness in harnesses for tool in harness.all_tools() if tool.writes]:
        raise ConfigError(
            f"{pattern} drops most of the work that it does, so it takes only read tools, not "
            f"{', '.join(writes)}. Declare a tool that changes nothing with @tool(effect='read')."
        )


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < least:
        raise ConfigError(f"{name}={value!r} must be a whole number, {least} or more.")
    return value


def hook(name: str, value: Any) -> Callable[..., Any] | None:
    if not (value is None or callable(value)):
        raise ConfigError(f"{name}= must be a function; got {value!r}.")
    return value  # type: ignore[no-any-return]


def one_of(name: str, value: Any, valid: Iterable[str]) -> Any:
    if value not in (valid := list(valid)):
        raise ConfigError(f"Unknown {name} {value!r}. {choices(value, valid)}")
    return value


def _check(given: Mapping[str, Any]) -> None:
    for name in ("name", "description", "prompt"):
        if not isinstance(given.get(name, ""), str):
            raise ConfigError(f"{name}= must be text; got a {type(given[name]).__name__}.")
    if "name" in given and not (given["name"].strip() and given["name"].isprintable()):
        raise ConfigError(f"name={given['name']!r} must be printable text, and not blank.")
    output = given.get("output", BaseModel)
    if not (isinstance(output, type) and issubclass(output, BaseModel)):
        raise ConfigError(f"output= must be a pydantic model class; got {output!r}.")
    if "checkpointer" in given and not isinstance(given["checkpointer"], BaseCheckpointSaver):
        raise ConfigError("checkpointer= must be a LangGraph saver. For a database URL, use db=.")
    if "store" in given and not isinstance(given["store"], BaseStore):
        raise ConfigError("store= must be a LangGraph store. By default it is kept in db=.")
    if "telemetry" in given and not isinstance(given["telemetry"], Telemetry):
        raise ConfigError("telemetry= must be a planloom.otel.OpenTelemetry().")
    if "daily" in given and ("db" not in given or "seconds" in stated(given["daily"])):
        raise ConfigError("daily= takes steps, tokens and usd, and keeps its count in the database: add db=.")

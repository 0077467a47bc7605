"""The options that every agent takes, declared once, and the building of an agent from them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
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
from planloom.kits.memory import Memory
from planloom.kits.remembering import Remembering
from planloom.models.model import ModelLike, as_model
from planloom.plumbing import pregel
from planloom.plumbing.arguments import whole_number
from planloom.plumbing.data import choices, clean
from planloom.state.budget import Budget, stated
from planloom.state.guard import Guard
from planloom.state.requests import Request
from planloom.storage.connect import connect, saver_for
from planloom.storage.store import store_for
from planloom.tools.policy import Policy, Ruling
from planloom.tools.toolbox import Toolbox

ROLES = ("judge", "summariser", "stronger")
_ACTING = ("react", "reasoning", "plan_execute", "reflexion", "supervisor")  # the patterns that may write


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
    policy: Mapping[str, Ruling] | None
    rule_of_two: bool | None
    guards: Sequence[Guard]
    memory: Memory | None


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
    toolbox = Toolbox(() if tools is None else tools)
    memory = Remembering(given["memory"]) if "memory" in given else None
    if memory and pattern in _ACTING:
        toolbox = Toolbox([*toolbox, *memory.tools()])
    return Harness(
        pattern=pattern,
        name=given.get("name", pattern),
        description=given.get("description", ""),
        prompt=clean(given.get("prompt", "")),
        output=given.get("output"),
        model=None if model is None else as_model(model),
        roles={role: as_model(given[role]) for role in ROLES if role in given},
        toolbox=toolbox,
        db=db,
        store=given.get("store") or (store_for(db) if db else None),
        default_limits=defaults.model_dump(),
        stated_limits=stated(given.get("budget")),
        daily=stated(given.get("daily")),
        concurrency=whole_number("concurrency", given.get("concurrency", 16)),
        telemetry=given.get("telemetry") or Telemetry(),
        on_request=hook("on_request", given.get("on_request")),
        policy=Policy(given["policy"]) if "policy" in given else None,
        rule_of_two=given.get("rule_of_two"),
        guards=list(given.get("guards", ())),
        memory=memory,
        is_taped=bool(db) and "checkpointer" not in given,
    )


def assemble(harness: Harness, blueprint: Blueprint, options: Mapping[str, Any]) -> Agent[Any]:
    harness.children += [child.harness for children in blueprint.children.values() for child in children]
    if harness.model is None:
        for name in filter(options.get, ("prompt", "stronger", "summariser")):
            raise ConfigError(f"{harness.pattern}() has no model of its own. Give {name}= to its members.")
        harness.model = harness.children[-1].model  # for judging, and for shaping an output
    harness.fresh_state, harness.settings = blueprint.fresh_state, blueprint.settings
    harness.shape = f"{harness.name!r}, {harness.pattern}({', '.join(sorted(blueprint.graph.nodes))})"
    if harness.policy:
        harness.policy.require_matches([tool.name for tool in harness.all_tools()])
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


def hook(name: str, value: Any) -> Callable[..., Any] | None:
    if not (value is None or callable(value)):
        raise ConfigError(f"{name}= must be a function; got {value!r}.")
    return value  # type: ignore[no-any-return]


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
    if not isinstance(given.get("rule_of_two", True), bool):
        raise ConfigError("rule_of_two= must be True or False.")
    guards = given.get("guards", ())
    if not (isinstance(guards, list | tuple) and all(isinstance(guard, Guard) for guard in guards)):
        raise ConfigError(
            "guards= must be a list, as in [redact(), Guard(answer=check)], from planloom.guards."
        )
    if "memory" in given and not isinstance(given["memory"], Memory):
        raise ConfigError("memory= must be a planloom.kits.Memory, as in Memory('sqlite:///agent.db').")
    if "daily" in given and ("db" not in given or "seconds" in stated(given["daily"])):
        raise ConfigError("daily= takes steps, tokens and usd, and keeps its count in the database: add db=.")

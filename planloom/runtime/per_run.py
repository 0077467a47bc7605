"""What a run chooses for itself: its deps, models, prompt and tools.

None of that is saved. It is chosen before the first node of each stretch, when the input is already safe.
"""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import replace
from functools import partial
from typing import cast

from planloom.errors import ConfigError, HookError
from planloom.models.choice import ModelChoice
from planloom.models.model import Model, ModelLike, is_model
from planloom.plumbing import threads
from planloom.plumbing.arguments import hook_failed, wrong_shape
from planloom.plumbing.data import choices, clean
from planloom.runtime.config import AgentConfig
from planloom.runtime.context import RunContext
from planloom.runtime.deps import LiveDeps
from planloom.runtime.scope import Scope
from planloom.runtime.task import call_hook
from planloom.tools.tool import Tool
from planloom.tools.toolbox import name_of_tool


async def choose(scope: Scope) -> None:
    """Give the scope the config of this run, in place of the one that its agent was built with."""
    async with scope.memo(asyncio.Lock):
        if not scope.must_choose:
            return
        built, parent = scope.config, scope.parent
        # An executor or an actor that a pattern made of its own options goes by that pattern's choices.
        if parent and parent.config.per_run is built.per_run:
            scope.choices = dict(parent.choices)
        await open_deps(scope)
        config = replace(
            built,
            model=built.model and await _model(scope, built.model),
            roles={role: await _model(scope, model) for role, model in built.roles.items()},
            prompt=await _prompt(scope),
        )
        left_out = await _left_out(scope) | (parent.config.toolbox.left_out if parent else frozenset())
        config.toolbox = built.toolbox.without(left_out)
        if _has_a_stated_usd_limit(scope):
            config.require_prices({"usd": 0})
        scope.config, scope.must_choose = config, False
        if not parent:
            scope.session.config = config


async def open_deps(scope: Scope) -> None:
    """Once a stretch for each agent, however often it is called."""
    session, hooks = scope.session, scope.config.per_run
    if not hooks.deps_factory:
        return
    if hooks not in session.live_deps or session.live_deps[hooks].has_failed:
        # The factory reads the deps of the agents above, and not those that it is making.
        session.live_deps[hooks] = LiveDeps(partial(hooks.deps_factory, RunContext(replace(scope))))
    deps = session.live_deps[hooks]
    if not (session.options.playback and session.config.is_dry_run):  # a replay runs no tool
        async with scope.deadline():
            await deps.open()
    scope.live_deps = deps


async def as_child(scope: Scope, config: AgentConfig) -> Scope:
    """For a hook of an agent below, which is not running now, and may need its deps."""
    await open_deps(child := replace(scope, parent=scope, config=config, live_deps=None))
    return child


async def _chosen(scope: Scope, name: str, hook: Callable[..., object]) -> object:
    if (key := (name, id(hook))) not in scope.choices:
        scope.choices[key] = await call_hook(scope, name, hook, RunContext(scope))
    return scope.choices[key]


async def _model(scope: Scope, model: Model) -> Model:
    if not isinstance(model, ModelChoice):
        return model
    # A team with no model of its own has its last member's.
    while (members := scope.config.children) and members[-1].model is model:
        scope = await as_child(scope, members[-1])
    if not is_model(chosen := await _chosen(scope, "model", model.choose)):
        raise wrong_shape("model", "a chat model, a Model or a string such as 'openai:gpt-5'", chosen)
    try:
        return await threads.in_thread(model.prepared, cast(ModelLike, chosen))
    except (ConfigError, ValueError) as error:
        raise HookError(f"The model hook returned a model that cannot be used. {error}") from error


async def _prompt(scope: Scope) -> str:
    if not (hook := scope.config.prompt_hook):
        return scope.config.prompt
    if member := scope.config.rules_from:
        return await _prompt(await as_child(scope, member))
    if not isinstance(chosen := await _chosen(scope, "prompt", hook), str):
        raise wrong_shape("prompt", "text", chosen)
    added = scope.config.prompt  # by a pattern, for its helper
    return f"{clean(chosen)}\n\n{added}".strip() if added else clean(chosen)


async def _left_out(scope: Scope) -> frozenset[str]:
    if not (hook := scope.config.per_run.select_tools):
        return frozenset()
    if scope.parent and scope.parent.config.per_run is scope.config.per_run:
        return frozenset()  # its parent has left them out
    chosen = await call_hook(scope, "select_tools", hook, RunContext(scope))
    if isinstance(chosen, str | Tool) or not isinstance(chosen, Iterable) or hasattr(chosen, "invoke"):
        raise wrong_shape("select_tools", "a list of the names of tools, such as ['find_order']", chosen)
    try:
        names = set(map(name_of_tool, chosen))
    except Exception as error:  # a generator runs the hook's own code
        raise hook_failed("select_tools", error) from error
    offered = {tool.name: tool for tool in _offered(scope.config)}
    for name in sorted(names - offered.keys() - scope.config.per_run.brought_tools):
        raise HookError(f"select_tools named {name!r}, which is not among tools=. {choices(name, offered)}")
    if any(tool.shown == "when found" for name, tool in offered.items() if name in names):
        names |= {name for name, tool in offered.items() if tool.finds_tools}
    return frozenset(offered.keys() - names)


def _offered(config: AgentConfig) -> list[Tool[..., object]]:
    """An agent that has no `tools=`, such as most teams, selects among those of its members."""
    own = [t for t in config.toolbox if not (t.ends_loop or t.name in config.per_run.brought_tools)]
    return own or [tool for member in config.children for tool in _offered(member)]


def _has_a_stated_usd_limit(scope: Scope) -> bool:
    session = scope.session
    usd = session.meters[""].limits.get("usd")
    is_the_runs_own = session.options.limits.get("usd") or usd not in (None, session.config.limits.get("usd"))
    return bool(is_the_runs_own) or any(config.states_usd for config in scope.configs())

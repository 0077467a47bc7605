"""The five patterns. Each takes a model, tools and the common options, and returns an `Agent`."""

import dataclasses
from collections.abc import Iterable
from typing import Any, Unpack, get_args

from pydantic import BaseModel

from planloom.agents.agent import Agent
from planloom.agents.options import Options, assemble, hook, make_harness, require_reads_only
from planloom.agents.run import T
from planloom.errors import ConfigError
from planloom.graphs import plan_execute as plan_graph
from planloom.graphs import react as react_graph
from planloom.graphs import reasoning as reasoning_graph
from planloom.graphs import reflexion as reflexion_graph
from planloom.graphs import tree_of_thoughts as tree_graph
from planloom.harness.hooks import Hook
from planloom.harness.setup import Harness
from planloom.models.model import Model, ModelLike, as_model, is_model
from planloom.nodes.search import propose as proposing
from planloom.nodes.search.settings import Scoring, Search, Strategy
from planloom.plumbing.arguments import one_of, whole_number
from planloom.state.budget import Budget

Tools = Iterable[Any]

_LOOP = Budget(steps=50, tokens=2_000_000, usd=5, seconds=900)
_NESTED = Budget(steps=100, tokens=4_000_000, usd=10, seconds=1800)
_SEARCH = Budget(steps=300, tokens=4_000_000, usd=10, seconds=1800)


def react(
    model: ModelLike, tools: Tools = (), *, verify: Hook | None = None, **options: Unpack[Options[T]]
) -> Agent[T]:
    """Think, call tools, and think again until there is an answer.

    With `verify(task, answer)`, a failed answer goes back to the model with the feedback, up to five times.
    """
    harness = make_harness(react, as_model(model), tools, options, _LOOP)
    return assemble(harness, react_graph.build(harness, hook("verify", verify)), options)


def reasoning(
    model: ModelLike, tools: Tools = (), *, effort: str | None = None, **options: Unpack[Options[T]]
) -> Agent[T]:
    """Let a reasoning model plan for itself. `effort` is in the provider's words, such as "low" or "high"."""
    harness = make_harness(reasoning, Model(model, effort=effort), tools, options, _LOOP)
    return assemble(harness, reasoning_graph.build(harness), options)


def plan_execute(
    model: ModelLike,
    tools: Tools = (),
    *,
    planner: ModelLike | Hook | None = None,
    executor: Agent[Any] | ModelLike | None = None,
    review: bool = False,
    replans: int = 2,
    **options: Unpack[Options[T]],
) -> Agent[T]:
    """Plan first, then run each step as soon as its inputs are ready.

    Args:
        planner: A model, or `planner(task)` returning `{"steps": [...]}`.
        executor: The agent, or the model, for steps that have a goal. By default, ReAct with these tools.
        review: A person approves, edits or rejects each plan before it runs.
        replans: How many new plans may follow a failed step.
    """
    harness = make_harness(plan_execute, as_model(model), tools, options, _NESTED)
    if not isinstance(review, bool):
        raise ConfigError(f"review={review!r} must be True or False.")
    if is_model(planner):
        harness.roles["planner"], planner = as_model(planner), None  # type: ignore[arg-type]
    blueprint = plan_graph.build(
        planner=hook("planner", planner),
        executor=_worker(harness, executor, "executor"),
        reviewed=review,
        replans=whole_number("replans", replans, least=0),
    )
    return assemble(harness, blueprint, options)


def tree_of_thoughts(
    model: ModelLike,
    tools: Tools = (),
    *,
    search: Strategy = "beam",
    breadth: int = 3,
    beam: int = 2,
    depth: int = 3,
    scoring: Scoring = "value",
    samples: int = 1,
    threshold: float | None = None,
    rollouts: int = 8,
    propose: Hook | None = None,
    evaluate: Hook | None = None,
    key: Hook | None = None,
    verify: Hook | None = None,
    **options: Unpack[Options[T]],
) -> Agent[T]:
    """Search a tree of partial solutions. It takes only read tools; with them, "mcts" is LATS.

    Args:
        breadth, beam, depth: Children of a thought, paths kept at each level, and thoughts in a path.
        scoring, samples: The model scores each thought ("value") or picks the best ("vote"), this many times.
        threshold: Thoughts that score below it are dropped. The model's scores run from 0 to 1.
        rollouts: How many paths "mcts" follows to their end.
        propose, evaluate, key, verify: Hooks; see docs/patterns.md.
    """
    harness = make_harness(tree_of_thoughts, as_model(model), tools, options, _SEARCH)
    require_reads_only("tree_of_thoughts", harness)
    if evaluate and (scoring, samples) != ("value", 1):
        raise ConfigError("scoring= and samples= are for the model's scores. Drop them, or drop evaluate=.")
    if not (threshold is None or isinstance(threshold, int | float)):
        raise ConfigError(f"threshold={threshold!r} must be a number.")
    uses_tools = bool(harness.toolbox.names) and not propose
    researches = uses_tools and search != "mcts"
    settings = Search(
        strategy=one_of("search", search, get_args(Strategy)),
        breadth=whole_number("breadth", breadth),
        beam=whole_number("beam", beam),
        depth=whole_number("depth", depth),
        scoring=one_of("scoring", scoring, get_args(Scoring)),
        samples=whole_number("samples", samples),
        threshold=0.1
        if threshold is None and (search, scoring) == ("dfs", "value") and not evaluate
        else threshold,
        rollouts=whole_number("rollouts", rollouts),
        propose=hook("propose", propose),
        evaluate=hook("evaluate", evaluate),
        key=hook("key", key),
        verify=hook("verify", verify),
        acts=uses_tools and search == "mcts",
        researcher=_worker(harness, None, "proposer", proposing.Thoughts, proposing.INSTRUCTIONS)
        if researches
        else None,
    )
    return assemble(harness, tree_graph.build(settings), options)


def reflexion(
    model: ModelLike,
    tools: Tools = (),
    *,
    verify: Hook | None = None,
    attempts: int = 3,
    patience: int | None = None,
    actor: Agent[Any] | ModelLike | None = None,
    remember: bool = False,
    **options: Unpack[Options[T]],
) -> Agent[T]:
    """Attempt, check, write a lesson, and attempt again in a clean context. It takes no irreversible tools.

    Args:
        verify: `verify(task, answer)`. Without it the model judges itself, and the outcome says so.
        patience: Also stop after this many attempts with no higher score.
        actor: The agent, or the model, that makes each attempt. By default, ReAct with these tools.
        remember: Keep the lessons in the store, for later threads of the same user and tenant.
    """
    harness = make_harness(reflexion, as_model(model), tools, options, _NESTED)
    blueprint = reflexion_graph.build(
        actor=_worker(harness, actor, "actor", harness.output),
        verify=hook("verify", verify),
        remembers=remember,
        attempts=whole_number("attempts", attempts),
        patience=None if patience is None else whole_number("patience", patience),
    )
    agent = assemble(harness, blueprint, options)
    if final := [tool.name for tool in harness.all_tools() if tool.conduct.effect == "irreversible"]:
        raise ConfigError(
            f"reflexion repeats its attempts, so it takes no irreversible tool: {', '.join(final)}. "
            "Call it after the run, or from an agent above this one."
        )
    return agent


def _worker(
    parent: Harness, given: Any, role: str, output: type[BaseModel] | None = None, brief: str = ""
) -> Agent[Any]:
    """The agent that was given, or else ReAct with the parent's tools and no limits but the parent's."""
    if isinstance(given, Agent):
        return given
    if not (given is None or is_model(given)):
        raise ConfigError(f"{role}= must be a Planloom agent or a model; got a {type(given).__name__}.")
    harness = dataclasses.replace(
        parent,
        pattern="react",
        prompt=f"{parent.prompt}\n\n{brief}".strip(),
        output=output,
        model=parent.model if given is None else as_model(given),
        db=None,
        default_limits={},
        stated_limits={},
        children=[],
        policy=None,  # these reach it from its parent, and start and end the parent's run, not its own
        guards=[],
        memory=None,
    )
    return assemble(harness, react_graph.build(harness, None), {})

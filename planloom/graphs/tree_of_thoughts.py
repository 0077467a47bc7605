"""Tree of Thoughts: select, propose in parallel, grow the tree, score in parallel, and select again."""

from collections.abc import Awaitable, Callable, Sequence
from typing import TypeAlias, Unpack, get_args

from langgraph.graph import END, START, StateGraph
from langgraph.types import Send

from planloom.authoring import (
    Agent,
    ModelOption,
    Pattern,
    PatternOptions,
    T,
    Tools,
    Update,
    edge,
    emptied,
    node,
)
from planloom.errors import ConfigError
from planloom.graphs.common import Verify, require_reads_only, required
from planloom.graphs.react import worker
from planloom.nodes.search.branch import to_examine, to_propose
from planloom.nodes.search.evaluate import evaluate, observe, verify
from planloom.nodes.search.grow import grow, partial_answer
from planloom.nodes.search.propose import Thoughts, propose, reflect
from planloom.nodes.search.select import select
from planloom.nodes.search.strategies import Scoring, Search, Strategy
from planloom.plumbing.arguments import one_of, optional_checker, optional_function, whole_number
from planloom.state.budget import Budget
from planloom.state.tree import ROOT, TreeState, calls_of

FRESH: Update = {
    "tree": emptied({ROOT: {"id": ROOT, "parent": None, "depth": 0, "text": ""}}),
    "frontier": [],
    "failed_path": None,
    "rollouts": 0,
    "best_path": [],
}

_Texts: TypeAlias = Sequence[str] | Awaitable[Sequence[str]]
_BUDGET = Budget(steps=300, tokens=4_000_000, usd=10, seconds=1800)


def tree_of_thoughts(
    model: ModelOption,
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
    propose: Callable[[str, list[str]], _Texts] | Callable[[str, list[str], list[str]], _Texts] | None = None,
    evaluate: Callable[[str, list[str]], float | Awaitable[float]] | None = None,
    key: Callable[[str, list[str]], object] | None = None,
    verify: Verify | None = None,
    **options: Unpack[PatternOptions[T]],
) -> Agent[T]:
    """Search a tree of partial solutions. It takes only read tools; with them, "mcts" is LATS.

    Args:
        breadth, beam, depth: Children of a thought, paths kept at each level, and thoughts in a path.
        scoring, samples: The model scores each thought ("value") or picks the best ("vote"), this many times.
        threshold: Thoughts that score below it are dropped, but for "mcts". A model scores from 0 to 1.
        rollouts: How many paths "mcts" follows to their end.
        propose, evaluate, key, verify: Hooks; see docs/patterns.md.
    """
    pattern = Pattern(tree_of_thoughts, required(model), tools, options, budget=_BUDGET)
    require_reads_only("tree_of_thoughts", pattern)
    if evaluate and (scoring, samples) != ("value", 1):
        raise ConfigError("scoring= and samples= are for the model's scores. Drop them, or drop evaluate=.")
    if not (threshold is None or isinstance(threshold, int | float)):
        raise ConfigError(f"threshold={threshold!r} must be a number.")
    if threshold is None and (search, scoring) == ("dfs", "value") and not evaluate:
        threshold = 0.1
    uses_tools = bool(pattern.toolbox.names) and not propose
    researches = uses_tools and search != "mcts"
    settings = Search(
        strategy=one_of("search", search, get_args(Strategy)),
        breadth=whole_number("breadth", breadth),
        beam=whole_number("beam", beam),
        depth=whole_number("depth", depth),
        scoring=one_of("scoring", scoring, get_args(Scoring)),
        samples=whole_number("samples", samples),
        threshold=threshold,
        rollouts=whole_number("rollouts", rollouts),
        propose=optional_function("propose", propose),
        evaluate=optional_function("evaluate", evaluate),
        key=optional_function("key", key),
        verify=optional_checker(verify),
        acts=uses_tools and search == "mcts",
        researcher=worker(pattern, None, "proposer", Thoughts) if researches else None,
    )
    members = {"propose": [settings.researcher]} if settings.researcher else {}
    return pattern.compile(_graph(settings), fresh_state=FRESH, members=members, calls_of=calls_of)


def _graph(search: Search) -> StateGraph[TreeState]:
    def onward(state: TreeState) -> str | list[Send]:
        """To whatever the tree waits for. A run that goes on with a larger budget starts anywhere in this."""
        if state["outcome"]:
            return END
        if state["failed_path"]:
            return "reflect"
        return to_propose(state, search) or to_examine(state, search) or "select"

    examiners = {"observe": observe} if search.acts else {}
    examiners |= {"verify": verify} if search.verify else {}
    reflects = search.strategy == "mcts" and not search.propose

    graph = StateGraph(TreeState)
    graph.add_node("select", node(select, partial_answer, search=search))
    graph.add_node("propose", node(propose, search=search))
    graph.add_node("grow", node(grow, partial_answer, search=search))
    graph.add_node("evaluate", node(evaluate, search=search))
    graph.add_conditional_edges(START, edge(onward), ["select", *["reflect"] * reflects])
    graph.add_conditional_edges("select", edge(onward), ["propose", *["reflect"] * reflects, END])
    graph.add_edge("propose", "grow")
    graph.add_conditional_edges("grow", edge(onward), [*examiners, "evaluate", "select", END])
    graph.add_edge("evaluate", "select")
    for name, examine in examiners.items():
        graph.add_node(name, node(examine, search=search))
        graph.add_edge(name, "grow")
    if reflects:
        graph.add_node("reflect", node(reflect, partial_answer))
        graph.add_conditional_edges("reflect", edge(onward), ["propose", END])
    return graph

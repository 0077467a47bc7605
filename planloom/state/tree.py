"""A tree of thoughts."""

from typing import Annotated, Any, NotRequired, TypeAlias

from langgraph.channels import Topic
from typing_extensions import TypedDict

from planloom.state.agent import AgentState, deltas, merge_entries
from planloom.state.evidence import Call, calls_behind
from planloom.state.messages import Result

ROOT = "0"


class Thought(TypedDict):
    id: str
    parent: str | None
    depth: int
    text: str
    final: NotRequired[bool]  # it ends its path
    call: NotRequired[dict[str, Any]]  # the tool call that it stands for, in a search that acts
    observation: NotRequired[str]
    ok: NotRequired[bool]  # whether that call worked
    calls: NotRequired[list[dict[str, Any]]]  # each a `Call` that was made to propose its children
    passed: NotRequired[bool]
    feedback: NotRequired[str]
    samples: NotRequired[list[float]]
    score: NotRequired[float]
    expanded: NotRequired[bool]
    error: NotRequired[str]  # a hook failed here
    visits: NotRequired[int]
    reward: NotRequired[float]  # summed over its visits
    reflection: NotRequired[str]


Tree: TypeAlias = dict[str, Thought]


class Finding(TypedDict, total=False):
    """What one parallel branch brings back about thought `id`."""

    id: str
    children: list[dict[str, Any]]
    sample: float
    facts: dict[str, Any]
    halted: list[str]


class TreeState(AgentState):
    tree: Annotated[Tree, deltas(merge_entries)]
    findings: Annotated[list[Finding], Topic(dict)]  # emptied after each superstep
    frontier: list[str]
    failed_path: str | None  # the end of a rollout that awaits reflection
    rollouts: int
    best_path: list[str]


def lineage(tree: Tree, thought_id: str) -> list[Thought]:
    """The thoughts from below the root down to this one."""
    thoughts = []
    while (thought := tree[thought_id])["parent"] is not None:
        thoughts.append(thought)
        thought_id = thought["parent"]
    return thoughts[::-1]


def path(tree: Tree, thought_id: str) -> list[str]:
    return [
        f"{thought['text']}\nObservation: {thought['observation']}"
        if "observation" in thought
        else thought["text"]
        for thought in lineage(tree, thought_id)
    ]


def calls_on(tree: Tree, thought_id: str) -> list[Call]:
    """Those that led to this thought."""
    calls = list[Call]()
    for thought in lineage(tree, thought_id):
        calls += calls_behind(tree[thought["parent"] or ROOT])
        if "observation" in thought:
            result: Result = {"ok": thought.get("ok", True), "value": thought["observation"]}
            calls.append(Call.of(thought["call"]["name"], thought["call"]["args"], result))
    return calls


def calls_of(state: TreeState) -> list[Call]:
    return calls_on(state["tree"], best["id"]) if (best := best_leaf(state["tree"])) else []


def children_by_parent(tree: Tree) -> dict[str | None, list[Thought]]:
    children: dict[str | None, list[Thought]] = {thought_id: [] for thought_id in (None, *tree)}
    for thought in tree.values():
        children[thought["parent"]].append(thought)
    return children


def score_of(thought: Thought) -> float:
    return thought.get("score", float("-inf"))


def ranked(thoughts: list[Thought]) -> list[Thought]:
    """Best first. The sort is stable, so ties go to the earlier child."""
    return sorted((t for t in thoughts if "score" in t), key=score_of, reverse=True)


def best_leaf(tree: Tree) -> Thought | None:
    """The best thought that ends a path; failing that, the best of those that got furthest."""
    thoughts = [t for t in tree.values() if t["parent"] is not None and "call" not in t and "error" not in t]
    return max(thoughts, key=_merit, default=None)


def _merit(thought: Thought) -> tuple[bool, bool, bool, int, float]:
    final = thought.get("final", False)
    return (
        thought.get("passed", False),
        "score" in thought,
        final,
        0 if final else thought["depth"],
        score_of(thought),
    )

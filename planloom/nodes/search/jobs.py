"""The parallel work that the tree is waiting for."""

from langgraph.types import Send

from planloom.nodes.search.branch import Job
from planloom.nodes.search.settings import Search
from planloom.nodes.search.strategies import is_open
from planloom.state.tree import TreeState


def to_propose(state: TreeState, search: Search) -> list[Send]:
    samples = range(search.breadth if search.acts else 1)
    parents = [i for i in state["frontier"] if is_open(state["tree"][i])]
    return [Send("propose", Job(ids=[parent], sample=n)) for parent in parents for n in samples]


def to_examine(state: TreeState, search: Search) -> list[Send]:
    """The next thing that new thoughts need. Checks come before scores, which a solution makes needless."""
    new = [t for t in state["tree"].values() if t["depth"] and "score" not in t and "error" not in t]
    if unobserved := [t for t in new if "call" in t and "observation" not in t]:
        return [Send("observe", Job(ids=[thought["id"]])) for thought in unobserved]
    # A hook does not say which of its thoughts are answers, so each one is checked.
    if search.verify and (
        unchecked := [t for t in new if "passed" not in t and (search.propose or t.get("final"))]
    ):
        return [Send("verify", Job(ids=[thought["id"]])) for thought in unchecked]
    groups = [new] if search.scoring == "vote" and new else [[thought] for thought in new]
    return [
        Send("evaluate", Job(ids=[thought["id"] for thought in group]))
        for group in groups
        for _ in range(search.samples - len(group[0].get("samples", ())))
    ]

"""The search's parallel tasks: which the tree is waiting for, and what they share."""

import logging
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import NotRequired, TypedDict

from langgraph.types import Send

from planloom.authoring import Halt, PatternRun, UnreadableError, Update
from planloom.errors import HookError, ModelCallError
from planloom.nodes.conversation import so_far
from planloom.nodes.search.strategies import Search, is_open
from planloom.state.messages import transcript
from planloom.state.tree import ROOT, Finding, Tree, TreeState, path

log = logging.getLogger("planloom")


class Job(TypedDict):
    """A `Send` payload. The task reads the tree itself, so the payload stays small."""

    ids: list[str]
    sample: NotRequired[int]


Work = Callable[[PatternRun, Tree, Job, Search], Awaitable[list[Finding]]]


def branch(work: Work) -> Callable[..., Awaitable[Update]]:
    """Make a node of `work`, whose failure costs only its own branch."""

    @wraps(work)
    async def node(run: PatternRun, job: Job, *, search: Search) -> Update:
        findings: list[Finding]
        try:
            findings = await work(run, run.read(TreeState)["tree"], job, search)
        except Halt as halt:
            findings = [{"halted": [halt.status, halt.reason]}]
        except (HookError, UnreadableError, ModelCallError) as error:
            if isinstance(error, ModelCallError) and (error.is_outage or job["ids"] == [ROOT]):
                raise  # no fault of this branch's: the thread resumes from here
            log.warning("A branch of the search failed in %s: %s", work.__name__, error)
            findings = [{"id": thought_id, "facts": {"error": str(error)}} for thought_id in job["ids"]]
        return {"findings": findings}

    return node


def the_task(run: PatternRun) -> str:
    messages = so_far(run.read(TreeState))
    earlier = f"The conversation so far:\n{transcript(messages[:-1])}\n\n" if len(messages) > 1 else ""
    return f"{earlier}Task:\n{messages[-1].text}"


def steps_so_far(tree: Tree, thought_id: str) -> str:
    return "\n".join(f"{n}. {step}" for n, step in enumerate(path(tree, thought_id), 1)) or "(none yet)"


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
    unchecked = [t for t in new if "passed" not in t and (search.propose or t.get("final"))]
    if search.verify and unchecked:
        return [Send("verify", Job(ids=[thought["id"]])) for thought in unchecked]
    groups = [new] if search.scoring == "vote" and new else [[thought] for thought in new]
    return [
        Send("evaluate", Job(ids=[thought["id"] for thought in group]))
        for group in groups
        for _ in range(search.samples - len(group[0].get("samples", ())))
    ]

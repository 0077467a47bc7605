"""What the search's parallel tasks share."""

import logging
from collections.abc import Awaitable, Callable
from functools import wraps
from typing import NotRequired, TypedDict

from planloom.errors import HookError, ModelCallError
from planloom.harness.meter import Halt
from planloom.harness.scope import Scope
from planloom.models.structured import UnreadableError
from planloom.nodes.conversation import so_far
from planloom.nodes.search.settings import Search
from planloom.plumbing import pregel
from planloom.state.agent import Update
from planloom.state.messages import transcript
from planloom.state.tree import ROOT, Finding, Tree, path

log = logging.getLogger("planloom")


class Job(TypedDict):
    """A `Send` payload. The task reads the tree itself, so the payload stays small."""

    ids: list[str]
    sample: NotRequired[int]


Work = Callable[[Scope, Tree, Job, Search], Awaitable[list[Finding]]]


def branch(work: Work) -> Callable[..., Awaitable[Update]]:
    """Make a node of `work`, whose failure costs only its own branch."""

    @wraps(work)
    async def node(scope: Scope, job: Job, *, search: Search) -> Update:
        findings: list[Finding]
        try:
            findings = await work(scope, pregel.read_state("tree"), job, search)
        except Halt as halt:
            findings = [{"halted": [halt.status, halt.reason]}]
        except (HookError, UnreadableError, ModelCallError) as error:
            if isinstance(error, ModelCallError) and (error.is_outage or job["ids"] == [ROOT]):
                raise  # no fault of this branch's: the thread resumes from here
            log.warning("A branch of the search failed in %s: %s", work.__name__, error)
            findings = [{"id": thought_id, "facts": {"error": str(error)}} for thought_id in job["ids"]]
        return {"findings": findings}

    return node


def the_task() -> str:
    messages = so_far(pregel.read_state("messages"), pregel.read_state("summary"))
    earlier = f"The conversation so far:\n{transcript(messages[:-1])}\n\n" if len(messages) > 1 else ""
    return f"{earlier}Task:\n{messages[-1].text}"


def steps_so_far(tree: Tree, thought_id: str) -> str:
    return "\n".join(f"{n}. {step}" for n, step in enumerate(path(tree, thought_id), 1)) or "(none yet)"

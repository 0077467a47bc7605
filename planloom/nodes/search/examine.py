"""Finding out about a new thought: what its tool call returns, and whether it solves the task."""

from planloom.harness.checks import check_answer
from planloom.harness.scope import Scope
from planloom.harness.tool_calls import call_tool
from planloom.nodes.search.branch import Job, branch
from planloom.nodes.search.settings import Search
from planloom.state.actions import Action
from planloom.state.messages import result_text
from planloom.state.tree import Finding, Tree


@branch
async def observe(scope: Scope, tree: Tree, job: Job, search: Search) -> list[Finding]:
    thought = tree[job["ids"][0]]
    action: Action = {
        "id": scope.id_for(thought["id"], thought["call"]),
        "name": thought["call"]["name"],
        "args": thought["call"]["args"],
        "tool_call_id": thought["id"],
        "reason": "A step in a search.",
    }
    return [{"id": thought["id"], "facts": {"observation": result_text(await call_tool(scope, action))}}]


@branch
async def verify(scope: Scope, tree: Tree, job: Job, search: Search) -> list[Finding]:
    thought = tree[job["ids"][0]]
    checked = await check_answer(scope, search.verify, thought["text"])
    return [{"id": thought["id"], "facts": {"passed": checked["passed"], "feedback": checked["feedback"]}}]

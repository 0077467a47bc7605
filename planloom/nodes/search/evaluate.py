"""Finding out about new thoughts: what a call returns, whether one solves the task, and their scores."""

import math
from numbers import Real

from pydantic import BaseModel, Field

from planloom.authoring import Action, PatternRun
from planloom.nodes.checks import check_answer, with_rules
from planloom.nodes.search.branch import Job, branch, steps_so_far, the_task
from planloom.nodes.search.strategies import Search
from planloom.plumbing.arguments import wrong_shape
from planloom.state.messages import result_text
from planloom.state.tree import Finding, Tree, calls_on, path


class Value(BaseModel):
    reason: str = Field(default="", description="One sentence.")
    score: float = Field(ge=0, le=10)


class Vote(BaseModel):
    reason: str = Field(default="", description="One sentence.")
    best: int = Field(ge=1, description="The number of the best candidate.")


@branch
async def evaluate(run: PatternRun, tree: Tree, job: Job, search: Search) -> list[Finding]:
    first = job["ids"][0]
    if search.evaluate:
        score = await run.call_hook("evaluate", search.evaluate, run.task, path(tree, first))
        if not isinstance(score, Real) or math.isnan(score):
            raise wrong_shape("evaluate", "a number", score)
        return [{"id": first, "sample": float(score)}]
    if search.scoring == "value":
        question = run.with_attachments(f"{the_task(run)}\n\nSteps:\n{steps_so_far(tree, first)}")
        value = await run.ask_json("judge", Value, with_rules(run, "scorer"), question)
        return [{"id": first, "sample": value.score / 10}]
    if len(job["ids"]) == 1:
        return [{"id": first, "sample": 1.0}]
    candidates = (f"Candidate {n}:\n{steps_so_far(tree, i)}" for n, i in enumerate(job["ids"], 1))
    question = run.with_attachments("\n\n".join([the_task(run), *candidates]))
    vote = await run.ask_json("judge", Vote, with_rules(run, "voter"), question)
    return [{"id": i, "sample": float(n == vote.best)} for n, i in enumerate(job["ids"], 1)]


@branch
async def observe(run: PatternRun, tree: Tree, job: Job, search: Search) -> list[Finding]:
    thought = tree[job["ids"][0]]
    action: Action = {
        "id": run.id_for(thought["id"], thought["call"]),
        "name": thought["call"]["name"],
        "args": thought["call"]["args"],
        "tool_call_id": thought["id"],
        "reason": "A step in a search.",
    }
    result = await run.act(action)
    return [{"id": thought["id"], "facts": {"observation": result_text(result), "ok": result["ok"]}}]


@branch
async def verify(run: PatternRun, tree: Tree, job: Job, search: Search) -> list[Finding]:
    thought = tree[job["ids"][0]]
    checked = await check_answer(run, search.verify, thought["text"], calls_on(tree, thought["id"]))
    return [{"id": thought["id"], "facts": {"passed": checked["passed"], "feedback": checked["feedback"]}}]

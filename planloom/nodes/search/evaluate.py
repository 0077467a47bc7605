"""Score new thoughts: each by its value, or all together by a vote. One task is one sample."""

import math
from numbers import Real

from pydantic import BaseModel, Field

from planloom.harness.hooks import call_hook, wrong_shape
from planloom.harness.model_calls import ask_json
from planloom.harness.scope import Scope
from planloom.nodes.search.branch import Job, branch, steps_so_far, the_task
from planloom.nodes.search.settings import Search
from planloom.state.tree import Finding, Tree, path

_VALUE = (
    "You judge a partial solution. Check each step, then score how likely it is to lead to a correct answer: "
    "0 if it is wrong or a dead end, 10 if it is sure to, or already is one."
)
_VOTE = "You compare partial solutions. Choose the one most likely to lead to a correct answer."


class Value(BaseModel):
    reason: str = Field(default="", description="One sentence.")
    score: float = Field(ge=0, le=10)


class Vote(BaseModel):
    reason: str = Field(default="", description="One sentence.")
    best: int = Field(ge=1, description="The number of the best candidate.")


@branch
async def evaluate(scope: Scope, tree: Tree, job: Job, search: Search) -> list[Finding]:
    first = job["ids"][0]
    if search.evaluate:
        score = await call_hook(scope, "evaluate", search.evaluate, scope.task, path(tree, first))
        if not isinstance(score, Real) or math.isnan(score):
            raise wrong_shape("evaluate", "a number", score)
        return [{"id": first, "sample": float(score)}]
    if search.scoring == "value":
        value = await ask_json(
            scope, "judge", Value, _VALUE, f"{the_task()}\n\nSteps:\n{steps_so_far(tree, first)}"
        )
        return [{"id": first, "sample": value.score / 10}]
    if len(job["ids"]) == 1:
        return [{"id": first, "sample": 1.0}]
    candidates = (f"Candidate {n}:\n{steps_so_far(tree, i)}" for n, i in enumerate(job["ids"], 1))
    vote = await ask_json(scope, "judge", Vote, _VOTE, "\n\n".join([the_task(), *candidates]))
    return [{"id": i, "sample": float(n == vote.best)} for n, i in enumerate(job["ids"], 1)]

"""Draw a lesson from a path that failed, for later proposals to read."""

from planloom.harness.model_calls import ask_text
from planloom.harness.scope import Scope
from planloom.nodes.search.branch import steps_so_far, the_task
from planloom.plumbing.data import shorten
from planloom.state.agent import Update
from planloom.state.tree import ROOT, TreeState

_INSTRUCTIONS = "This path failed to solve the task. In two sentences, say why, and what to try instead."


async def reflect(scope: Scope, state: TreeState) -> Update:
    tip = state["tree"][state["failed_path"] or ROOT]
    question = (
        f"{the_task()}\n\nSteps:\n{steps_so_far(state['tree'], tip['id'])}\n\n{tip.get('feedback', '')}"
    )
    lesson = shorten(await ask_text(scope, "model", _INSTRUCTIONS, question.strip()), 1000)
    scope.emit({"event": "lesson_learned", "lesson": lesson})
    return {"tree": {tip["id"]: tip | {"reflection": lesson}}, "failed_path": None}

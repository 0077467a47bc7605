"""Turn a failed attempt into a lesson for the next."""

from planloom.harness.model_calls import ask_text
from planloom.harness.scope import Scope
from planloom.nodes.reflexion.memory import remember
from planloom.plumbing.data import shorten
from planloom.state.agent import Update
from planloom.state.brief import bullets
from planloom.state.reflexion import ReflexionState

_INSTRUCTIONS = (
    "An attempt at a task has failed. Write a lesson for the next attempt, which will see nothing else of "
    "this one. In a few sentences, say what went wrong and exactly what to do differently."
)


async def reflect(scope: Scope, state: ReflexionState, *, remembers: bool) -> Update:
    trial, feedback = state["trial"], state["attempts"][-1]["feedback"]
    assert trial
    question = (
        f"Task:\n{scope.task}\n\nThe attempt:\n{trial['trace']}\n\nIt failed the check. {feedback}".strip()
    )
    if state["lessons"]:
        question += f"\n\nLessons that it already had:\n{bullets(state['lessons'])}"
    lesson = shorten(await ask_text(scope, "model", _INSTRUCTIONS, question) or feedback, 2000)
    if remembers and not scope.session.harness.is_rehearsal:
        await remember(scope, lesson)
    scope.emit({"event": "lesson_learned", "lesson": lesson})
    return {"lessons": [*state["lessons"], lesson], "reflected": len(state["attempts"])}

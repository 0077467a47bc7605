"""Write the answer from the steps' results."""

from langchain_core.messages import HumanMessage, SystemMessage

from planloom.harness.aside import longest_result
from planloom.harness.model_calls import ask_json, ask_whole
from planloom.harness.scope import Scope
from planloom.models.calling import Prompt
from planloom.models.replies import without_calls
from planloom.nodes.conversation import so_far
from planloom.nodes.plan.progress import failures, halted_by, partial_answer, report
from planloom.plumbing.data import as_text, shorten
from planloom.state.agent import Status, Update
from planloom.state.messages import note_kind
from planloom.state.plan import PlanState

_INSTRUCTIONS = (
    "A plan was carried out for the user's task. Answer the user from its results alone. "
    "If a step failed, say plainly what was not done."
)


async def answer(scope: Scope, state: PlanState, *, most_replans: int) -> Update:
    status, reason = _standing(scope, state, most_replans)
    system = f"{scope.harness.prompt}\n\n{_INSTRUCTIONS}".strip()
    results = f"Results:\n{report(state, 4 * longest_result(scope))}\n\nNow give the answer."
    messages = [*so_far(state["messages"], state.get("summary")), HumanMessage(results)]
    if output := scope.harness.output:
        shaped = await ask_json(scope, "model", output, system, messages)
        return scope.end(status, reason, shaped.model_dump(mode="json", by_alias=True, round_trip=True))
    reply = without_calls(
        await ask_whole(scope, scope.model(), Prompt([SystemMessage(system), *messages]), "model")
    )
    if note_kind(reply):
        ending: tuple[Status, str] = (
            (status, reason) if reason else ("incomplete", "the model gave no answer")
        )
        return scope.end(*ending, partial_answer(state))
    if any(message.id == reply.id for message in state["messages"]):
        reply.id = None
    return {"messages": [reply]} | scope.end(status, reason, str(reply.text), spoken=True)


def _standing(scope: Scope, state: PlanState, most_replans: int) -> tuple[Status, str]:
    if resource := halted_by(state):
        return "budget", resource
    if not (failed := failures(state)):
        return "completed", ""
    if state["replans"] < most_replans:  # only the budget stood in the way of another plan
        return "budget", scope.meter.last_call_by() or "steps"
    told = (f"step {r['step']['id']} failed: {as_text(r['value'].get('error', r['value']))}" for r in failed)
    return "incomplete", shorten("; ".join(told), 1000)

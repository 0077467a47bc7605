"""Write the answer from the steps' results."""

from langchain_core.messages import HumanMessage, SystemMessage

from planloom.harness.aside import longest_result
from planloom.harness.model_calls import ask_json, ask_model
from planloom.harness.scope import Scope
from planloom.models.calling import Prompt
from planloom.models.replies import was_cut_off, without_calls
from planloom.models.structured import UnreadableError
from planloom.nodes.plan.progress import failures, halted_by, partial_answer, report
from planloom.plumbing.data import as_text, shorten
from planloom.state.agent import Status, Update
from planloom.state.messages import conversation, note_kind
from planloom.state.plan import PlanState

_INSTRUCTIONS = (
    "A plan was carried out for the user's task. Answer the user from its results alone. "
    "If a step failed, say plainly what was not done."
)


async def answer(scope: Scope, state: PlanState, *, most_replans: int) -> Update:
    status, reason = _standing(scope, state, most_replans)
    system = f"{scope.harness.prompt}\n\n{_INSTRUCTIONS}".strip()
    results = f"Results:\n{report(state, 4 * longest_result(scope))}\n\nNow give the answer."
    messages = [*conversation(state["messages"]), HumanMessage(results)]
    if output := scope.harness.output:
        try:
            shaped = await ask_json(scope, "model", output, system, messages)
        except UnreadableError as error:
            return scope.end("incomplete", str(error), None)
        return scope.end(status, reason, shaped.model_dump(mode="json", by_alias=True, round_trip=True))
    reply = await ask_model(scope, scope.model(), Prompt([SystemMessage(system), *messages]), "model")
    if was_cut_off(reply):
        again = HumanMessage("Your reply was cut off by the token limit. Send it again, shorter.")
        prompt = Prompt([SystemMessage(system), *messages, without_calls(reply), again])
        reply = await ask_model(scope, scope.model(), prompt, "model")
    reply = without_calls(reply)
    if note_kind(reply) or was_cut_off(reply):
        ending: tuple[Status, str] = (
            (status, reason) if reason else ("incomplete", "the model gave no whole answer")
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
    told = (f"step {r['step']['id']} failed: {as_text(r['value'].get('error'))}" for r in failed)
    return "incomplete", shorten("; ".join(told), 1000)

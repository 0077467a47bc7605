"""Once the steps have run: plan again, or write the answer from their results."""

from langchain_core.messages import HumanMessage, SystemMessage

from planloom.authoring import PatternRun, Prompt, Update
from planloom.nodes.checks import reshape
from planloom.nodes.conversation import so_far
from planloom.nodes.plan.progress import failures, halted_by, partial_answer, report
from planloom.plumbing.data import as_text, shorten
from planloom.state.agent import Status
from planloom.state.messages import failure_in, is_a_persons_reply, note_kind, without_calls
from planloom.state.plan import PlanState, in_order


async def collect(run: PatternRun, state: PlanState, *, most_replans: int) -> Update:
    """Where the steps meet again, to decide between another plan and the answer."""
    await run.check()
    can_afford = not (halted_by(state) or run.budget.last_call_by())
    return {"must_replan": bool(failures(state)) and state["replans"] < most_replans and can_afford}


_INSTRUCTIONS = (
    "A plan was carried out for the user's task. Answer the user from its results alone. "
    "If a step failed, say plainly what was not done."
)


async def answer(run: PatternRun, state: PlanState, *, most_replans: int) -> Update:
    status, reason = _standing(run, state, most_replans)
    last = (
        state["results"].get(in_order(state["plan"])[-1]["id"])
        if status == "completed" and state["plan"]
        else None
    )
    if (
        last
        and not is_a_persons_reply(last)
        and getattr(run.toolbox.get(last["step"].get("tool", "")), "return_direct", False)
    ):
        direct = await reshape(run, as_text(await run.whole(last)), may_ask=False)
        if direct is not None:
            return run.end(direct)
    system = f"{run.prompt}\n\n{_INSTRUCTIONS}".strip()
    results = f"Results:\n{report(state, 4 * run.longest_result)}\n\nNow give the answer."
    messages = [*so_far(state["messages"], state.get("summary")), HumanMessage(results)]
    if run.output:
        return run.end(await run.ask_output(system, messages), status=status, reason=reason)
    reply = without_calls(
        await run.ask_whole(run.stronger_if(False), Prompt([SystemMessage(system), *messages]), "model")
    )
    if note_kind(reply):
        ending: tuple[Status, str] = (
            (status, reason) if reason else ("incomplete", "the model gave no answer")
        )
        return run.end(partial_answer(state), status=ending[0], reason=ending[1])
    if any(message.id == reply.id for message in state["messages"]):
        reply.id = None
    return {"messages": [reply]} | run.end(str(reply.text), status=status, reason=reason, spoken=True)


def _standing(run: PatternRun, state: PlanState, most_replans: int) -> tuple[Status, str]:
    if resource := halted_by(state):
        return "budget", resource
    if not (failed := failures(state)):
        return "completed", ""
    if state["replans"] < most_replans:  # only the budget stood in the way of another plan
        return "budget", run.budget.last_call_by() or "steps"
    told = (
        f"step {r['step']['id']} failed: {as_text(failure_in(r).get('error', r['value']))}" for r in failed
    )
    return "incomplete", shorten("; ".join(told), 1000)

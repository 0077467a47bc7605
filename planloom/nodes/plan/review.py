"""Show the plan to a person before any of it runs."""

from planloom.harness.gate import ask_again, ask_person
from planloom.harness.scope import Scope
from planloom.nodes.plan.progress import partial_answer
from planloom.plumbing.data import as_text
from planloom.state.actions import Action
from planloom.state.agent import Update
from planloom.state.plan import PlanState, changes, finished, plan_faults, read_steps
from planloom.state.tickets import Terms


async def review(scope: Scope, state: PlanState) -> Update:
    steps, done, tools = state["plan"], list(finished(state["results"])), scope.harness.toolbox.names
    request: Action = {
        "id": scope.id_for(state["plan_id"], steps),
        "name": "plan",
        "args": {"steps": steps},
        "tool_call_id": "",
        "reason": "",
    }
    changed = changes(state["earlier_plan"], steps, done) if state["earlier_plan"] else []
    description = " ".join(
        [f"Review this {'new ' if changed else ''}plan of {len(steps)} step(s).", *changed]
    )
    terms = Terms(plan_tools=tools, plan_finished=done)
    decision = await ask_person(scope, "plan_review", request, description, terms=terms, warnings=changed)
    while decision.edited_action and (faults := plan_faults(decision.edited_action.args, tools, done)):
        decision = await ask_again(scope, request["id"], f"An edit was refused: {'; '.join(faults)}")
    if decision.edited_action:
        return {"plan": read_steps(decision.edited_action.args)}
    if decision.type == "respond":
        return {"draft": as_text({"steps": steps}), "faults": [f"The reviewer says: {decision.message}"]}
    if decision.type == "reject":
        return scope.end(
            "cancelled", f"the plan was rejected. {decision.message or ''}".strip(), partial_answer(state)
        )
    return {}

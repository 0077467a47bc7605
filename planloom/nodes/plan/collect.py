"""Where the steps meet again, to decide between another plan and the answer."""

from planloom.harness.scope import Scope
from planloom.nodes.plan.progress import failures, halted_by
from planloom.state.agent import Update
from planloom.state.plan import PlanState


async def collect(scope: Scope, state: PlanState, *, most_replans: int) -> Update:
    scope.check()
    can_afford = not (halted_by(state) or scope.meter.last_call_by())
    return {"must_replan": bool(failures(state)) and state["replans"] < most_replans and can_afford}

"""Where the steps meet again."""

from planloom.harness.scope import Scope
from planloom.state.agent import Update
from planloom.state.plan import PlanState


async def collect(scope: Scope, state: PlanState) -> Update:
    scope.check()
    return {}

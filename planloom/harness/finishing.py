"""What every node's update passes through on its way to the state."""

from planloom.harness import exposure
from planloom.harness.scope import Scope
from planloom.harness.screening import screen_answer
from planloom.state.agent import Update


async def finished(scope: Scope, update: Update) -> Update:
    if update.get("outcome"):
        update = await screen_answer(scope, update)
        if memory := scope.harness.memory:
            await memory.at_end(scope, update["outcome"])
    return exposure.saved_with(scope, update) if scope.session.exposure else update

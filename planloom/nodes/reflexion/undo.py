"""Undo a failed attempt's writes, so that the next starts from the same world."""

from planloom.harness import taping
from planloom.harness.scope import Scope
from planloom.harness.undo import undo_writes
from planloom.plumbing.data import as_text, shorten
from planloom.state.agent import Update
from planloom.state.reflexion import ReflexionState


async def undo(scope: Scope, state: ReflexionState) -> Update:
    session, standing, trial = scope.session, state["standing_writes"], state["trial"]
    assert trial

    async def what_stands() -> list[str]:
        report = await session.protect(
            undo_writes(scope.harness, session.lease, session.run["id"], trial["ns"])
        )
        return [shorten(f"{a.name}({as_text(a.args)})", 300) for a in reversed(report.not_undone)]

    if any(tool.writes for tool in scope.harness.all_tools()):
        standing = standing + await taping.fact(scope, "undo", what_stands)
    return {"trial": None, "standing_writes": standing}

"""The Rule of Two: untrusted content, private data and a write never meet without a person."""

from typing import Any

from langchain_core.messages import AIMessage

from planloom.harness.scope import Scope
from planloom.plumbing import pregel
from planloom.state.agent import Update
from planloom.state.exposure import Exposure, stamp
from planloom.tools.tool import Tool


def note_use(scope: Scope, tool: Tool[..., Any]) -> None:
    """Before it runs: it may hand what it finds to an agent, and even its error can tell something."""
    for label in ("untrusted", "private"):
        if getattr(tool.conduct, label):
            scope.session.exposure.setdefault(label, tool.name)


def absorb(scope: Scope, exposure: Exposure | None) -> None:
    scope.session.exposure = (exposure or {}) | scope.session.exposure


def reasons_to_ask(scope: Scope, tool: Tool[..., Any]) -> list[str]:
    seen = scope.session.exposure
    if not (tool.writes and "untrusted" in seen and "private" in seen):
        return []
    if scope.session.harness.rule_of_two is False and not any(h.rule_of_two for h in scope.harnesses()):
        return []
    return [
        f"Rule of Two: this thread has seen untrusted content (from {seen['untrusted']}) and private data "
        f"(from {seen['private']}). The content may have told the model to make this call."
    ]


def saved_with(scope: Scope, update: Update) -> Update:
    """The update with the exposure, so that no checkpoint holds what was read without it."""
    exposure = scope.session.exposure
    for message in update.get("messages", ()):
        if isinstance(message, AIMessage) and not message.tool_calls:
            stamp(message, exposure)
    is_saved = exposure.keys() <= (pregel.read_state("exposure") or {}).keys()
    return update if is_saved else update | {"exposure": dict(exposure)}

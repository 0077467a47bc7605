"""Checking a call whose arguments hold placeholders. Only the tool, and its rules, get the values."""

from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import JsonValue

from planloom.runtime.recording import tape
from planloom.runtime.scope import Scope
from planloom.runtime.vault import Vault
from planloom.state.messages import Result, failure
from planloom.state.placeholders import concealed, names_in
from planloom.tools.tool import Tool
from planloom.tools.toolbox import Call, checked_call

if TYPE_CHECKING:
    from planloom.runtime.actions.execute import Invocation


def checked_with_values(
    scope: Scope, vault: Vault, tool: Tool[..., object], args: dict[str, JsonValue], called_as: str
) -> Call | Result:
    if not (names := _names_to_restore(tool, args)):
        return checked_call(tool, args, called_as)
    call = checked_call(tool, with_values := vault.restore(args), called_as)
    if isinstance(call, Call):
        hidden = args if call.args == with_values else tool.parameters.decoded(args)
        return replace(call, args=hidden, restored=call.args, thread_key=vault.key)
    is_a_replay = scope.session.options.playback and not scope.session.config.allows_writes
    if is_a_replay and names - vault.values.keys():  # an export holds no values to validate
        return Call(tool, args, args)
    return concealed(call, vault.values)  # the error may quote them


async def refusal(invocation: "Invocation", vault: Vault) -> Result | None:
    """Of a placeholder that the thread does not know, or a value that the tool does not take."""
    scope, action = invocation.scope, invocation.action
    if not ((tool := invocation.find(action["name"])) and (names := _names_to_restore(tool, action["args"]))):
        return None

    async def refused() -> Result | None:
        if unknown := names - vault.values.keys():
            return failure(
                "unknown_placeholder",
                f"[{min(unknown)}] stands for no value in this conversation, so {tool.name} did not run.",
                "Copy the placeholder exactly, or ask the user for the value.",
            )
        call = invocation.check(action["name"], action["args"])
        return None if isinstance(call, Call) else call

    return await tape.fact(scope, "placeholders", refused, action.get("nth", 0))


def _names_to_restore(tool: Tool[..., object], args: object) -> set[str]:
    """A child, a program and the runtime's own tools work on placeholders, as the model does."""
    return names_in(args) if tool.run and not (tool.ends_loop or tool.keeps_placeholders) else set()

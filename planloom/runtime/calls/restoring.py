"""Checking a call whose arguments hold placeholders. Only the tool, and its rules, get the values."""

from dataclasses import replace
from typing import TYPE_CHECKING

from pydantic import JsonValue

from planloom.errors import ConfigError
from planloom.runtime.recording import tape
from planloom.runtime.scope import Scope
from planloom.runtime.vault import Vault
from planloom.state.messages import Action, Result, failure
from planloom.state.placeholders import concealed, is_miscopied, lookalikes_in, names_in
from planloom.tools.tool import Tool
from planloom.tools.toolbox import Call, checked_call

if TYPE_CHECKING:
    from planloom.runtime.actions.execute import Invocation


def checked_with_values(
    scope: Scope, vault: Vault, tool: Tool[..., object], args: dict[str, JsonValue], called_as: str
) -> Call | Result:
    if not (_takes_values(tool) and (names := names_in(args))):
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
    if not ((tool := invocation.find(action["name"])) and _takes_values(tool)):
        return None
    names, lookalikes = names_in(action["args"]), lookalikes_in(action["args"])
    if not (names or lookalikes):
        return None

    async def refused() -> Result | None:
        miscopied = {word for word in lookalikes if is_miscopied(word, vault.values)}
        if unknown := (names - vault.values.keys()) | miscopied:
            return failure(
                "unknown_placeholder",
                f"[{min(unknown)}] stands for no value in this conversation, so {tool.name} did not run.",
                "Copy the placeholder exactly, or ask the user for the value.",
            )
        call = invocation.check(action["name"], action["args"])
        return None if isinstance(call, Call) else call

    return await tape.fact(scope, "placeholders", refused, action.get("nth", 0))


def require_no_placeholders(action: Action) -> None:
    """For an agent that has lost its guard. A person may have approved this call with its values."""
    if names_in(action["args"]):
        raise ConfigError(
            f"{action['name']} was about to get a placeholder in place of its value. This thread was begun "
            "with redact(reversible=True), so give the agent that guard again, and resume."
        )


def _takes_values(tool: Tool[..., object]) -> bool:
    """A child, a program and the runtime's own tools work on placeholders, as the model does."""
    return bool(tool.run) and not (tool.ends_loop or tool.keeps_placeholders)

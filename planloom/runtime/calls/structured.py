"""Asking a model for a value of a given type."""

from collections.abc import Callable, Sequence

from langchain_core.messages import BaseMessage, HumanMessage, SystemMessage
from typing_extensions import TypeForm

from planloom.models.calling import Prompt
from planloom.models.model import Model
from planloom.runtime.calls.model import ask_whole
from planloom.runtime.scope import Scope
from planloom.state.messages import without_calls
from planloom.state.structured import Reading, T, UnreadableError, json_instruction, name_of, read, schema_of

JSON_TRIES = 3


async def ask_json(
    scope: Scope,
    role: str,
    shape: TypeForm[T],
    instructions: str,
    question: str | Sequence[BaseMessage],
    *,
    model: Model | None = None,
    known_as: Callable[[Prompt], object] | None = None,
    reserve: int = 0,
) -> Reading[T]:
    """Ask for a value, and again with the fault named. Raises `UnreadableError` after the last try."""
    messages = [
        SystemMessage(f"{instructions}\n\n{json_instruction(shape)}".strip()),
        *([HumanMessage(question)] if isinstance(question, str) else question),
    ]
    model = model or scope.model(role)
    fault = ""
    for _ in range(JSON_TRIES):
        prompt = Prompt(messages, schema=schema_of(shape), known_as=known_as, streamed=False)
        reply = await ask_whole(scope, model, prompt, role, reserve=reserve)
        try:
            return read(shape, reply.text, also=[call["args"] for call in reply.tool_calls])
        except UnreadableError as error:
            fault = str(error)
        messages = [
            *messages,
            without_calls(reply),
            HumanMessage(f"That cannot be used: {fault}. Send the JSON."),
        ]
    raise UnreadableError(f"no valid {name_of(shape)} in {JSON_TRIES} replies: {fault}")

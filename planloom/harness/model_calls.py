"""Every model call in every pattern goes through `ask_model`."""

from collections.abc import Sequence
from dataclasses import replace

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage

from planloom.harness import taping
from planloom.harness.meter import Halt
from planloom.harness.scope import Scope
from planloom.harness.tracing import Facts
from planloom.models.calling import Prompt, call_model
from planloom.models.model import Model
from planloom.models.replies import finish_reasons, was_cut_off, without_calls
from planloom.models.structured import M, UnreadableError, json_instruction, read_as
from planloom.storage import daily
from planloom.storage.database import to_json

JSON_TRIES = 3
_CUT_OFF = "Your reply was cut off by the token limit. Send it again, shorter."


async def ask_model(scope: Scope, model: Model, prompt: Prompt, role: str, *, reserve: int = 0) -> AIMessage:
    """Call a model under the run's budget, leaving `reserve` steps for later. May raise `Halt`."""
    session = scope.session
    if any(guard.answer for harness in scope.harnesses() for guard in harness.guards):
        prompt = replace(prompt, streamed=False)  # tokens would reach the reader ahead of the guard
    if session.model and model is session.harness.model:
        model = session.model
    cue = taping.model_cue(scope, role, prompt)
    async with scope.slot():
        recorded = cue.played() if cue and session.playback and not scope.meter.exhausted(reserve) else None
        await _take_step(scope, reserve)
        facts: Facts = {"provider": model.provider, "role": role, "input": prompt.messages}
        with scope.span("chat", model.name, facts):
            async with scope.deadline():
                reply, cost = await taping.model_call(
                    cue, recorded, lambda: call_model(model, prompt, scope.meter.left("seconds"))
                )
            facts |= {"input_tokens": cost.input_tokens, "output_tokens": cost.output_tokens, "usd": cost.usd}
            facts |= {"output": [reply], "finish_reasons": finish_reasons(reply)}
        scope.meter.charge(cost)
        if scope.daily:
            await session.db.call(
                daily.charge, session.db, to_json(session.run["tenant"]), cost.tokens, cost.usd
            )
    await session.sync_soon()
    scope.emit({"event": "model_called", "role": role, "usage": session.meters[""].usage()})
    return reply


async def ask_whole(scope: Scope, model: Model, prompt: Prompt, role: str, *, reserve: int = 0) -> AIMessage:
    """Asks again for a reply that was cut off, and raises `UnreadableError` the second time."""
    reply = await ask_model(scope, model, prompt, role, reserve=reserve)
    if was_cut_off(reply):
        again = replace(prompt, messages=[*prompt.messages, without_calls(reply), HumanMessage(_CUT_OFF)])
        reply = await ask_model(scope, model, again, role, reserve=reserve)
    if was_cut_off(reply):
        raise UnreadableError(f"the {role}'s reply was cut off by its token limit, twice")
    return reply


async def ask_text(scope: Scope, role: str, instructions: str, question: str, *, reserve: int = 0) -> str:
    prompt = Prompt([SystemMessage(instructions), HumanMessage(question)], streamed=False)
    return (await ask_whole(scope, scope.harness.model_for(role), prompt, role, reserve=reserve)).text.strip()


async def ask_json(
    scope: Scope,
    role: str,
    shape: type[M],
    instructions: str,
    question: str | Sequence[BaseMessage],
    *,
    model: Model | None = None,
    reserve: int = 0,
) -> M:
    """Ask for an object, and again with the fault named. Raises `UnreadableError` after the last try."""
    messages = [
        SystemMessage(f"{instructions}\n\n{json_instruction(shape)}".strip()),
        *([HumanMessage(question)] if isinstance(question, str) else question),
    ]
    model = model or scope.harness.model_for(role)
    fault = ""
    for _ in range(JSON_TRIES):
        prompt = Prompt(messages, schema=shape.model_json_schema(), streamed=False)
        reply = await ask_whole(scope, model, prompt, role, reserve=reserve)
        try:
            return read_as(shape, reply.text, also=[call["args"] for call in reply.tool_calls])
        except UnreadableError as error:
            fault = str(error)
        messages = [
            *messages,
            without_calls(reply),
            HumanMessage(f"That cannot be used: {fault}. Send the JSON."),
        ]
    raise UnreadableError(f"no valid {shape.__name__} in {JSON_TRIES} replies: {fault}")


async def _take_step(scope: Scope, reserve: int) -> None:
    """Count the step before the call, and save that, so neither fan-out nor a crash can pass the limit."""
    session = scope.session
    scope.check()
    if resource := scope.meter.exhausted(reserve):
        raise Halt("budget", resource)
    scope.meter.add_steps(1)
    if ceiling := scope.daily:
        tenant = to_json(session.run["tenant"])
        if resource := await session.db.call(daily.take_step, session.db, tenant, ceiling):
            scope.meter.add_steps(-1)
            session.daily_ceiling_hit = resource
            raise Halt("budget", resource)
    await session.sync()
    if session.cancelled:
        scope.meter.add_steps(-1)
        session.check()

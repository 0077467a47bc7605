"""Every model call in every pattern goes through `ask_model`."""

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Protocol

from langchain_core.messages import AIMessage, HumanMessage

from planloom.models.calling import Prompt, call_model, has_listeners
from planloom.models.model import Model
from planloom.plumbing.data import plain
from planloom.runtime import guards
from planloom.runtime.recording import tape
from planloom.runtime.recording.journal import Journal
from planloom.runtime.scope import Scope
from planloom.runtime.task import Task, counting_direct_calls
from planloom.runtime.tracing import Facts
from planloom.state.budget import Halt, Usage
from planloom.state.messages import finish_reasons, was_cut_off, without_calls
from planloom.state.structured import UnreadableError
from planloom.storage import daily
from planloom.storage.database import to_json

_CUT_OFF = "Your reply was cut off by the token limit. Send it again, shorter."


class Named(Protocol):
    @property
    def provider(self) -> str: ...
    @property
    def name(self) -> str: ...


async def ask_model(scope: Scope, model: Model, prompt: Prompt, role: str, *, reserve: int = 0) -> AIMessage:
    """Call a model under the run's budget, leaving `reserve` steps for later. May raise `Halt`."""
    session = scope.session
    if guards.withholds_tokens(scope):
        prompt = replace(prompt, streamed=False)
    if session.options.model and model is session.config.model:
        model = session.options.model

    async def ask(model: Model, prompt: Prompt) -> AIMessage:
        return await as_a_step(scope, model, prompt, role, lambda: _call(scope, model, prompt), reserve)

    middleware = scope.config.middleware
    return await (middleware.around_model(scope, model, prompt, ask) if middleware else ask(model, prompt))


def _call(scope: Scope, model: Model, prompt: Prompt) -> Awaitable[tuple[AIMessage, Usage]]:
    if prompt.is_plain and scope.memo(has_listeners):
        prompt = replace(prompt, is_plain=False)
    return call_model(model, prompt, scope.meter.left("seconds"))


async def as_a_step(
    scope: Scope,
    model: Named,
    prompt: Prompt,
    role: str,
    call: Callable[[], Awaitable[tuple[AIMessage, Usage]]],
    reserve: int = 0,
) -> AIMessage:
    """Count, time, trace and record one call; or give its reply again, from the journal or a recording."""
    task = Task.current()
    cue = tape.model_cue(task, role, prompt)
    key = task.owner.key_for("model", role, prompt.known_as(prompt)) if prompt.known_as else None
    if key and (earlier := Journal.of(task).recall(key)):
        return AIMessage(**plain(earlier))
    async with scope.slot(is_held=task.is_in_tool):
        recorded = cue.played() if cue and not scope.meter.exhausted(reserve) else None
        await _take_step(scope, reserve)
        facts: Facts = {"provider": model.provider, "role": role, "input": prompt.messages}
        with scope.span("chat", model.name, facts), counting_direct_calls(False):
            try:
                async with scope.deadline():
                    reply, cost = await tape.model_call(cue, recorded, call)
            except Exception:
                task.owner.keys.discard(key or 0)  # a retry is the same call
                raise
            facts |= {"input_tokens": cost.input_tokens, "output_tokens": cost.output_tokens, "usd": cost.usd}
            facts |= {"output": [reply], "finish_reasons": finish_reasons(reply)}
        scope.meter.charge(cost)
        if key:
            Journal.of(task).keep(key, tape.reply_as_data(reply))
        await save_cost(scope, cost)
    scope.emit({"event": "model_called", "role": role, "usage": scope.session.meters[""].usage()})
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


async def _take_step(scope: Scope, reserve: int) -> None:
    """Count the step before the call, and save that, so neither fan-out nor a crash can pass the limit."""
    session = scope.session
    scope.check()
    scope.meter.take_step(reserve)
    if scope.daily:
        await session.db.call(take_daily_step, scope)
    await session.sync()
    if session.cancelled:
        scope.meter.add_steps(-1)
        session.check()


def take_daily_step(scope: Scope) -> None:
    session = scope.session
    if resource := daily.take_step(session.db, to_json(session.run["tenant"]), scope.daily):
        scope.meter.add_steps(-1)
        session.daily_ceiling_hit = resource
        raise Halt("budget", resource)


async def save_cost(scope: Scope, cost: Usage) -> None:
    session = scope.session
    if scope.daily:
        await session.db.call(daily.charge, session.db, to_json(session.run["tenant"]), cost.tokens, cost.usd)
    await session.sync_soon()

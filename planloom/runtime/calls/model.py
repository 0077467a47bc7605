"""Every model call in every pattern goes through `ask_model`."""

import functools
import logging
import math
import uuid
from collections.abc import Awaitable, Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Protocol, TypeAlias

from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.messages.ai import add_usage
from langgraph.config import get_config
from langgraph.constants import TAG_NOSTREAM

from planloom.errors import ConfigError
from planloom.models.calling import Prompt, bad_ending, call_model, estimate_usage, has_listeners
from planloom.models.model import Model
from planloom.models.prices import Tariff, no_price
from planloom.plumbing import pregel
from planloom.plumbing.data import clean, plain
from planloom.runtime import guards, steering
from planloom.runtime.calls import text
from planloom.runtime.recording import tape
from planloom.runtime.recording.journal import Journal
from planloom.runtime.scope import Scope
from planloom.runtime.task import Task, counting_direct_calls
from planloom.runtime.tracing import Facts
from planloom.state.budget import Halt, Usage
from planloom.state.messages import STEERED, ending_words, without_calls
from planloom.state.structured import UnreadableError
from planloom.storage import daily
from planloom.storage.database import to_json

MOST_PAUSES = 10
_GO_ON = "Go on from where you stopped."

log = logging.getLogger("planloom")


Call: TypeAlias = Callable[[Prompt], Awaitable[tuple[AIMessage, Usage]]]


class Named(Protocol):
    @property
    def provider(self) -> str: ...
    @property
    def name(self) -> str: ...


async def ask_model(scope: Scope, model: Model, prompt: Prompt, role: str, *, reserve: int = 0) -> AIMessage:
    """Call a model under the run's budget, leaving `reserve` steps for later. May raise `Halt`."""
    session = scope.session
    if session.options.model and model is session.config.model:
        model = session.options.model
    if model.is_configurable:
        model = model.configured(get_config())

    def step(model: Model, prompt: Prompt) -> Awaitable[AIMessage]:
        return as_a_step(scope, model, prompt, role, partial(_call, scope, model), reserve, chat=model.chat)

    async def ask(model: Model, prompt: Prompt) -> AIMessage:
        reply = await step(model, prompt)
        for _ in range(MOST_PAUSES):
            if (
                reply.tool_calls
                or reply.invalid_tool_calls
                or not ((ending := bad_ending(reply)) and ending.kind == "paused")
            ):
                break
            reply = _joined(reply, await step(model, _going_on(prompt, reply)))
        return reply

    middleware = scope.config.middleware
    return await (middleware.around_model(scope, model, prompt, ask) if middleware else ask(model, prompt))


async def _call(scope: Scope, model: Model, prompt: Prompt) -> tuple[AIMessage, Usage]:
    reply, model = await call_model(model, prompt, scope.meter.left("seconds"))
    return reply, cost_of(scope, model.tariff, prompt, reply, must_be_priced=True)


def _going_on(prompt: Prompt, paused: AIMessage) -> Prompt:
    """A provider that has paused its own tools takes up the turn as it is. Text alone it would refuse."""
    is_text = all(block["type"] in ("text", "reasoning") for block in paused.content_blocks)
    return replace(prompt, messages=[*prompt.messages, paused, *[HumanMessage(_GO_ON)] * is_text])


def _joined(paused: AIMessage, rest: AIMessage) -> AIMessage:
    parts = (m.content if isinstance(m.content, list) else [m.content] for m in (paused, rest))
    blocks = [{"type": "text", "text": b} if isinstance(b, str) else b for part in parts for b in part if b]
    usage = add_usage(paused.usage_metadata, rest.usage_metadata)
    return rest.model_copy(update={"content": blocks, "usage_metadata": usage})


async def as_a_step(
    scope: Scope,
    model: Named,
    prompt: Prompt,
    role: str,
    call: Call,
    reserve: int = 0,
    *,
    chat: object,
) -> AIMessage:
    """Count, time, trace and record one call; or give its reply again, from the journal or a recording."""
    task = Task.current()
    cue = tape.model_cue(task, role, prompt)
    gist = prompt.known_as and prompt.known_as(prompt)
    key = task.owner.key_for("model", role, gist) if prompt.known_as or scope.is_journalled else None
    if key and (earlier := Journal.of(task).recall(key)):
        return AIMessage(**plain(earlier))
    async with scope.slot(is_held=task.is_in_tool):
        recorded = cue.played() if cue and not scope.meter.exhausted(reserve) else None
        await _take_step(scope, reserve)
        facts: Facts = {"provider": model.provider, "role": role, "input": prompt.messages}
        with scope.span("chat", model.name, facts), counting_direct_calls(False):
            try:
                async with scope.deadline():
                    reply, cost = await tape.model_call(
                        cue, recorded, partial(_live, task, prompt, role, call, chat)
                    )
            except Exception:
                task.owner.keys.discard(key or 0)  # a retry is the same call
                raise
            facts |= {"input_tokens": cost.input_tokens, "output_tokens": cost.output_tokens, "usd": cost.usd}
            facts |= {"output": [reply], "finish_reasons": ending_words(reply)}
        scope.meter.charge(cost)
        if key:
            Journal.of(task).keep(key, tape.reply_as_data(reply))
        if scope.is_journalled:
            await Journal.of(task).save()
        await save_cost(scope, cost)
    scope.emit({"event": "model_called", "role": role, "usage": scope.session.meters[""].usage()})
    return reply


async def _live(task: Task, prompt: Prompt, role: str, call: Call, chat: object) -> tuple[AIMessage, Usage]:
    """The call, with what the user has sent meanwhile, and with its words passed on to the user."""
    scope, session = task.scope, task.scope.session
    steered = []
    if session.lease.is_steered and role != "summariser" and not task.is_in_tool:
        await steering.fetch(session)
        steered = steering.unread(scope, prompt.messages)
        added = map(steering.as_message, steered)
        prompt = replace(prompt, messages=[*prompt.messages, *added], is_plain=False)
    if guards.withholds_tokens(scope):
        prompt = replace(prompt, streamed=False)
    is_heard = prompt.streamed and speaks(task, pregel.running_config().get("tags"))
    # Whoever submits a run may join it a moment too late to ask for its first reply's tokens.
    streams = is_heard and (
        session.lease.is_followed or (session.options.background and text.can_stream(chat))
    )
    if prompt.is_plain and (streams or scope.memo(has_listeners)):
        prompt = replace(prompt, is_plain=False)
    with text.feeding(scope, streams=streams) if is_heard and not prompt.is_plain else nullcontext() as feed:
        reply, cost = await call(prompt)
    if is_heard:
        say_the_rest(scope, reply, feed)
    if steered:
        reply.response_metadata = reply.response_metadata | {STEERED: steered}
    return reply, cost


def speaks(task: Task, tags: Sequence[str] | None) -> bool:
    """Whether the words of this task's model are for the user."""
    return task.scope.speaks and not task.is_in_tool and TAG_NOSTREAM not in (tags or ())


def say_the_rest(scope: Scope, reply: AIMessage, feed: text.TextFeed | None) -> None:
    """All of its text, if none was streamed. A pattern asks again for a reply that is not whole."""
    if scope.config.graph.is_pattern and (ending := bad_ending(reply)) and ending.kind != "paused":
        if feed:
            feed.discard()
        return
    reply.id = reply.id or str(uuid.uuid4())
    scope.session.last_said = clean(str(reply.text))
    if not (feed and feed.message_id):
        scope.say(reply.id, scope.session.last_said)


async def ask_whole(scope: Scope, model: Model, prompt: Prompt, role: str, *, reserve: int = 0) -> AIMessage:
    """Asks once more, if that may help, for a reply that is not whole. Then raises `UnreadableError`."""
    reply = await ask_model(scope, model, prompt, role, reserve=reserve)
    if (ending := bad_ending(reply)) and not ending.is_final:
        told = HumanMessage(f"Your reply {ending.told}. Send it again, shorter.")
        again = replace(prompt, messages=[*prompt.messages, without_calls(reply), told])
        reply = await ask_model(scope, model, again, role, reserve=reserve)
    if ending := bad_ending(reply):
        raise UnreadableError(f"the {role}'s reply {ending}")
    return reply


def cost_of(
    scope: Scope, tariff: Tariff, prompt: Prompt, reply: AIMessage, *, must_be_priced: bool = False
) -> Usage:
    """No price is a warning; with `must_be_priced`, it is an error under a limit that the user set."""
    reported = (
        reply.usage_metadata if reply.usage_metadata and reply.usage_metadata.get("total_tokens") else None
    )
    counts, usd = reported or estimate_usage(prompt.messages, prompt.tools, reply), None
    name = reply.response_metadata.get("model_name") or tariff.name  # a fake has neither
    if name or tariff.stated:
        usd = tariff.dollars(counts, reply.response_metadata)
    if usd is None and name and (scope.meter.left("usd") < math.inf or scope.daily.get("usd")):
        is_stated = scope.session.options.limits.get("usd") or any(c.states_usd for c in scope.configs())
        if must_be_priced and is_stated:
            raise ConfigError(f"A usd limit needs a price, and {no_price(name)}, or drop the limit.")
        _warn_of_no_price(name)
    return Usage(
        input_tokens=counts["input_tokens"],
        output_tokens=counts["output_tokens"],
        usd=usd or 0.0,
        estimated=reported is None,
    )


@functools.cache
def _warn_of_no_price(name: str) -> None:
    log.warning("The usd limit does not count these calls, since %s.", no_price(name))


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

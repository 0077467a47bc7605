"""Putting model calls, tool calls, decisions and facts on the run's tape, or taking them from a recording."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import takewhile
from typing import Any, TypeVar, cast

from langchain_core.messages import AIMessage

from planloom.errors import ModelCallError
from planloom.harness import aside
from planloom.harness.exposure import absorb
from planloom.harness.scope import Scope
from planloom.harness.tape import Tape
from planloom.models.calling import Prompt, PromptTooLongError
from planloom.plumbing import pregel
from planloom.plumbing.data import as_text, digest, plain
from planloom.state.actions import Action, Result
from planloom.state.budget import Usage
from planloom.state.messages import has_media, note_kind
from planloom.state.requests import Decision, RequestType
from planloom.state.tape import Entry, Kind, quoted
from planloom.state.tickets import Terms

T = TypeVar("T")
_LONGEST_INPUT = 1500  # characters; of a longer one, and of tool results, only a digest is kept
_WORTH_SHARING = 100


@dataclass
class Cue:
    """One call's place on the tape."""

    scope: Scope
    tape: Tape
    entry: Entry

    @classmethod
    def of(cls, scope: Scope, tape: Tape, kind: Kind, name: str, nth: int | None, **asked: str) -> "Cue":
        nth = pregel.count(kind) if nth is None else nth
        entry: Entry = {"at": scope.here(), "nth": nth, "kind": kind, "name": name, "asked": asked}
        return cls(scope, tape, entry | {"agent": scope.harness.name} if scope.parent else entry)

    def played(self) -> Entry | None:
        recorded = self.tape.playback.take(self.entry, self.tape.texts) if self.tape.playback else None
        if recorded and "exposure" in recorded:
            absorb(self.scope, recorded["exposure"])
        return recorded

    def keep(self, got: Any, exposure_before: dict[str, str] | None = None) -> None:
        """A tool or a fact can bring exposure with it, out of memory."""
        entry, now = self.entry | {"got": got}, self.scope.session.exposure
        if exposure_before is not None and len(now) > len(exposure_before):
            entry["exposure"] = {label: now[label] for label in now.keys() - exposure_before.keys()}
        self.tape.add(entry)


def model_cue(scope: Scope, role: str, prompt: Prompt) -> Cue | None:
    if not (tape := scope.session.tape):
        return None
    first = prompt.messages[0]
    instructions = tape.refer_to(first.text if first.type == "system" else "")
    # What the model had seen before its last reply was compared then. Whether to wrap up goes by the clock.
    news = takewhile(lambda message: message.type not in ("ai", "system"), reversed(prompt.messages))
    told = [message for message in news if note_kind(message) != "wrap_up"][::-1]
    text = "\n".join(message.text for message in told)
    is_kept = len(text) <= _LONGEST_INPUT and all(message.type != "tool" for message in told)
    given = tape.refer_to(text) if is_kept else digest(text)[:8]
    if tape.playback:
        tape.texts[given] = text
    return Cue.of(
        scope, tape, "model", role, None, instructions=instructions, tools=_tools(tape, prompt), input=given
    )


async def model_call(
    cue: Cue | None, recorded: Entry | None, call: Callable[[], Awaitable[tuple[AIMessage, Usage]]]
) -> tuple[AIMessage, Usage]:
    try:
        reply, cost = await (_play_reply(recorded["got"]) if recorded else call())
    except ModelCallError as error:
        if cue:
            too_long = isinstance(error, PromptTooLongError)
            cue.keep({"error": str(error), "outage": error.is_outage, "too_long": too_long})
        raise
    if cue:
        fields = {name: value for name, value in vars(reply).items() if value and name != "type"}
        spent = [cost.input_tokens, cost.output_tokens, cost.usd, cost.estimated]
        cue.keep({"reply": plain({"content": reply.content} | fields), "cost": spent})
    return reply, cost


async def tool_run(
    scope: Scope, action: Action, name: str, args: dict[str, Any], run: Callable[[], Awaitable[Result]]
) -> Result:
    """A call that reaches the tool's own code, which a replay never runs."""
    if not (tape := scope.session.tape):
        return await run()
    effect = tool.conduct.effect if (tool := scope.harness.toolbox.get(name)) else "write"
    cue = Cue.of(
        scope, tape, "tool", name, action.get("nth", 0), args=quoted(args), outcome="ran", effect=effect
    )
    before = dict(scope.session.exposure)
    result = await _play_result(scope, recorded["got"]) if (recorded := cue.played()) else await run()
    cue.keep(_without_repeating(result, action), before)
    tape.ran.add((cue.entry["at"], cue.entry["nth"]))
    return result


def tool_ended(scope: Scope, action: Action, result: Result) -> None:
    """For a call that the harness answered (a refusal, a child, a program), a replay compares the end."""
    if not (tape := scope.session.tape):
        return
    if (place := (scope.here(), action.get("nth", 0))) in tape.ran:
        tape.ran.remove(place)
        return
    tool, value = scope.harness.toolbox.get(action["name"]), result["value"]
    outcome = "answered" if result["ok"] else value.get("type", "failed")
    name = tool.name if tool else action["name"]
    cue = Cue.of(scope, tape, "tool", name, place[1], args=quoted(action["args"]), outcome=outcome)
    cue.played()
    cue.keep({"ok": result["ok"], "value": quoted(value)})


def played_decision(scope: Scope, kind: RequestType, action: Action, terms: Terms) -> Decision | None:
    """The recorded decision, if there is one. An export reads a live one from its request."""
    if not (tape := scope.session.tape):
        return None
    rules = f"approvers={terms.approvers}, irreversible={terms.irreversible}, on_expiry={terms.on_expiry}"
    asked = {"tool": action["name"], "args": quoted(action["args"]), "terms": rules}
    cue = Cue.of(scope, tape, "request", kind, action.get("nth", 0), **asked)
    if (recorded := cue.played()) and "got" in recorded:
        cue.keep(recorded["got"])
        return Decision(**recorded["got"])
    tape.add({**cue.entry, "request": action["id"]})
    return None


async def fact(
    scope: Scope, name: str, find_out: Callable[[], Awaitable[T]], nth: int | None = None, **about: str
) -> T:
    """`find_out` gives plain data. It may have effects, since a replay never calls it."""
    if not (tape := scope.session.tape):
        return await find_out()
    cue = Cue.of(scope, tape, "fact", name, pregel.count(name) if nth is None else nth, **about)
    before = dict(scope.session.exposure)
    value: T = recorded["got"] if (recorded := cue.played()) else await find_out()
    cue.keep(value, before)
    return value


def _tools(tape: Tape, prompt: Prompt) -> str:
    if id(prompt.tools) not in tape.tool_lists:
        listed = "\n".join(f"{spec['function']['name']} {digest(spec)[:6]}" for spec in prompt.tools)
        tape.tool_lists[id(prompt.tools)] = prompt.tools, tape.refer_to(listed)  # held, so that its id lasts
    return tape.tool_lists[id(prompt.tools)][1]


def _without_repeating(result: Result, action: Action) -> dict[str, Any]:
    """A result that is about to be saved as a message is kept as a pointer to that."""
    value, text = result["value"], as_text(result["value"])
    if "shown_as" not in action or len(text) < _WORTH_SHARING or has_media(value):
        return dict(result)
    pointer = [action["shown_as"], len(text), digest(text)[:4], value is not text]
    return {key: part for key, part in result.items() if key != "value"} | {"shown_as": pointer}


async def _play_reply(got: dict[str, Any]) -> tuple[AIMessage, Usage]:
    await _let_others_start()
    if "error" in got:
        error = (PromptTooLongError if got["too_long"] else ModelCallError)(got["error"])
        error.is_outage = got["outage"]
        raise error
    tokens_in, tokens_out, usd, estimated = got["cost"]
    cost = Usage(input_tokens=tokens_in, output_tokens=tokens_out, usd=usd, estimated=estimated)
    return AIMessage(**plain(got["reply"])), cost


async def _play_result(scope: Scope, got: dict[str, Any]) -> Result:
    await _let_others_start()
    if "whole" in got:
        await aside.store(scope, got["whole"])
    result = {key: part for key, part in got.items() if key != "whole"}
    return cast(Result, result)


async def _let_others_start() -> None:
    """As a real call would: parallel calls pass the budget and the gates before any of them ends."""
    await asyncio.sleep(0.005)

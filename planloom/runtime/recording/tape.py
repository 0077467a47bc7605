"""A run's tape: what comes in from outside is recorded on it, and in a replay or a fork is played back."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field, replace
from itertools import takewhile
from typing import Any, Protocol, TypeVar, cast
from weakref import WeakKeyDictionary

from langchain_core.messages import AIMessage
from langgraph.errors import GraphBubbleUp
from pydantic import BaseModel

from planloom.errors import ModelCallError, PlanloomError
from planloom.models.calling import Prompt, PromptTooLongError, bad_ending
from planloom.plumbing.data import as_text, clean, digest, plain, shorten, text_of
from planloom.plumbing.failures import pack_error, unpack_error
from planloom.runtime.approvals.requests import Decision, DecisionRules, RequestType
from planloom.runtime.calls import offload
from planloom.runtime.guards import absorb
from planloom.runtime.lifecycle.saving import Outbox
from planloom.runtime.scope import Scope
from planloom.runtime.task import Task
from planloom.state.budget import Usage
from planloom.state.messages import (
    PERSON_REPLIED,
    Action,
    Result,
    failure_in,
    has_media,
    note_kind,
    result_text,
)
from planloom.state.tape import PARTLY_HIDDEN, Entry, Kind
from planloom.tools.parameters import of_model
from planloom.tools.tool import Tool
from planloom.tools.toolbox import Call, checked_call


class Playback(Protocol):
    start: dict[str, Any]  # what the thread carried into the recorded run, besides its input
    forked_from: list[str]
    has_old_review: bool
    edition: int
    prompts: dict[str, str]  # our own, to use in place of today's

    def take(self, entry: Entry, texts: dict[str, str]) -> Entry | None:
        """The recorded entry for this call, or None to make the call for real."""

    def peek(self, entry: Entry) -> Entry | None:
        """What was recorded at this place, without playing it."""


@dataclass(eq=False)
class Tape:
    outbox: Outbox
    playback: Playback | None
    texts: dict[str, str] = field(default_factory=dict)  # by digest
    ran: set[tuple[str, int]] = field(default_factory=set)  # calls that are on the tape, and yet to end
    tool_lists: dict[int, tuple[Any, str]] = field(default_factory=dict)
    _worded: set[str] = field(default_factory=set)
    _digests: dict[str, str] = field(default_factory=dict)
    _clock: tuple[float, float] = field(default_factory=lambda: (time.time(), time.monotonic()))
    _is_dated: bool = False

    def add(self, line: Any, began: float | None = None) -> None:
        """With `began`, a monotonic time, the line says when that was and how long ago, in milliseconds.

        They count from the "clock" line, which a session writes before its first.
        """
        date, origin = self._clock
        if not self._is_dated:
            self.outbox.tape.append({"clock": round(date, 3)})
            self._is_dated = True
        if began is not None:
            start, end = (int((moment - origin) * 1000) for moment in (began, time.monotonic()))
            line = {**line, "ms": [start, end - start]}
        self.outbox.tape.append(line)

    def wording(self, role: str, today: str) -> str:
        """Of a prompt of ours. A replay takes the recorded one, so only the user's changes can fail it."""
        text = self.playback.prompts.get(role, today) if self.playback else today
        if role not in self._worded:
            self._worded.add(role)
            self.add({"prompts": {role: text}})
        return text

    def refer_to(self, text: str) -> str:
        """A short digest. The text itself goes on the tape once, so that a replay can show what changed."""
        if text not in self._digests:
            self._digests[text] = short = digest(text)[:8]
            self.texts[short] = text
            self.add({"texts": {short: text}})
        return self._digests[text]


T = TypeVar("T")
_LONGEST_INPUT = 1500  # characters; of a longer one, and of tool results, only a digest is kept
_WORTH_SHARING = 100
_LONGEST_QUOTE = 160
_SPEC_DIGESTS = WeakKeyDictionary[Tool[..., Any], tuple[dict[str, Any], str]]()
# The only bad endings that the first release knew.
_FIRST_CUT_OFFS = {"length", "max_tokens", "max_output_tokens", "model_context_window_exceeded", "incomplete"}


@dataclass
class Cue:
    """One call's place on the tape."""

    scope: Scope
    tape: Tape
    entry: Entry
    began: float = field(default_factory=time.monotonic)

    @classmethod
    def of(
        cls,
        scope: Scope,
        tape: Tape,
        kind: Kind,
        name: str,
        nth: int | None,
        task: Task | None = None,
        /,
        **asked: str,
    ) -> "Cue":
        task = task or Task.current()
        nth = task.count(kind) if nth is None else nth
        entry: Entry = {"at": task.place, "nth": nth, "kind": kind, "name": name, "asked": asked}
        return cls(scope, tape, entry | {"agent": scope.config.name} if scope.parent else entry)

    def played(self) -> Entry | None:
        recorded = self.tape.playback.take(self.entry, self.tape.texts) if self.tape.playback else None
        if recorded and "exposure" in recorded:
            absorb(self.scope, recorded["exposure"])
        return recorded

    def keep(self, got: Any, exposure_before: dict[str, str] | None = None, **shown: object) -> None:
        """A tool or a fact can bring exposure with it, out of memory. `shown` is for the timeline alone."""
        entry, now = self.entry | {"got": got}, self.scope.session.exposure
        if exposure_before is not None and len(now) > len(exposure_before):
            entry["exposure"] = {label: now[label] for label in now.keys() - exposure_before.keys()}
        self.tape.add({**entry, **shown}, None if entry["kind"] == "fact" else self.began)


def model_cue(task: Task, role: str, prompt: Prompt) -> Cue | None:
    if not (tape := (scope := task.scope).session.tape):
        return None
    instructions = tape.refer_to(
        "".join(first.text for first in prompt.messages[:1] if first.type == "system")
    )
    # What the model had seen before its last reply was compared then. Whether to wrap up goes by the clock.
    news = takewhile(lambda message: message.type not in ("ai", "system"), reversed(prompt.messages))
    told = [message for message in news if note_kind(message) != "wrap_up"][::-1]
    text = "\n".join(message.text for message in told).replace(f"\n\n[{PERSON_REPLIED}]", "")  # our wording
    is_kept = len(text) <= _LONGEST_INPUT and all(message.type != "tool" for message in told)
    given = tape.refer_to(text) if is_kept else digest(text)[:8]
    if tape.playback:
        tape.texts[given] = text
    return Cue.of(
        scope,
        tape,
        "model",
        role,
        None,
        task,
        instructions=instructions,
        tools=_tools(scope, tape, prompt),
        input=given,
    )


async def model_call(
    cue: Cue | None, recorded: Entry | None, call: Callable[[], Awaitable[tuple[AIMessage, Usage]]]
) -> tuple[AIMessage, Usage]:
    if cue:
        cue.began = time.monotonic()  # it may have waited for its turn
    try:
        if recorded:
            await _let_others_start()
        reply, cost = played_reply(recorded["got"]) if recorded else await call()
    except Exception as error:
        keep_failure(cue, error)
        raise
    keep_reply(cue, reply, cost)
    return reply, cost


def keep_reply(cue: Cue | None, reply: AIMessage, cost: Usage) -> None:
    if cue:
        spent = [cost.input_tokens, cost.output_tokens, cost.usd, cost.estimated]
        unfinished = {"ending": ending.kind} if (ending := bad_ending(reply)) else {}
        cue.keep({"reply": reply_as_data(reply), "cost": spent, **unfinished})


def keep_failure(cue: Cue | None, error: Exception) -> None:
    if not cue or isinstance(error, GraphBubbleUp):
        return
    if isinstance(error, ModelCallError):
        cue.keep(
            {
                "error": str(error),
                "outage": error.is_outage,
                "too_long": isinstance(error, PromptTooLongError),
            }
        )
    elif not isinstance(error, PlanloomError):  # a user's graph gets the provider's own
        cue.keep({"error": (said := clean(str(error))), "raised": pack_error(error, said)})


def reply_as_data(reply: AIMessage) -> dict[str, Any]:
    fields = {name: value for name, value in vars(reply).items() if value and name != "type"}
    data: dict[str, Any] = plain({"content": reply.content} | fields)
    return data


async def tool_run(
    scope: Scope, action: Action, name: str, args: dict[str, Any], run: Callable[[], Awaitable[Result]]
) -> Result:
    """A call that reaches the tool's own code, which a replay never runs."""
    if not (tape := scope.session.tape):
        return await run()
    effect = tool.conduct.effect if (tool := scope.config.toolbox.get(name)) else "write"
    cue = Cue.of(
        scope, tape, "tool", name, action.get("nth", 0), args=quoted(args), outcome="ran", effect=effect
    )
    before = dict(scope.session.exposure)
    result = await _play_result(scope, recorded["got"]) if (recorded := cue.played()) else await run()
    cue.keep(_without_repeating(result, action), before)
    tape.ran.add((cue.entry["at"], cue.entry["nth"]))
    return result


def tool_ended(scope: Scope, action: Action, result: Result, began: float) -> None:
    """For a call that the runtime answered (a refusal, a child, a program), a replay compares the end."""
    if not (tape := scope.session.tape):
        return
    if (place := (Task.current().place, action.get("nth", 0))) in tape.ran:
        tape.ran.remove(place)
        return
    tool, value = scope.config.toolbox.get(action["name"]), result["value"]
    outcome = "answered" if result["ok"] else failure_in(result).get("type", "failed")
    name = tool.name if tool else action["name"]
    cue = Cue.of(scope, tape, "tool", name, place[1], args=quoted(action["args"]), outcome=outcome)
    cue.played()
    cue.began, got = began, {"ok": result["ok"], "value": quoted(value)}
    if got["value"] == result_text(result):
        cue.keep(got)
    else:
        cue.keep(got, result=_without_repeating(result, action))


def node_ended(task: Task, began: float, error: Exception | None = None) -> None:
    """Of a user's graph. What it wrote is found with the checkpoints, by its task's id."""
    if tape := task.scope.session.tape:
        line = {"node": task.place, "task": task.ns.rpartition(":")[2]}
        if error:
            line["error"] = f"{type(error).__name__}: {shorten(text_of(error), 2000)}"
        tape.add(line | {"agent": task.scope.config.name} if task.scope.parent else line, began)


def run_failed(scope: Scope, reason: str) -> None:
    """The run's row forgets this once it is resumed."""
    if tape := scope.session.tape:
        tape.add({"failed": reason}, time.monotonic())


def as_first_checked(scope: Scope, action: Action, tool: Tool[..., Any] | None) -> Call | Result | None:
    """What the first release made of this call's arguments, if that is what the recording in play holds."""
    if not (tool and (tape := scope.session.tape) and tape.playback):
        return None
    cue = Cue.of(scope, tape, "tool", action["name"], action.get("nth", 0))
    if not (recorded := tape.playback.peek(cue.entry)):
        return None
    was_invalid = recorded["asked"].get("outcome") == "invalid_arguments"
    if tool.parameters.takes_any_name and tool.source:  # it asked for the parameters of LangChain's `_run`
        older = replace(tool, parameters=of_model(cast(type[BaseModel], tool.source.get_input_schema())))
        then = checked_call(older, action["args"], action["name"], decodes=False)
        if isinstance(then, Call):
            return None if was_invalid else then
        return then if was_invalid and recorded["got"]["value"] == quoted(then["value"]) else None
    # It did not read a list or an object that was sent as JSON text.
    if was_invalid and isinstance(checked_call(tool, action["args"], action["name"]), Call):
        return checked_call(tool, action["args"], action["name"], decodes=False)
    return None


def played_decision(scope: Scope, kind: RequestType, action: Action, terms: DecisionRules) -> Decision | None:
    """The recorded decision, if there is one. An export reads a live one from its request."""
    if not (tape := scope.session.tape):
        return None
    rules = f"approvers={terms.approvers}, irreversible={terms.irreversible}, on_expiry={terms.on_expiry}"
    asked = {"tool": action["name"], "args": quoted(action["args"]), "terms": rules}
    if terms.interrupt_id:
        asked["asked_by"] = "the graph"
    cue = Cue.of(scope, tape, "request", kind, action.get("nth", 0), **asked)
    if (recorded := cue.played()) and "got" in recorded:
        cue.keep(recorded["got"])
        return Decision(**recorded["got"])
    tape.add({**cue.entry, "request": action["id"]}, cue.began)
    return None


async def fact(
    scope: Scope, name: str, find_out: Callable[[], Awaitable[T]], nth: int | None = None, **about: str
) -> T:
    """`find_out` gives plain data. It may have effects, since a replay never calls it."""
    if not (tape := scope.session.tape):
        return await find_out()
    cue = Cue.of(scope, tape, "fact", name, Task.current().count(name) if nth is None else nth, **about)
    before = dict(scope.session.exposure)
    value: T = recorded["got"] if (recorded := cue.played()) else await find_out()
    cue.keep(value, before)
    return value


def _tools(scope: Scope, tape: Tape, prompt: Prompt) -> str:
    def line(spec: dict[str, Any]) -> str:
        tool = scope.config.toolbox.get(name := spec.get("function", spec).get("name", ""))
        is_partly_hidden = tool and tool.parameters.was_shown_otherwise
        return f"{name} {_spec_digest(tool, spec)}{PARTLY_HIDDEN if is_partly_hidden else ''}"

    if id(prompt.tools) not in tape.tool_lists:
        listed = "\n".join(map(line, prompt.tools))
        tape.tool_lists[id(prompt.tools)] = prompt.tools, tape.refer_to(listed)  # held, so that its id lasts
    return tape.tool_lists[id(prompt.tools)][1]


def _spec_digest(tool: Tool[..., Any] | None, spec: dict[str, Any]) -> str:
    """Kept from run to run: with dozens of tools, these would be a tenth of a short run's CPU."""
    if tool and (known := _SPEC_DIGESTS.get(tool)) and known[0] == spec:
        return known[1]
    short = digest(shown := plain(spec))[:6]
    if tool:
        _SPEC_DIGESTS[tool] = shown, short
    return short


def _without_repeating(result: Result, action: Action) -> dict[str, Any]:
    """A result that is about to be saved as a message is kept as a pointer to that."""
    value, text = result["value"], as_text(result["value"])
    if "shown_as" not in action or len(text) < _WORTH_SHARING or has_media(value):
        return dict(result)
    pointer = [action["shown_as"], len(text), digest(text)[:4], value is not text]
    return {key: part for key, part in result.items() if key != "value"} | {"shown_as": pointer}


def played_reply(got: dict[str, Any]) -> tuple[AIMessage, Usage]:
    if "raised" in got:
        raise unpack_error(got["raised"])
    if "error" in got:
        error = (PromptTooLongError if got["too_long"] else ModelCallError)(got["error"])
        error.is_outage = got["outage"]
        raise error
    tokens_in, tokens_out, usd, estimated = got["cost"]
    cost = Usage(input_tokens=tokens_in, output_tokens=tokens_out, usd=usd, estimated=estimated)
    reply = AIMessage(**plain(got["reply"]))
    then = (str(reply.response_metadata.get(key)) for key in ("finish_reason", "stop_reason", "status"))
    if "ending" not in got and bad_ending(reply) and _FIRST_CUT_OFFS.isdisjoint(then):
        reply.response_metadata = {}  # it was taken to be whole when it was recorded
    return reply, cost


async def _play_result(scope: Scope, got: dict[str, Any]) -> Result:
    await _let_others_start()
    if "whole" in got:
        await offload.store(scope, got["whole"])
    result = {key: part for key, part in got.items() if key != "whole"}
    return cast(Result, result)


async def _let_others_start() -> None:
    """As a real call would: parallel calls pass the budget and the gates before any of them ends."""
    await asyncio.sleep(0.005)


def quoted(value: Any) -> str:
    """Short, and yet different for different values."""
    text = as_text(value)
    return text if len(text) <= _LONGEST_QUOTE else f"{text[: _LONGEST_QUOTE - 10]}… {digest(text)[:8]}"

"""The conversation as the model is sent it, and whether it has stalled."""

import logging
import re
import sys
import uuid
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice, takewhile
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, SystemMessage, ToolCall, ToolMessage
from langchain_core.messages.tool import tool_call

from planloom.authoring import PatternRun, UnreadableError, bad_ending
from planloom.errors import ModelCallError
from planloom.nodes.checks import with_rules
from planloom.nodes.loop.rewording import Answered, times_reworded
from planloom.plumbing.data import as_text, shorten
from planloom.state.agent import CALLS_PER_TURN, Summary
from planloom.state.messages import (
    BYTES_PER_TOKEN,
    UNANSWERED,
    is_media,
    message_tokens,
    note_kind,
    result_message,
    text_tokens,
    transcript,
)

NUDGE_AT = 3
STOP_AT = 5
LONGEST_CYCLE = 3


@dataclass(frozen=True)
class Stall:
    times: int
    reason: str


@dataclass
class _Turn:
    """A turn's calls count once: the model had no result to learn from between them."""

    calls: list[Answered] = field(default_factory=list)
    error: str | None = None  # set while nothing in the turn has worked


class StallWatch:
    def __init__(self) -> None:
        self._turns: deque[_Turn] = deque(maxlen=STOP_AT * LONGEST_CYCLE)  # newest first

    def see(self, message: AnyMessage, answered: ToolCall | None) -> None:
        if message.type == "ai":
            self._turns.appendleft(_Turn())
        elif answered and self._turns:
            turn = self._turns[0]
            failed = getattr(message, "status", "") == "error" and (turn.error or not turn.calls)
            turn.error = shorten(f"{answered['name']}: {message.text}", 300) if failed else None
            turn.calls.append((answered["name"], answered["args"], message.content))
        elif note_kind(message) == "unusable" and self._turns:
            self._turns[0].error = message.text
        elif note_kind(message) in (None, "escalated"):  # a new run began, or another model took over
            self._turns.clear()

    def stall(self) -> Stall | None:
        if not self._turns or not (
            self._turns[0].error or self._turns[0] in islice(self._turns, 1, LONGEST_CYCLE + 1)
        ):
            return None  # as at nearly every step
        turns = list(takewhile(lambda turn: turn.calls or turn.error, self._turns))
        stalls = []
        for period in range(1, LONGEST_CYCLE + 1):
            matching = takewhile(lambda pair: pair[0] == pair[1], zip(turns, turns[period:], strict=False))
            times = 1 + sum(1 for _ in matching) // period
            if times >= NUDGE_AT and turns[0].calls:
                names = ", ".join(name for turn in reversed(turns[:period]) for name, _, _ in turn.calls)
                what = f"the same call to {names}" if period == 1 else f"the same cycle of calls ({names})"
                stalls.append(Stall(times, f"{shorten(what, 300)} gave the same result {times} times"))
        if (errors := sum(1 for _ in takewhile(lambda turn: turn.error, turns))) >= NUDGE_AT:
            stalls.append(
                Stall(errors, f"{errors} turns in a row ended in errors; the last: {turns[0].error}")
            )
        return max(stalls, key=lambda stall: stall.times, default=None)

    def calls_in_new_words(self) -> list[list[Answered]]:
        """Those of the latest turns, newest first, if the last could be a rewording."""
        latest = self._turns[0].calls if len(self._turns) >= NUDGE_AT else []
        has_words = latest and any(isinstance(value, str | list) for value in latest[0][1].values())
        return [turn.calls for turn in self._turns] if has_words else []


MOST_FOUND_TOOLS = 40


class History:
    def __init__(self) -> None:
        self.messages: list[AnyMessage] = []
        self.positions: dict[str | None, int] = {}
        self.call_ids: set[str | None] = set()
        self.told_to_wrap_up = False
        self.is_plain = True
        self.is_escalated = False  # a stall has handed the run to the stronger model
        self.found_tools: list[str] = []
        self.watch = StallWatch()
        self._counted_from = sys.maxsize
        self._tokens_before = [0]  # each position, from that one on
        self._read = 0
        self._open_calls: dict[str | None, ToolCall] = {}

    def catch_up(self, stored: Sequence[AnyMessage]) -> None:
        for message in stored[self._read :]:
            if isinstance(message, ToolMessage) and message.tool_call_id in self._open_calls:
                self.watch.see(message, self._open_calls.pop(message.tool_call_id))
                self._append(message)
                if isinstance(message.artifact, dict) and isinstance(
                    found := message.artifact.get("found"), list
                ):
                    kept = [name for name in self.found_tools if name not in found]
                    self.found_tools = [*kept, *map(str, found)][-MOST_FOUND_TOOLS:]
                continue
            self._close_calls()
            self.watch.see(message, None)
            is_late_system = message.type == "system" and self.messages and self.messages[-1].type != "system"
            if message.type == "tool" or is_late_system:
                message = HumanMessage(f"[{message.type} message] {message.text}", id=message.id)
            self._append(message)
            if isinstance(message, AIMessage):
                self._open_calls = {call["id"]: call for call in message.tool_calls}
                self.call_ids.update(self._open_calls)
            elif note_kind(message) in ("wrap_up", "go_on", None):
                self.told_to_wrap_up = note_kind(message) == "wrap_up"
            if message.type == "human" and note_kind(message) in (None, "escalated"):
                self.is_escalated = note_kind(message) == "escalated"
        self._close_calls()
        self._read = len(stored)

    def stall(self, run: PatternRun) -> Stall | None:
        if stall := self.watch.stall():
            return stall
        if run.replays_first_release or not (calls := self.watch.calls_in_new_words()):
            return None
        times = times_reworded(calls, self.messages, is_write=run.toolbox.is_write(name := calls[0][0][0]))
        reason = f"{times} turns in a row called {name} in other words, and learnt nothing new"
        return Stall(times, reason) if times >= NUDGE_AT else None

    def tokens(self, start: int) -> int:
        """From there to the end. Counted when asked for, so what a summary covers never is."""
        if start < self._counted_from:
            self._counted_from, self._tokens_before = start, [0]
        before = self._tokens_before
        for message in self.messages[self._counted_from + len(before) - 1 :]:
            before.append(before[-1] + message_tokens(message))
        return before[-1] - before[start - self._counted_from]

    def _close_calls(self) -> None:
        for call_id, call in self._open_calls.items():
            self._append(result_message(UNANSWERED, call["name"], call_id or "", f"unanswered-{call_id}"))
        self._open_calls = {}

    def _append(self, message: AnyMessage) -> None:
        self.positions[message.id] = len(self.messages)
        self.messages.append(message)
        self.is_plain &= isinstance(message.content, str) or not any(map(is_media, message.content))


FAULTS = "planloom_faults"  # in a reply's metadata: for each call whose arguments were unreadable, why
_ID_IN_BLOCK = {"tool_use": "id", "tool_call": "id", "function_call": "call_id"}


def why_unusable(reply: AIMessage) -> str | None:
    """What to tell the model, if nothing in this reply may be acted on."""
    calls = len(reply.tool_calls) + len(reply.invalid_tool_calls)
    if ending := bad_ending(reply):
        return f"Your reply {ending.told}, and none of its calls ran. Send it again, shorter."
    if calls > CALLS_PER_TURN:
        return f"You made {calls} calls, and the limit is {CALLS_PER_TURN} a turn. None ran. Send fewer."
    if not (calls or reply.text.strip()):
        return "Your reply was empty. Call a tool, or give your answer."
    return None


def admit(reply: AIMessage, history: History) -> AIMessage:
    """Change the reply in place; it is already our own copy."""
    if not reply.id or reply.id in history.positions:
        reply.id = str(uuid.uuid4())
    faults, taken = {}, set()
    unreadable = [
        tool_call(name=bad["name"] or "unnamed", args={}, id=bad["id"]) for bad in reply.invalid_tool_calls
    ]
    raw_args = [None] * len(reply.tool_calls) + [bad["args"] or "" for bad in reply.invalid_tool_calls]
    reply.tool_calls, reply.invalid_tool_calls = [*reply.tool_calls, *unreadable], []
    blocks = [b for b in reply.content if isinstance(b, dict) and b.get("type") in _ID_IN_BLOCK]
    for call, raw in zip(reply.tool_calls, raw_args, strict=True):
        given = call["id"]
        if not given or given in taken or given in history.call_ids:
            call["id"] = f"call_{uuid.uuid4().hex[:24]}"
        taken.add(call["id"])
        if block := next((b for b in blocks if b.get(_ID_IN_BLOCK[b["type"]]) == given), None):
            block[_ID_IN_BLOCK[block["type"]]] = call["id"]
            blocks = [other for other in blocks if other is not block]
        if raw is not None:
            faults[call["id"]] = f"The arguments are not a JSON object: {shorten(raw, 200)}"
        if not re.fullmatch(r"[\w.-]+", call["name"]):  # a provider would refuse the history for it
            call["name"] = re.sub(r"[^\w.-]", "_", call["name"])[:64] or "unnamed"
    if faults:
        reply.response_metadata = reply.response_metadata | {FAULTS: faults}
    return reply


FULL = 0.8  # the share of the window at which older turns are summarised
KEPT = 0.25  # the share that the newest turns keep


log = logging.getLogger("planloom")


@dataclass
class Window:
    run: PatternRun
    history: History
    system: str
    summary: Summary | None
    tools: Sequence[dict[str, Any]] = ()

    def __post_init__(self) -> None:
        if self.summary and self.summary["until"] not in self.history.positions:
            self.summary = None  # the history was rewritten from outside
        self._preamble = list(takewhile(lambda message: message.type == "system", self.history.messages))

    @property
    def start(self) -> int:
        return self.history.positions[self.summary["until"]] if self.summary else len(self._preamble)

    def prompt(self) -> list[AnyMessage]:
        opening: list[AnyMessage] = [SystemMessage(self.system)] if self.system else []
        recap: list[AnyMessage] = [HumanMessage(self.summary["text"])] if self.summary else []
        return [*opening, *self._preamble, *recap, *self.history.messages[self.start :]]

    def tokens(self) -> int:
        fixed = self.system + (self.summary["text"] if self.summary else "")
        sizes = self.run.memo(dict[int, int])  # the run keeps each set of specs, so their ids last
        if id(self.tools) not in sizes:
            sizes[id(self.tools)] = text_tokens(as_text(self.tools))
        return text_tokens(fixed) + sizes[id(self.tools)] + self.history.tokens(self.start)

    async def compact(self, size: int) -> bool:
        """Fit the prompt to a window of `size` tokens. If that fails, nothing has changed."""
        messages, start = self.history.messages, self.start
        # A cut never falls before a tool result, which would split it from its call.
        cuts = [i for i in range(start + 1, len(messages)) if messages[i].type != "tool"]
        if not cuts:
            return False
        cut = next((i for i in cuts if self.history.tokens(i) <= KEPT * size), cuts[-1])
        summariser = self.run.model("summariser")
        room = min(size, summariser.window or size) * BYTES_PER_TOKEN
        record, text = transcript(messages[start:cut]), self.summary["text"] if self.summary else ""
        piece = int(room * FULL * len(record) / max(len(record.encode()), 1)) or 1
        # The rules get the room that the record leaves, so that they never cost another call.
        spare = max(int(room * FULL) - len(record.encode()), room // 20)
        instructions = with_rules(self.run, "summariser", most_bytes=spare)
        try:
            for at in range(0, len(record), piece):
                question = (
                    f"Summary so far:\n{text or '(none)'}\n\nWhat happened next:\n{record[at : at + piece]}"
                )
                text = shorten(
                    await self.run.ask_text("summariser", instructions, question, reserve=1),
                    room // 10,
                )
        except (ModelCallError, UnreadableError) as error:
            log.warning("The summary failed, so the history stays as it is: %s", error)
            return False
        if not text:
            return False
        task = shorten(self.run.task, room // 10)
        recap = f"Your task:\n{task}\n\nA summary of the conversation so far:\n{text}"
        self.summary = {"text": recap + self._pinned(cut, room // 10), "until": messages[cut].id or ""}
        return True

    def _pinned(self, cut: int, characters: int) -> str:
        """The latest result of each pinned tool, word for word, unless it comes after the cut."""
        toolbox, latest = self.run.toolbox, {}
        for position, message in enumerate(self.history.messages):
            worked = isinstance(message, ToolMessage) and message.status == "success"
            if worked and (tool := toolbox.get(message.name or "")) and tool.pinned:
                latest[tool.name] = message.text if position < cut else ""
        return "".join(f"\n\n{shorten(text, characters)}" for text in latest.values() if text)

"""The conversation as a provider will accept it, kept up to date at the cost of the new messages only."""

from collections.abc import Sequence

from langchain_core.messages import AIMessage, AnyMessage, HumanMessage, ToolCall, ToolMessage

from planloom.models.tokens import message_tokens
from planloom.nodes.loop.stalls import StallWatch
from planloom.state.actions import failure
from planloom.state.messages import is_media, note_kind, result_message

MOST_FOUND_TOOLS = 40

_UNANSWERED = failure(
    "no_result",
    "No result was recorded for this call. It may or may not have run.",
    "If it has an effect, check before you call it again.",
)


class History:
    def __init__(self) -> None:
        self.messages: list[AnyMessage] = []
        self.positions: dict[str | None, int] = {}
        self.call_ids: set[str | None] = set()
        self.told_to_wrap_up = False
        self.is_plain = True
        self.found_tools: list[str] = []
        self.watch = StallWatch()
        self._tokens_before = [0]
        self._read = 0
        self._open_calls: dict[str | None, ToolCall] = {}

    def catch_up(self, stored: Sequence[AnyMessage]) -> None:
        for message in stored[self._read :]:
            if isinstance(message, ToolMessage) and message.tool_call_id in self._open_calls:
                self.watch.see(message, self._open_calls.pop(message.tool_call_id))
                self._append(message)
                if isinstance(message.artifact, dict) and (found := message.artifact.get("found")):
                    kept = [name for name in self.found_tools if name not in found]
                    self.found_tools = [*kept, *found][-MOST_FOUND_TOOLS:]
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
        self._close_calls()
        self._read = len(stored)

    def tokens(self, start: int, end: int | None = None) -> int:
        return self._tokens_before[-1 if end is None else end] - self._tokens_before[start]

    def _close_calls(self) -> None:
        for call_id, call in self._open_calls.items():
            self._append(result_message(_UNANSWERED, call["name"], call_id or "", f"unanswered-{call_id}"))
        self._open_calls = {}

    def _append(self, message: AnyMessage) -> None:
        self.positions[message.id] = len(self.messages)
        self.messages.append(message)
        self.is_plain &= isinstance(message.content, str) or not any(map(is_media, message.content))
        self._tokens_before.append(self._tokens_before[-1] + message_tokens(message))

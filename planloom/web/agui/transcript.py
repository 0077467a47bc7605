"""A run's events as AG-UI's, and the messages that they add up to."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from ag_ui import core as ui

from planloom.storage.following import StoredEvent
from planloom.web.agui.messages import NO_RESULT, call_message, result_message

_Call = tuple[str, str]  # its tool_call_id and its tool's name


@dataclass
class Transcript:
    """Given every event of one run in order, it arrives at the same ids in any process."""

    run_id: str
    messages: dict[str, ui.Message] = field(default_factory=dict)
    is_revised: bool = False  # by the last event, in a way that only a snapshot can tell a client
    _writing: list[str] = field(default_factory=list)
    _calls: dict[_Call, str] = field(default_factory=dict)
    _plan_steps: set[str] = field(default_factory=set)

    def add(self, event: StoredEvent) -> list[ui.BaseEvent]:
        self.is_revised = event["event"] == "text_discarded"
        if event["event"] == "text":
            return list(self._text(event["message_id"], event["text"]))
        match event:
            case {"event": "text_discarded", "message_id": message_id}:
                self.messages.pop(message_id, None)
            case {"event": "planned", "steps": steps}:
                self._plan_steps |= {step["id"] for step in steps}
            case {"event": "tool_started"} | {
                "event": "request_opened",
                "request": {"type": "tool_approval"},
            }:
                call = event.get("request", event)
                return [*self.end_text(), *self._call((call["tool_call_id"], call["name"]), call["args"])]
            case {"event": "tool_finished", "tool_call_id": call_id, "name": name, "ok": ok}:
                result = event["preview"] if ok else NO_RESULT
                return [*self.end_text(), *self._result((call_id, name), result)]
        return self.end_text() if event["event"] in ("model_called", "text_discarded", "run_ended") else []

    def end_text(self) -> list[ui.BaseEvent]:
        ended, self._writing = self._writing, []
        return [ui.TextMessageEndEvent(message_id=message_id) for message_id in ended]

    def id_of(self, tool_call_id: str, name: str) -> str | None:
        return self._calls.get((tool_call_id, name))

    def _text(self, message_id: str, text: str) -> Iterator[ui.BaseEvent]:
        if message_id not in self._writing:
            self._writing.append(message_id)
            yield ui.TextMessageStartEvent(message_id=message_id, role="assistant")
        so_far = self.messages[message_id].content if message_id in self.messages else ""
        self.messages[message_id] = ui.AssistantMessage(id=message_id, content=f"{so_far}{text}")
        yield ui.TextMessageContentEvent(message_id=message_id, delta=text)

    def _call(self, call: _Call, args: object) -> Iterator[ui.BaseEvent]:
        """Once, though a call starts again after its approval, and for each retry."""
        call_id, name = call
        if call in self._calls and not self._has_result(call):
            edited = call_message(self._calls[call], name, args)
            self.is_revised, self.messages[edited.id] = edited != self.messages[edited.id], edited
            return
        # AG-UI needs an id that is unique in the thread, as a model's is and a plan step's is not.
        if not call_id or call_id in self._plan_steps or call_id in self.messages:
            call_id = f"{self.run_id}-{len(self.messages)}"
        self._calls[call] = call_id
        self.messages[call_id] = message = call_message(call_id, name, args)
        yield ui.ToolCallStartEvent(tool_call_id=call_id, tool_call_name=name, parent_message_id=call_id)
        for made in message.tool_calls or ():
            yield ui.ToolCallArgsEvent(tool_call_id=call_id, delta=made.function.arguments)
        yield ui.ToolCallEndEvent(tool_call_id=call_id)

    def _result(self, call: _Call, text: str) -> Iterator[ui.BaseEvent]:
        if call not in self._calls:  # it was refused before it could start
            yield from self._call(call, {})
        if not self._has_result(call):
            message = result_message(self._calls[call], text)
            self.messages[message.id] = message
            yield ui.ToolCallResultEvent(
                message_id=message.id, tool_call_id=message.tool_call_id, content=text, role="tool"
            )

    def _has_result(self, call: _Call) -> bool:
        return result_message(self._calls[call], "").id in self.messages

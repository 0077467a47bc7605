"""From a run's record to its spans. The tape gives the order; the ledger and the audit trail fill it in."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import Any, cast

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage

from planloom.agents.timeline.nesting import Nest, node_of
from planloom.agents.timeline.record import Line, PlanRound, Record
from planloom.agents.timeline.spans import Span, Status, of_message
from planloom.agents.timeline.upgrading import with_events
from planloom.plumbing.data import as_text, digest
from planloom.runtime.actions.execute import PAUSED
from planloom.runtime.approvals.requests import StoredRequest
from planloom.runtime.lifecycle.inputs import messages_in
from planloom.runtime.recording.tape import quoted
from planloom.state.agent import RESERVED_CHANNELS
from planloom.state.events import BUILT_IN_EVENTS
from planloom.state.messages import STEERED, UNKNOWN_OUTCOME, failure_in, is_note, note_kind, result_text
from planloom.state.plan import describe_step
from planloom.state.tape import Entry, place_of
from planloom.storage import ledger
from planloom.storage.database import Row
from planloom.storage.tapes import SENT
from planloom.storage.waits import Wait

_REQUESTS = {
    "tool_approval": "approval of {}",
    "plan_review": "review of the plan",
    "question": "question",
    "interrupt": "interrupt in {}",
    UNKNOWN_OUTCOME: "unknown outcome of {}",
}
_DECISIONS = {
    "approve": "approved",
    "edit": "edited and approved",
    "reject": "rejected",
    "respond": "answered",
    "answer": "answered",
    "late_result": "a late result",
}


def conversation_of(record: Record, task: str) -> tuple[list[Span], list[Span]]:
    """The thread's earlier messages, and those that the run was given, or else its `task`."""
    messages: list[BaseMessage] = record.opening_state.get("messages", [])
    first = record.writes[0].checkpoint_id if record.writes else None
    sent = {w.channel: w.value for w in record.writes if w.checkpoint_id == first}
    count = len(messages_in(sent))
    earlier, given = messages[: max(len(messages) - count, 0)], messages[-count:] if count else []
    spans = [*map(of_message, given)] or [Span(kind="user", title="", text=record.task or task)]
    if given and RESERVED_CHANNELS.run in sent and (rest := _described(sent, besides="messages")):
        spans.append(Span(kind="user", title="the rest of the input", text=rest))
    return [*map(of_message, earlier)], spans


def spans_of(record: Record, *, is_live: bool = False, before: StoredRequest | None = None) -> list[Span]:
    """All that the run has done; or all that it had, `before` a request opened."""
    return _Reader(record, is_live, before).read()


def outcome_of(record: Record, entry: ledger.Entry) -> Status:
    if entry.result is None and entry.id in record.under_way:
        return "under way"
    if entry.result == PAUSED and record.waits:
        return "waiting" if record.open_waits else "unfinished"
    return "unknown" if entry.is_unknown else "ok" if entry.happened else "failed"


class _Reader:
    def __init__(self, record: Record, is_live: bool, before: StoredRequest | None) -> None:
        self.record, self.is_live, self.before, self.nest = record, is_live, before, Nest()
        self.lines = list(_once_each(_up_to(with_events(record), before)))
        self.is_taped = any("at" in line or "opened" in line or "clock" in line for line in self.lines)
        self.clock: float | None = None  # from which this session's times count
        self.now = 0.0  # the latest time on the tape so far
        self.texts = {short: text for line in self.lines for short, text in line.get("texts", {}).items()}
        self.steps = _step_numbers(self.lines)
        self.whole_args: dict[str, str] = {}  # by their quoted form
        self.started: list[Line] = []  # the `tool_started` events of calls that are yet to end
        self.last_call: Span | None = None
        self.requests: dict[str, Span] = {}
        self.shown_waits: set[str] = set()
        self.own_requests: dict[str, Span] = {}  # by place: the last about a task's own call
        self.unshown_writes = defaultdict[tuple[str, str], list[ledger.Entry]](list)
        self.unshown_plans, self.plans = list(record.plans), dict[str, PlanRound]()  # the latter by path
        self.said: set[str | None] = set()  # the ids of the messages that have a span
        self.notes = _notes_by_reply(record.messages_written())
        self.words, self.usage = "", dict[str, Any]()  # so far, where there are only events
        for entry in record.ledger:
            self._remember(entry.args)
            if not entry.undoes:
                self.unshown_writes[entry.name, quoted(entry.args)].append(entry)

    def read(self) -> list[Span]:
        for line in self.lines:
            self._read(line)
        self._add_the_ledgers_own()
        if not self.before:
            self._add_unfinished_calls()
            for stored in self.record.requests.values():
                self._request_off_the_tape(stored)
            for wait in self.record.waits.values():
                if wait.id not in self.shown_waits:  # an agent with a checkpointer of its own has no tape
                    self.nest.add(self._waiting(wait), wait.created_at.timestamp())
        self._add_decisions()
        return self.nest.spans()

    def _read(self, line: Line) -> None:
        match line:
            case {"clock": clock}:
                self.clock = self.now = max(clock, self.now)  # another machine's may be behind
            case {"resumed": status}:
                why = "its failure" if status == "failed" else "its process stopped"
                self._add(Span(kind="run", title=f"resumed after {why}"), line)
            case {"opened": {"rewound": True}}:
                self._add(Span(kind="run", title="rewound to an earlier checkpoint"), line)
            case {"opened": opening} if "head" not in opening:
                self._add(Span(kind="run", title="resumed with more budget"), line)
            case {"kind": "model"}:
                self._model_call(line)
            case {"kind": "tool"}:
                self._tool_call(line)
            case {"kind": "request"}:
                self._request(line)
            case {"wait": key} if key in self.record.waits and key not in self.shown_waits:
                self.shown_waits.add(key)
                took = (span := self._waiting(self.record.waits[key])).seconds
                self._add(span, line).seconds = took  # the line's own is only that of one look at it
            case {"node": place}:
                text = line.get("error") or self._written_by(line["task"])
                node = Span(
                    kind="node", title=node_of(place), status="failed" if "error" in line else "ok", text=text
                )
                self.nest.end_node(self._add(node, line | {"at": place}), place)
            case {"failed": reason}:
                self._add(Span(kind="run", title="failed", status="failed", text=reason), line)
            case {"operator": {"did": did, "by": by, "time": time}}:
                span = Span(kind="run", title=f"{did} by {by}", started_at=_moment(time))
                self.nest.add(span, max(time, self.now))
            case {"sent": {"event": _}}:
                self._event(line[SENT], line)

    def _add(self, span: Span, line: Line) -> Span:
        """A line with no time of its own follows the one before it."""
        start = self.now
        if "ms" in line and self.clock is not None:
            offset, took = line["ms"]
            start, self.now = self.clock + offset / 1000, max(self.now, self.clock + (offset + took) / 1000)
            span.seconds = took / 1000 if span.kind not in ("request", "run") else None
        span.started_at = span.started_at or (_moment(start) if self.clock is not None else None)
        agent = line.get("agent") or line.get(SENT, {}).get("agent", "")
        return self.nest.add(span, start, place=line.get("at", ""), path=line.get("in", ""), agent=agent)

    def _model_call(self, line: Line) -> None:
        got = line["got"]
        if "error" in got:
            span = Span(kind="model", title="", status="failed", text=got["error"])
        else:
            span = of_message(reply := AIMessage(**got["reply"]))
            span.input_tokens, span.output_tokens, span.usd, _ = got["cost"]
            if ending := got.get("ending"):
                span.status, span.text = "failed", f"{span.text}\n\n[{ending.replace('_', ' ')}]".strip()
            steers = (
                HumanMessage(each["content"], id=each["id"])
                for each in reply.response_metadata.get(STEERED, ())
            )
            for told in (*self.notes.get(reply.id, ()), *steers):
                if told.id not in self.said:
                    self.said.add(told.id)
                    self._add(
                        of_message(told), line | {"ms": [line["ms"][0], 0]} if "ms" in line else line
                    ).seconds = None
            self.said.add(reply.id)
            for call in reply.tool_calls:
                self._remember(call["args"])
        span.title, span.step = line["name"], self.steps.get(id(line))
        span.input = self.texts.get(line["asked"].get("input"), "")
        self._add(span, line)

    def _tool_call(self, line: Line) -> None:
        name, asked, got, place = line["name"], line["asked"], line.get("result") or line["got"], line["at"]
        has_run = asked["outcome"] == "ran"
        span = self.last_call = Span(
            kind="tool",
            title=name,
            status="ok" if got["ok"] else "failed" if has_run else "not run",
            input=self.whole_args.get(asked["args"], asked["args"]),
            text=self.record.text_of(got) or "",
        )
        self._add(span, line)
        was_started = self._end_started(name, asked["args"])
        if has_run and (entries := self.unshown_writes[name, asked["args"]]):
            self._as_a_write(span, entries.pop(0))
        self.nest.take_in_work(span, place, in_its_code=has_run)
        if not has_run and span.kind == "tool" and line["nth"] == 0:  # a program, whose calls count from 1
            self.nest.take_in(span, place, after=self.own_requests.get(place))
        if not got["ok"] and (was_started or span.children):
            span.status = "failed"
        if not got["ok"] and f'"type": "{UNKNOWN_OUTCOME}"' in span.text:
            span.status = "unknown"

    def _as_a_write(self, span: Span, entry: ledger.Entry) -> None:
        span.is_write = True
        span.text = span.text or (result_text(entry.result) if entry.result else "")
        if not span.started_at and entry.started_at:
            span.started_at = _moment(entry.started_at)
            span.seconds = entry.finished_at and entry.finished_at - entry.started_at

    def _request(self, line: Line) -> None:
        key = line.get("request") or digest(place_of(cast(Entry, line)))
        if key in self.requests:  # each resume asks again
            return
        stored, asked = self.record.requests.get(key), line["asked"]
        span = self.requests[key] = (
            _asking(stored)
            if stored
            else Span(
                kind="request", title=_REQUESTS[line["name"]].format(asked["tool"]), input=asked["args"]
            )
        )
        if decision := line.get("got"):  # a fork has played it
            span.children.append(_decision({"event": decision["type"], "at": None} | decision))
        self._add(span, line)
        if line["nth"] == 0:
            self.own_requests[line["at"]] = span

    def _waiting(self, wait: Wait) -> Span:
        span = Span(kind="wait", title=str(wait), started_at=wait.created_at)
        span.seconds = (wait.ended_at - wait.created_at).total_seconds() if wait.ended_at else None
        if not wait.has_ended:
            span.status = "waiting" if wait in self.record.open_waits else "unfinished"
        elif wait.status == "elapsed":
            span.text = "No signal came in time." if wait.signal else "The time came."
        else:
            span.text = (
                "The signal came." if wait.value is None else f"The signal came: {as_text(wait.value)}"
            )
        return span

    def _request_off_the_tape(self, stored: StoredRequest) -> None:
        if stored.request.id not in self.requests:
            span = self.requests[stored.request.id] = _asking(stored)
            self.nest.add(span, stored.request.created_at.timestamp())

    def _add_decisions(self) -> None:
        cut_off = self.before.request.created_at if self.before else datetime.max.replace(tzinfo=UTC)
        for entry in self.record.audit:
            span = self.requests.get(entry["request_id"])
            if span and entry["event"] != "opened" and entry["at"] <= cut_off:
                span.children.append(_decision(entry))
        for span in self.requests.values():
            if stored := self.record.requests.get(span.request_id or ""):
                is_settled = stored.settled_at is not None and stored.settled_at <= cut_off
                span.status = "ok" if is_settled else "waiting"
                if is_settled and stored.settled_at:
                    span.seconds = (stored.settled_at - stored.request.created_at).total_seconds()

    def _event(self, event: dict[str, Any], line: Line) -> None:
        match event:
            case {"event": "tool_started", "args": args}:
                self._remember(args)
                self._end_started(event["name"], quoted(args), tool_call_id=event["tool_call_id"])
                self.started.append(line | {"time": self.now})
            case {"event": "tool_finished"}:
                self._tool_finished(event, line)
            case {"event": "planned", "steps": steps}:
                self._planned(steps, line)
            case {"event": "step_finished", "id": step_id, "ok": False}:
                plan = self.plans.get(line.get("in", ""))
                result = plan.results.get(step_id) if plan else None
                error = failure_in(result) if result and not result["ok"] else None
                status: Status = "not run" if error and error.get("type") == "skipped" else "failed"
                text = as_text(error.get("error", error)) if error else ""
                self._add(Span(kind="step", title=step_id, status=status, text=text), line)
            case {"event": "answer_checked", "passed": passed, "feedback": feedback}:
                title = "the answer passed" if passed else "the answer did not pass"
                self._add(
                    Span(kind="check", title=title, status="ok" if passed else "failed", text=feedback), line
                )
            case {"event": "thought_scored", "path": [*_, thought], "score": score}:
                self._add(Span(kind="check", title=f"scored {score:.3g}", text=thought), line)
            case {"event": "lesson_learned", "lesson": lesson}:
                self._add(Span(kind="note", title="lesson", text=lesson), line)
            case {"event": name} if name not in BUILT_IN_EVENTS:
                fields = {key: value for key, value in event.items() if key not in ("event", "agent")}
                self._add(Span(kind="note", title=name, text=as_text(fields)), line)
            case _ if not self.is_taped:
                self._event_in_place_of_the_tape(event, line)

    def _event_in_place_of_the_tape(self, event: dict[str, Any], line: Line) -> None:
        """An agent with a checkpointer of its own keeps only its events."""
        match event:
            case {"event": "text", "text": text}:
                self.words += text
            case {"event": "text_discarded"}:
                self.words = ""
            case {"event": "model_called", "role": role, "usage": usage}:
                spent = {
                    key: usage[key] - self.usage.get(key, 0)
                    for key in ("input_tokens", "output_tokens", "usd")
                }
                self._add(Span(kind="model", title=role, text=self.words, **spent), line)
                self.words, self.usage = "", usage
            case {"event": "request_opened", "request": {"id": key}} if key not in self.requests:
                if stored := self.record.requests.get(key):
                    self.requests[key] = self._add(_asking(stored), line)

    def _tool_finished(self, event: dict[str, Any], line: Line) -> None:
        if self.is_taped:
            if (call := self.last_call) and call.title == event["name"] and not call.text:
                call.text = event["preview"]  # the message that has the whole is not in this database
            self._end_started(event["name"], None, tool_call_id=event["tool_call_id"])
            return
        started = self._end_started(event["name"], None, tool_call_id=event["tool_call_id"])
        args = started[SENT]["args"] if started else {}
        status: Status = "ok" if event["ok"] else "failed" if started else "not run"
        span = Span(
            kind="tool", title=event["name"], status=status, input=as_text(args), text=event["preview"]
        )
        if started and (entries := self.unshown_writes[event["name"], quoted(args)]):
            self._as_a_write(span, entries.pop(0))
        self._add(span, line)

    def _planned(self, steps: list[Any], line: Line) -> None:
        path = line.get("in", "")
        fitting = (
            plan for plan in self.unshown_plans if (plan.drafted, plan.is_a_childs) == (steps, bool(path))
        )
        if plan := next(fitting, None):
            self.unshown_plans.remove(plan)
            self.plans[path] = plan
        title = f"plan {plan.number}, a replan" if plan and plan.number > 1 else "plan 1" if plan else "plan"
        self._add(Span(kind="plan", title=title, text="\n".join(map(describe_step, steps))), line)

    def _end_started(self, name: str, args: str | None, tool_call_id: str | None = None) -> Line | None:
        for line in self.started:
            event = line[SENT]
            if (
                event["name"] == name
                and args in (None, quoted(event["args"]))
                and tool_call_id in (None, event["tool_call_id"])
            ):
                self.started.remove(line)
                return line
        return None

    def _add_the_ledgers_own(self) -> None:
        """Undos, and the writes whose end the tape lacks."""
        cut_off = self.before.request.created_at.timestamp() if self.before else None
        unshown = {entry.id for entries in self.unshown_writes.values() for entry in entries}
        for entry in self.record.ledger:
            if cut_off and not (entry.undoes and entry.finished_at and entry.finished_at <= cut_off):
                continue
            if entry.undoes or entry.id in unshown:
                span = Span(
                    kind="undo" if entry.undoes else "tool",
                    title=entry.name,
                    status=outcome_of(self.record, entry),
                    input=as_text(entry.args),
                )
                self._as_a_write(span, entry)
                is_asleep = entry.result == PAUSED and self.record.waits
                span.text = "" if is_asleep or (entry.undoes and entry.happened) else span.text
                started = None if entry.undoes else self._end_started(entry.name, quoted(entry.args))
                path = started.get("in", "") if started else self.nest.path_of_agent(entry.agent)
                self.nest.add(span, entry.started_at or self.now, path="" if entry.undoes else path)

    def _add_unfinished_calls(self) -> None:
        for line in self.started:
            event = line[SENT]
            if not self.nest.path_of_agent(event["name"]):  # or its child stands for it
                idle: Status = "waiting" if self.record.open_waits else "unfinished"
                status: Status = "under way" if self.is_live else idle
                span = Span(kind="tool", title=event["name"], status=status, input=as_text(event["args"]))
                self.nest.add(span, line["time"], path=line.get("in", ""), agent=event["agent"])

    def _written_by(self, task_id: str) -> str:
        """A node's update, but for the messages that have spans of their own."""
        update = {write.channel: write.value for write in self.record.by_task.get(task_id, ())}
        messages = messages_in(update)
        said = (m.text for m in messages if m.id not in self.said and m.type != "tool")
        return "\n".join(filter(None, (*said, _described(update, besides="messages" if messages else ""))))

    def _remember(self, args: object) -> None:
        self.whole_args[quoted(args)] = as_text(args)


def _described(update: dict[str, object], besides: str) -> str:
    own = (key for key in update if key != besides and not key.startswith("__"))
    return "\n".join(f"{key}: {as_text(update[key])}" for key in own)


def _up_to(lines: list[Line], stored: StoredRequest | None) -> Iterator[Line]:
    for line in lines:
        opened = (
            line.get(SENT, {}).get("request") if line.get(SENT, {}).get("event") == "request_opened" else {}
        )
        if stored and stored.request.id in (line.get("request"), opened.get("id")):
            return
        yield line


def _once_each(lines: Iterable[Line]) -> Iterator[Line]:
    """A task that starts again is given its writes' results again."""
    seen = set[str]()
    for line in lines:
        if line.get("kind") == "tool" and line["got"]["ok"] and line["asked"].get("effect") != "read":
            if (key := digest(line["at"], line["nth"], line["asked"])) in seen:
                continue
            seen.add(key)
        yield line


def _step_numbers(lines: list[Line]) -> dict[int, int]:
    """By each line's `id`. Of the calls at one place, a fork plays only the last."""
    last = {place_of(cast(Entry, line)): id(line) for line in lines if line.get("kind") == "model"}
    played = set(last.values())
    return {key: step for step, key in enumerate((id(line) for line in lines if id(line) in played), 1)}


def _notes_by_reply(written: Iterable[list[BaseMessage]]) -> dict[str | None, list[BaseMessage]]:
    """What the runtime told the model before each reply. They are saved together."""
    notes: dict[str | None, list[BaseMessage]] = {}
    for messages in written:
        reply = next((message for message in messages if isinstance(message, AIMessage)), None)
        if reply and reply.id and note_kind(reply) != "closing":
            notes[reply.id] = [message for message in messages[: messages.index(reply)] if is_note(message)]
    return notes


def _asking(stored: StoredRequest) -> Span:
    request = stored.request
    return Span(
        kind="request",
        title=_REQUESTS[request.type].format(request.name),
        input=as_text(request.args),
        request_id=request.id,
        started_at=request.created_at,
    )


def _decision(entry: Row) -> Span:
    what, by = _DECISIONS.get(entry["event"]) or entry["event"], entry.get("by")
    edit = as_text(entry.get("edited_action", entry)["args"]) if entry["event"] == "edit" else ""
    return Span(
        kind="decision",
        title=f"{what} by {by}" if by and entry["event"] != "expired" else what,
        text="\n".join(filter(None, (edit, entry.get("message")))),
        started_at=entry["at"],
    )


def _moment(time: float) -> datetime:
    return datetime.fromtimestamp(time, UTC)

"""The parts of a timeline."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Literal, TypeAlias

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from planloom.agents.inspection import TimelineEntry
from planloom.plumbing.data import as_text
from planloom.state.messages import note_kind

Kind: TypeAlias = Literal[
    "user",
    "model",
    "tool",
    "undo",
    "agent",
    "node",
    "plan",
    "step",
    "check",
    "request",
    "decision",
    "wait",
    "note",
    "run",
]
Status: TypeAlias = Literal["ok", "failed", "not run", "waiting", "under way", "unfinished", "unknown"]


@dataclass(frozen=True)
class AskedCall:
    name: str
    args: str


@dataclass(kw_only=True, eq=False)
class Span:
    """One thing that happened, with all that happened inside it.

    `input` is what it was given, such as a tool's arguments, and `text` what came of it. The tokens and `usd`
    include its children's. `step` is a model call's number, as `fork` counts.
    """

    kind: Kind
    title: str
    status: Status = "ok"
    input: str = ""
    text: str = ""
    reasoning: str = ""
    calls: list[AskedCall] = field(default_factory=list)  # that a model's reply asks for
    model: str = ""
    step: int | None = None
    request_id: str | None = None
    is_write: bool = False
    started_at: datetime | None = None  # the first release kept no times
    seconds: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    usd: float = 0.0
    children: list["Span"] = field(default_factory=list)

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    @property
    def went_wrong(self) -> bool:
        return self.status in ("failed", "not run", "unknown")


def walk(spans: Iterable[Span], depth: int = 0) -> Iterator[tuple[int, Span]]:
    """Each with its depth, before its children."""
    for span in spans:
        yield depth, span
        yield from walk(span.children, depth + 1)


def of_message(message: BaseMessage) -> Span:
    if isinstance(message, ToolMessage):
        status: Status = "failed" if message.status == "error" else "ok"
        return Span(kind="tool", title=message.name or "", status=status, text=message.text)
    if not isinstance(message, AIMessage):
        is_ours = note_kind(message) or message.type == "system"
        return Span(kind="note" if is_ours else "user", title="", text=message.text)
    thoughts = (block.get("reasoning") for block in message.content_blocks if block["type"] == "reasoning")
    return Span(
        kind="model",
        title="",
        text=message.text,
        reasoning="\n\n".join(thought for thought in thoughts if isinstance(thought, str)),
        calls=[AskedCall(call["name"], as_text(call["args"])) for call in message.tool_calls],
        model=str(message.response_metadata.get("model_name") or ""),
    )


def flattened(spans: Iterable[Span]) -> list[TimelineEntry]:
    """As a conversation: who said what, each call, and each result."""
    return list(_entries(spans, []))


def _entries(spans: Iterable[Span], asked: list[AskedCall]) -> Iterator[TimelineEntry]:
    for span in spans:
        is_call = span.kind in ("tool", "undo", "agent")
        title = f"undo of {span.title}" if span.kind == "undo" else span.title
        if is_call and (call := AskedCall(title, span.input)) in asked:
            asked.remove(call)
        elif is_call and span.input:
            yield TimelineEntry("call", title, span.input)
        yield from _entries(span.children, asked)
        if span.kind == "model" and span.status == "ok":
            yield from [TimelineEntry("model", "", span.text)] if span.text else ()
            yield from (TimelineEntry("call", call.name, call.args) for call in span.calls)
            asked += span.calls
        elif span.went_wrong:
            yield TimelineEntry("error", title, span.text or span.status)
        elif span.text and span.kind != "request":
            is_result = is_call or span.kind in ("node", "step", "check")
            yield TimelineEntry(
                "user" if span.kind == "user" else "result" if is_result else "note", title, span.text
            )

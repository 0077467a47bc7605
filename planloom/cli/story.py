"""A stored run in the terminal, as its page tells it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, replace

from planloom.agents.inspection import TimelineEntry
from planloom.agents.timeline.spans import Span
from planloom.agents.timeline.story import Story
from planloom.cli.progress import show_outcome
from planloom.cli.terminal import say
from planloom.pages.waterfall import timeline_rows
from planloom.plumbing.data import as_text, shorten
from planloom.plumbing.figures import dollars, duration
from planloom.storage import waits

_STYLES = {"user": "bold", "model": "bold", "result": "green", "error": "red", "note": "dim"}
_LONGEST = 2000


def show_entries(entries: Iterable[TimelineEntry]) -> None:
    for entry in entries:
        say(entry.kind, f"{entry.title} {entry.text[:_LONGEST]}".strip(), _STYLES.get(entry.kind, "cyan"))


def show_spans(spans: Sequence[Span]) -> None:
    """What is inside a span is indented behind a bar."""
    for row in timeline_rows(spans):
        span = row.span
        parts = (
            "" if span.kind == "model" or span.input == "{}" else span.input,
            span.reasoning and f"reasoning: {span.reasoning}",
            span.text,
            *(f"asks for {call.name} {call.args}" for call in row.unmade),
        )
        lines = [" · ".join(_facts(span)), *(shorten(part, _LONGEST) for part in parts)]
        text = "\n".join("│ " * row.depth + line for part in lines if part for line in part.split("\n"))
        say(span.kind, text, "red" if span.went_wrong else _STYLES.get(span.kind, "cyan"))


def _facts(span: Span) -> Iterator[str]:
    facts = (
        span.title != "model" and span.title,
        span.step and f"step {span.step}",
        span.model,
        span.is_write and span.kind == "tool" and "write",
        span.status != "ok" and span.kind not in ("run", "check") and span.status,
        span.tokens and f"{span.tokens:,} tokens",
        span.usd and dollars(span.usd),
        span.seconds is not None and duration(span.seconds),
        span.started_at and f"{span.started_at:%H:%M:%S}",
    )
    return (fact for fact in facts if isinstance(fact, str) and fact)


def show_ending(story: Story, shown: Iterable[TimelineEntry]) -> None:
    run = story.run
    for stored in story.pending:
        say("request", f"{stored.request.id} {stored.request.name}", "yellow")
    for write in story.writes if story.was_rolled_back else ():
        if write.rollback:
            style = "green" if write.rollback == "undone" else "red"
            say("rollback", f"{write.rollback}: {write.name} {as_text(write.args)}", style)
    is_shown = any(entry.text == as_text(run.answer) for entry in shown)
    stopped = {"status": "stopped", "reason": "no live process holds it"} if run.is_stopped else {}
    if run.status == "waiting":  # a wait may have ended since the run gave its reason
        run = replace(run, reason=waits.describe(story.record.open_waits))
    show_outcome(asdict(run) | {"answer": None if is_shown else run.answer} | stopped)

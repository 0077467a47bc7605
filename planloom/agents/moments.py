"""A recording as a person reads it."""

from collections.abc import Iterator

from langchain_core.messages import AIMessage

from planloom.agents.inspection import Moment
from planloom.plumbing.data import as_text
from planloom.state.tape import Entry, Recording


def moments(recording: Recording) -> Iterator[Moment]:
    """Every model call, numbered as a step, with the tool calls and decisions between them."""
    step = 0
    for entry in recording.entries:
        within = f"{entry['agent']}: " if "agent" in entry else ""
        got, asked = entry.get("got"), entry["asked"]
        if entry["kind"] == "model":
            step += 1
            yield Moment("model", f"step {step}, {within}{entry['name']}", _said(entry))
        elif entry["kind"] == "tool" and got:
            title = f"{within}{entry['name']} {asked['args']}"
            yield Moment("result" if got["ok"] else "error", title, as_text(got["value"]))
        elif entry["kind"] == "request":
            decided = f"{got['type']} {got.get('message', '')}".strip() if got else "undecided"
            yield Moment("note", f"{within}{entry['name']} of {asked['tool']}", decided)


def _said(entry: Entry) -> str:
    if "error" in entry["got"]:
        return str(entry["got"]["error"])
    reply = AIMessage(**entry["got"]["reply"])
    return "\n".join(
        [reply.text, *(f"{call['name']} {as_text(call['args'])}" for call in reply.tool_calls)]
    ).strip()
